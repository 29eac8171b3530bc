/** Adding and removing one replica. */

import { atMost, Condition } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { RepositoryRecord } from '../../store/store.js';
import { majorityOf } from '../cluster/cluster.js';
import { inventory } from '../cluster/inventory.js';
import { isCurrent } from '../cluster/replica-status.js';
import { dropOn, owedDrop } from '../housekeeping/drops.js';
import { type RepairDeps, repair } from '../repair/repair.js';
import { Batch, toQueued } from '../write/batch.js';
import type { Term } from '../write/term.js';
import { SYSTEM } from '../write/write.js';
import type { Writer } from '../write/writer.js';
import type { Writers } from '../write/writers.js';
import { type EvictionDeps, evict, GRACE_MS } from './eviction.js';

/** For which a replica that trails may hold the writes up, before another is removed. */
const TRAILING_MS = 1000;

export interface PlacementDeps extends EvictionDeps, RepairDeps {
  writers: Writers;
}

/** Copies the repository to a node, and then assigns it. It fails if the placement is no longer that of `record`. */
export async function addReplica(deps: PlacementDeps, record: RepositoryRecord, node: string): Promise<void> {
  const writer = deps.writers.of(record);
  if (record.replicas.includes(node) || writer.learners.has(node)) throw changed();
  writer.learners.add(node);
  try {
    // Without a majority the copy would be made in vain.
    await deps.cluster.requireQuorum(record.replicas, majorityOf(record.replicas.length));
    await writer.betweenRounds((term) => checkUnchanged(term, record), true);
    await Promise.all(record.replicas.map((name) => writer.check(name)));
    const owed = await copyAndPlace(deps, writer, record, node);
    if (!owed) return;
    await writer.laneTo(node).drained();
    for (const problem of (await dropOn(deps, owed.record, [node], owed.mark)).values()) throw problem;
    if (await copyAndPlace(deps, writer, record, node, owed.mark))
      throw new ComitiaError('unavailable', `objects have been dropped since the copy on ${node} was begun`);
  } finally {
    await writer.laneTo(node).drained();
    writer.learners.delete(node);
    // This brings a new replica past a round that it had no vote in, and deletes a copy that was not assigned.
    await deps.reconciler.check(record.id, node);
  }
}

/** A copy that may hold what the replicas have dropped is not assigned. In that case it returns the drop that is owed. */
async function copyAndPlace(
  deps: PlacementDeps,
  writer: Writer,
  record: RepositoryRecord,
  node: string,
  lastDrop?: number,
): Promise<{ mark: number; record: RepositoryRecord } | undefined> {
  const lane = writer.laneTo(node);
  lane.close(new ComitiaError('unavailable', 'it is being given a copy'));
  let owed: { mark: number; record: RepositoryRecord } | undefined;
  await repair(deps, writer, lane, async (term) => {
    const mark = await owedDrop(deps, term.record, node, lastDrop);
    if (mark === undefined) await place(writer, term, record, [...record.replicas, node].sort());
    else owed = { mark, record: term.record };
  });
  return owed;
}

/** Refuses to leave fewer current copies than the repository is meant to have, or than it has now. */
export async function removeReplica(deps: PlacementDeps, record: RepositoryRecord, node: string): Promise<void> {
  const { cluster, routines, reconciler } = deps;
  const writer = deps.writers.of(record);
  const staying = record.replicas.filter((name) => name !== node);
  if (staying.length < record.copies || staying.length === record.replicas.length) throw changed();
  const drained = (names: string[]): Promise<unknown> =>
    Promise.all(names.map((name) => writer.laneTo(name).drained()));
  await writer.betweenRounds((term) => checkUnchanged(term, record), true);
  await Promise.all(record.replicas.map((name) => writer.check(name)));
  await drained(staying);
  await writer.betweenRounds(async (term) => {
    await atMost(TRAILING_MS, drained(staying));
    const reports = await inventory(cluster.nodes, [term.record]);
    const lagging = staying.filter(
      (name) => writer.laneTo(name).problem || !isCurrent(reports(record, name), term.record),
    );
    const isLoss = reports(record, node)?.condition === 'intact' && staying.length - lagging.length < record.copies;
    if (isLoss) {
      const message = `the replica on ${node} is needed until these are current: ${lagging.join(', ')}`;
      throw new ComitiaError('unavailable', message, { nodes: lagging });
    }
    await place(writer, term, record, staying);
  }, true);
  await drained(record.replicas);
  if (!cluster.node(node).healthy) return;
  if (cluster.threshold(record.copies) < record.copies)
    return evict(deps, writer, node).catch(() => reconciler.searchNodes());
  const grace = new Condition().wait(GRACE_MS, routines.signal);
  routines.start(
    'deleting a copy',
    grace.then(() => reconciler.check(record.id, node)),
  );
}

/**
 * The old and the new set differ by one replica, so one of them has an even size. A majority of that one is a
 * majority of both, and so that set votes.
 */
async function place(writer: Writer, term: Term, record: RepositoryRecord, replicas: string[]): Promise<void> {
  checkUnchanged(term, record);
  const voters = replicas.length % 2 === 0 ? replicas : record.replicas;
  const lanes = voters.map((name) => writer.laneTo(name));
  const waiting = toQueued({ type: 'placement', actor: SYSTEM, subtransactions: [{ updates: [], replicas }] });
  const retry = await writer.runRound(term, new Batch([waiting]), { lanes, threshold: majorityOf(voters.length) });
  if (retry.length > 0)
    throw new ComitiaError('no_quorum', `no quorum among ${voters.join(', ')} for the new placement`);
  await waiting.result.promise;
}

function checkUnchanged(term: Term, { replicas, copies }: RepositoryRecord): void {
  // A store that has lost a repository's row takes the number of copies from the replicas that it finds.
  if (term.record.replicas.join() !== replicas.join() || term.record.copies !== copies) throw changed();
}

function changed(): ComitiaError {
  return new ComitiaError('conflict', "the repository's placement has changed meanwhile");
}
