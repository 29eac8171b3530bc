/** Finding out what became of a write whose answer was lost: first fence it, then read the log. */

import { setTimeout as sleep } from 'node:timers/promises';
import { ComitiaError, messageOf } from '../../common/errors.js';
import type { Decision, DecisionResult, RepositoryRecord, Store, StoredLogEntry } from '../../store/store.js';
import type { Coordinator } from '../coordinator.js';
import { confirmCommitted } from '../read/routing.js';
import type { Outcome, Write, WriteResult } from './write.js';

/** How often the store is asked, before the write is answered as unknown. */
const LOOK_UPS = 5;
const LOOK_UP_PAUSE_MS = 200;
const PAGE = 500;

/** After this, nothing of the record's epoch can be decided. */
export async function fence(store: Store, { id, epoch }: RepositoryRecord): Promise<RepositoryRecord | undefined> {
  return (await store.raiseEpoch(id, epoch, epoch + 1, null)) ?? (await store.byId(id));
}

async function lookUp<T>(what: string, attempt: () => Promise<T>): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await attempt();
    } catch (error) {
      if (attempts === LOOK_UPS) throw new ComitiaError('outcome_unknown', `${what}, and ${messageOf(error)}`);
      await sleep(LOOK_UP_PAUSE_MS);
    }
  }
}

/** Has the store decide, and settles the decision if its answer is lost. The writer's epoch is over in that case. */
export async function decide(
  store: Store,
  decision: Decision,
): Promise<{ result: DecisionResult; keptEpoch: boolean }> {
  try {
    return { result: await store.decide(decision), keptEpoch: true };
  } catch (error) {
    if (!(error instanceof ComitiaError) || error.code !== 'outcome_unknown') throw error;
    const { id, generation, round } = decision.next;
    const kind = await lookUp(error.message, async () => {
      if (((await fence(store, decision.previous))?.generation ?? 0) < generation) return 'fenced';
      const decided = await store.roundAt(id, generation);
      if (!decided) throw new Error('the log no longer has that generation');
      return decided.round === round ? 'decided' : 'fenced';
    });
    return { result: { kind }, keptEpoch: false };
  }
}

/**
 * For a write that the store has just shown as decided. Resolves to a majority of the replicas that have committed it.
 * If the store has gone back since, its record lacks the write, and replicas that match the record prove nothing.
 */
export async function confirmDecided(coordinator: Coordinator, { repoId, generation }: Outcome): Promise<string[]> {
  const { store } = coordinator;
  const { era } = store;
  const record = await store.byId(repoId);
  if (record?.purged) return [];
  if (!record || record.generation < generation || era !== store.era) {
    throw new ComitiaError('unavailable', 'the store may have lost it since');
  }
  return confirmCommitted(coordinator, record);
}

/** For a write that was sent to the writer of `record`, in the store's `era`. Returns nothing if it was not applied. */
export function resolveForwarded(
  coordinator: Coordinator,
  record: RepositoryRecord,
  era: number,
  id: string,
  write: Write,
): Promise<WriteResult | undefined> {
  const { store } = coordinator;
  return lookUp(`the coordinator ${record.writer} did not say what became of the write`, async () => {
    await fence(store, record);
    const entry = await findEntry(store, record, id);
    if (!entry?.forwarded) {
      const now = await store.byId(record.id);
      if (!now || now.logFloor > record.generation || era !== store.era) throw new Error('the log may have lost it');
      return undefined;
    }
    const outcome = { repoId: record.id, transaction: entry.forwarded.transaction, generation: entry.generation };
    const committedOn = await confirmDecided(coordinator, outcome);
    const refusals = new Map(entry.forwarded.refusals);
    return {
      outcome: { ...outcome, ...write.known },
      verdicts: write.subtransactions.map((_, index) => {
        const refusal = refusals.get(index);
        return refusal ? { refusal } : { effect: { updates: [] } };
      }),
      committedOn,
    };
  });
}

async function findEntry(store: Store, record: RepositoryRecord, id: string): Promise<StoredLogEntry | undefined> {
  for (let after = record.generation; ; ) {
    const entries = await store.log(record.id, after, PAGE);
    const entry = entries.find(({ forwarded }) => forwarded?.id === id);
    if (entry) return entry;
    if (entries.some(({ type }) => type === 'recover')) throw new Error('the log has a gap');
    if (entries.length < PAGE) return undefined;
    after = entries.at(-1)?.generation ?? after;
  }
}
