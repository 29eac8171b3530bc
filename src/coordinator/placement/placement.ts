/** Adds one replica to a repository, or removes one. */

import { atMost, Condition } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { RepositoryRecord } from '../../store/store.js';
import { majorityOf } from '../cluster/cluster.js';
import { inventory } from '../cluster/inventory.js';
import { isCurrent } from '../cluster/replica-status.js';
import { dropOn, missedDrop } from '../housekeeping/drops.js';
import { type RepairDeps, repair } from '../repair/repair.js';
import { Batch, toQueued } from '../write/batch.js';
import type { Term } from '../write/term.js';
import { SYSTEM } from '../write/write.js';
import type { Writer } from '../write/writer.js';
import type { Writers } from '../write/writers.js';
import { type EvictionDeps, evict, GRACE_MS } from './eviction.js';

/** Before a replica is removed, writes are held up for at most this long while the other replicas catch up. */
const TRAILING_MS = 1000;

export interface PlacementDeps extends EvictionDeps, RepairDeps {
  writers: Writers;
}

/** Copies the repository to a node, and then assigns the copy. It fails if the placement has changed since `record`. */
export async function addReplica(deps: PlacementDeps, record: RepositoryRecord, node: string): Promise<void> {
  const writer = deps.writers.of(record);
  if (record.replicas.includes(node) || writer.learners.has(node)) throw changed();
  writer.learners.add(node);
  try {
    // Without a majority the new placement could not be decided, and the copy would be wasted.
    await deps.cluster.requireQuorum(record.replicas, majorityOf(record.replicas.length));
    await writer.betweenRounds((term) => checkUnchanged(term, record), true);
    await Promise.all(record.replicas.map((name) => writer.check(name)));
    const missed = await copyAndPlace(deps, writer, record, node);
    if (!missed) return;
    await writer.laneTo(node).drained();
    for (const problem of (await dropOn(deps, missed.record, [node], missed.mark)).values()) throw problem;
    if (await copyAndPlace(deps, writer, record, node, missed.mark))
      throw new ComitiaError('unavailable', `objects have been dropped since the copy on ${node} was begun`);
  } finally {
    await writer.laneTo(node).drained();
    writer.learners.delete(node);
    // The check takes a new replica past a round in which it had no vote, or deletes a copy that was not assigned.
    await deps.reconciler.check(record.id, node);
  }
}

/**
 * Makes the copy and assigns it. If the copy may hold objects that the replicas have dropped, it is not assigned, and
 * the drop that it missed is returned.
 */
async function copyAndPlace(
  deps: PlacementDeps,
  writer: Writer,
  record: RepositoryRecord,
  node: string,
  lastDrop?: number,
): Promise<{ mark: number; record: RepositoryRecord } | undefined> {
  const lane = writer.laneTo(node);
  lane.close(new ComitiaError('unavailable', 'it is being given a copy'));
  let missed: { mark: number; record: RepositoryRecord } | undefined;
  await repair(deps, writer, lane, async (term) => {
    const mark = await missedDrop(deps, term.record, node, lastDrop);
    if (mark === undefined) await place(writer, term, record, [...record.replicas, node].sort());
    else missed = { mark, record: term.record };
  });
  return missed;
}

/**
 * Removes a node from the placement, and deletes its copy. It refuses to remove an intact copy if fewer current
 * replicas would remain than the repository is meant to have.
 */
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
 * Runs the round that changes the placement. The old and the new set of replicas differ by one member, so one set has
 * an even size. That set votes, because a majority of it is also a majority of the other set.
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
  // `copies` can change too: a store that has lost a repository's row takes it from the replicas that it finds.
  if (term.record.replicas.join() !== replicas.join() || term.record.copies !== copies) throw changed();
}

function changed(): ComitiaError {
  return new ComitiaError('conflict', "the repository's placement has changed meanwhile");
}
