import { ComitiaError, messageOf } from '../../common/errors.js';
import { isProvisionalAfter, leavesHeadUnchosen } from '../../protocol/provisional-head.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { RepositoryRecord } from '../../store/store.js';
import { describeProblems } from '../cluster/cluster.js';
import type { Coordinator } from '../coordinator.js';
import { decide } from './decision.js';
import type { Lane } from './lane.js';
import { contested, type Term } from './leadership.js';
import { propose } from './proposal.js';
import { Round } from './round.js';
import type { Batch, Waiting } from './write-queue.js';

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
  { record, base, era }: Term,
  { lanes, threshold }: { lanes: Lane[]; threshold: number },
  batch: Batch,
): Promise<Carried> {
  const { store, cluster, traces, fsckIgnore, observer } = coordinator;
  const proposed = await propose(store, record, batch).catch((error: unknown) => batch.fail(error));
  if (!proposed) return { record, again: [] };
  const { subtransactions, formerNames } = proposed;
  const trace = traces.begin(
    record.id,
    lanes.map((lane) => lane.node.name),
    threshold,
    observer,
  );
  const writes = batch.writes.map(({ write }) => write);
  const requestIds = writes.flatMap(({ requestId }) => requestId ?? []);
  trace.attribute(record.name, writes);
  const { attachments, packs } = batch;
  const inline = packs.length > 0 ? { packs, fsckIgnore } : undefined;
  const round = new Round({ repo: record.id, base, lanes, subtransactions, inline, attachments, requestIds, trace });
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
  const fenced = (): Carried => abort({ again: batch.again(contested()) });

  try {
    const ballot = await round.vote();
    if (!ballot) return stalled();
    const { verdicts, facts } = ballot;
    const outcome = { repoId: record.id, transaction: round.id, generation: facts?.generation ?? base.generation };
    const accepted = subtransactions.filter((_, index) => verdicts[index]?.effect);
    const provisionalHead = accepted.reduce(isProvisionalAfter, record.provisionalHead);

    if (!facts) {
      // A refusal is a read, so it stands only if the base is still the newest state.
      const newest = await store.byId(record.id);
      if (newest?.round !== base.round || newest.purged) return fenced();
      // Choosing the branch that HEAD names already is no change to the replicas, so only the store learns of it.
      if (provisionalHead !== record.provisionalHead && !(await store.confirmHead(record))) return fenced();
      Object.assign(trace, { outcome: 'unchanged', generation: base.generation });
      round.giveUp('abort');
      batch.answer(verdicts, outcome, [], trace);
      return { record: { ...record, provisionalHead }, again: [] };
    }

    if (record.provisionalHead && leavesHeadUnchosen(accepted)) {
      // The branch that was picked for HEAD is refused, and another is not.
      batch.noteRefusals(verdicts);
      const error = new ComitiaError('unavailable', 'the replicas keep refusing the choice of a default branch');
      return abort({ record, again: batch.again(error) });
    }

    if (!(await round.precommit())) return stalled();
    const next = { ...recordAfter(record, facts, batch), provisionalHead };
    const { result, keptEpoch } = await decide(store, {
      previous: record,
      next,
      era,
      formerNames,
      ...batch.records(verdicts, outcome),
    });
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
  } finally {
    observer?.transactionEnded('round', trace.outcome, subtransactions.length);
  }
}

/** After a recovery the replicas may know another name than the store does, so only a write that names one sets it. */
function recordAfter(record: RepositoryRecord, facts: ReplicaMetadata, { subtransactions }: Batch): RepositoryRecord {
  const { generation, checksum, round, head, protections, replicas } = facts;
  return {
    ...{ ...record, generation, checksum, round, head, protections, replicas },
    name: subtransactions.some(({ name }) => name !== undefined) ? facts.name : record.name,
    deletedAt: facts.deleted ? (record.deletedAt ?? Date.now()) : null,
  };
}
