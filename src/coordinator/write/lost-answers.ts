/** Finds out what became of a write that another coordinator, or an earlier request, has run. */

import { ComitiaError } from '../../common/errors.js';
import { addFragment } from '../../common/json-parts.js';
import { fragmentsOf, logPages } from '../../store/log-reader.js';
import type { LogEntry, RepositoryRecord, Store } from '../../store/store.js';
import { confirmCommitted, type ReadDeps } from '../read/routing.js';
import { lookUpOutcome } from './decision.js';
import { fence } from './term.js';
import type { Outcome, Write, WriteResult } from './write.js';

const PAGE = 500;

/**
 * Confirms a write that the store has just shown as decided, and resolves to a majority of the replicas that have
 * committed it. It throws if the store may have gone back since: the record would then lack the write, and replicas
 * that match the record would prove nothing.
 */
export async function confirmDecided(deps: ReadDeps, { repoId, generation }: Outcome): Promise<string[]> {
  const { store } = deps;
  const { era } = store;
  const record = await store.byId(repoId);
  if (record?.purged) return [];
  await store.sync();
  if (!record || record.generation < generation || era !== store.era) {
    throw new ComitiaError('unavailable', 'the store may have lost it since');
  }
  return confirmCommitted(deps, record);
}

/**
 * Finds out what became of a forwarded write whose answer was lost, by fencing the writer and searching the log.
 * `record` and `era` are those at the time of sending. Returns undefined if the write was not applied.
 */
export async function resolveForwarded(
  deps: ReadDeps,
  record: RepositoryRecord,
  era: number,
  id: string,
  write: Write,
): Promise<WriteResult | undefined> {
  const { store } = deps;
  const what = `the coordinator ${record.writer} did not say what became of the write`;
  const result = await lookUpOutcome(what, async (): Promise<WriteResult | 'unknowable' | undefined> => {
    await fence(store, record);
    const entry = await findEntry(store, record, id);
    if (!entry) {
      const now = await store.byId(record.id);
      // This is not thrown, because another look would only keep the client waiting for the same answer.
      return !now || now.logFloor > record.generation || era !== store.era ? 'unknowable' : undefined;
    }
    const outcome = { repoId: record.id, transaction: entry.transaction, generation: entry.generation };
    const committedOn = await confirmDecided(deps, outcome);
    const refusals = new Map(entry.refusals);
    return {
      outcome: { ...outcome, ...write.known },
      verdicts: write.subtransactions.map((_, index) => {
        const refusal = refusals.get(index);
        return refusal ? { refusal } : { effect: { updates: [] } };
      }),
      committedOn,
    };
  });
  if (result === 'unknowable') throw new ComitiaError('outcome_unknown', `${what}, and the log may have lost it`);
  return result;
}

type Found = NonNullable<LogEntry['forwarded']> & { generation: number };

async function findEntry(store: Store, record: RepositoryRecord, id: string): Promise<Found | undefined> {
  for await (const rows of logPages(store, record.id, record.generation, PAGE)) {
    let hasGap = false;
    for (const row of rows) {
      const found: Partial<Found> = { generation: row.generation };
      for await (const { type, forwarded } of fragmentsOf(store, record.id, row)) {
        hasGap ||= type === 'recover';
        if (forwarded && (found.id ?? forwarded.id) === id) addFragment(found, forwarded);
      }
      if (found.id) return found as Found;
    }
    if (hasGap) throw new Error('the log has a gap');
  }
  return undefined;
}
