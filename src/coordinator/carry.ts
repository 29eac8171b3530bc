import { setTimeout as sleep } from 'node:timers/promises';
import { ComitiaError, messageOf } from '../common/errors.js';
import type { Facts } from '../refs/subtransaction.js';
import type { Base } from '../rpc/contract.js';
import type { Decision, DecisionResult, RepositoryRecord, Store } from '../store/store.js';
import { describeProblems } from './cluster.js';
import type { Coordinator } from './coordinator.js';
import type { Lane } from './lane.js';
import { Round } from './round.js';
import type { Batch, Waiting } from './write-queue.js';

/** How often a decision whose answer was lost is looked up, before its writes are answered as unknown. */
const LOOK_UPS = 5;
const LOOK_UP_PAUSE_MS = 200;

/** What a writer knows while its epoch lasts. */
export interface Term {
  record: RepositoryRecord;
  base: Base;
}

export interface Carried {
  /** The repository after the round. Absent if the writer must raise its epoch and read the store again. */
  record?: RepositoryRecord;
  /** The writes that have no answer yet. */
  again: Waiting[];
}

export function nameTaken(name: string): ComitiaError {
  return new ComitiaError('exists', `a repository named ${name} exists already`);
}

/** Takes a batch through vote, precommit, decide and commit, and answers every write that it does not return. */
export async function carry(
  coordinator: Coordinator,
  { record, base }: Term,
  lanes: Lane[],
  batch: Batch,
): Promise<Carried> {
  const { store, cluster, traces } = coordinator;
  const trace = traces.begin(record.id, record.replicas, cluster.threshold(lanes.length));
  const { subtransactions, attachments } = batch;
  const round = new Round({ repo: record.id, base, lanes, subtransactions, attachments, trace });
  const abort = (carried: Carried): Carried => {
    trace.outcome = 'aborted';
    round.giveUp('abort');
    return carried;
  };
  const stalled = (): Carried => {
    const culprit = round.culprit();
    const error = culprit?.error ?? cluster.noQuorum(record.replicas, round.problems);
    error.details.transaction = round.id;
    return abort({ record, again: culprit ? batch.without(culprit.index, error) : batch.again(error) });
  };
  const fenced = (): Carried =>
    abort({
      again: batch.again(new ComitiaError('unavailable', 'other coordinators keep taking the repository over')),
    });

  try {
    const ballot = await round.vote();
    if (!ballot) return stalled();
    const { verdicts, facts } = ballot;
    const outcome = { repoId: record.id, transaction: round.id, generation: facts?.generation ?? base.generation };

    if (!facts) {
      // A refusal is a read, so it stands only if the base is still the newest state.
      if ((await store.byId(record.id))?.round !== base.round) return fenced();
      Object.assign(trace, { outcome: 'unchanged', generation: base.generation });
      round.giveUp('abort');
      batch.answer(verdicts, outcome, [], trace);
      return { record, again: [] };
    }

    if (!(await round.precommit())) return stalled();
    const next = recordAfter(record, facts, round.id);
    const { result, keptEpoch } = await decide(store, { previous: record, next, ...batch.records(verdicts, outcome) });
    trace.endPhase('decide');
    if (result.kind === 'fenced') return fenced();
    if (result.kind === 'name_taken') return abort({ record, again: batch.except(() => true, nameTaken(next.name)) });
    if (result.kind === 'duplicate') {
      const error = new ComitiaError('unavailable', 'another request with this idempotency key came first');
      return abort({ record, again: batch.except(({ write }) => write.claim?.id === result.id, error) });
    }

    Object.assign(trace, { outcome: 'committed', generation: next.generation });
    if (await round.commit()) {
      batch.answer(verdicts, outcome, [...round.committedOn].sort(), trace);
    } else {
      const message = `the write was decided, but these have not confirmed it: ${describeProblems(round.problems)}`;
      batch.fail(new ComitiaError('outcome_unknown', message, { transaction: round.id }));
    }
    return { record: keptEpoch ? next : undefined, again: [] };
  } catch (caught) {
    // Only the store's word that it did not decide allows an abort.
    const known = caught instanceof ComitiaError && caught.code === 'unavailable';
    trace.outcome = known ? 'aborted' : 'unknown';
    round.giveUp(known ? 'abort' : 'unknown');
    batch.fail(
      new ComitiaError(known ? 'unavailable' : 'outcome_unknown', messageOf(caught), { transaction: round.id }),
    );
    return { again: [] };
  }
}

function recordAfter(
  record: RepositoryRecord,
  { generation, checksum, name, head, deleted }: Facts,
  round: string,
): RepositoryRecord {
  return { ...record, generation, checksum, name, head, round, deletedAt: deleted ? Date.now() : null };
}

/** If the store's answer is lost, raises the epoch, so that the round can no longer be decided, and reads the log. */
async function decide(store: Store, decision: Decision): Promise<{ result: DecisionResult; keptEpoch: boolean }> {
  try {
    return { result: await store.decide(decision), keptEpoch: true };
  } catch (error) {
    if (!(error instanceof ComitiaError) || error.code !== 'outcome_unknown') throw error;
    const { id, epoch, generation, round } = decision.next;
    for (let attempt = 0; attempt < LOOK_UPS; attempt++) {
      try {
        const now = (await store.raiseEpoch(id, epoch, epoch + 1, null)) ?? (await store.byId(id));
        if (!now || now.generation < generation) return { result: { kind: 'fenced' }, keptEpoch: false };
        const decided = await store.roundAt(id, generation);
        if (decided) return { result: { kind: decided.round === round ? 'decided' : 'fenced' }, keptEpoch: false };
      } catch {
        await sleep(LOOK_UP_PAUSE_MS);
      }
    }
    throw error;
  }
}
