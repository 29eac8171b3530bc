/**
 * Drops unreachable objects on an operator's request, so that no copy keeps them or gets them back. Each copy has a
 * drop mark: the generation through which it has dropped them. A copy that takes all the objects of another copy is
 * left with the lower of the two marks.
 */

import { ComitiaError, messageOf } from '../../common/errors.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster, NodeProblems } from '../cluster/cluster.js';
import { noSuchRepository } from '../errors.js';
import { fence } from '../write/term.js';
import type { Housekeeping } from './housekeeping.js';

const MAX_PASSES = 3;

export interface DropDeps {
  store: Store;
  cluster: Cluster;
  housekeeping: Housekeeping;
}

interface Marks {
  /** The drop mark of each node that answered and has an intact copy. */
  marks: Map<string, number>;
  highest: number;
  /** The nodes that run an older release, which keeps no drop marks. */
  unmarked: Set<string>;
}

/**
 * Reads the nodes' drop marks. Passing an `epoch` also fences the nodes: a copy that began in an earlier epoch can no
 * longer complete on a node that has answered.
 */
async function readMarks({ cluster }: DropDeps, repo: string, nodes: string[], epoch?: number): Promise<Marks> {
  const marks = new Map<string, number>();
  const unmarked = new Set<string>();
  const ask = async (name: string): Promise<void> => {
    const node = cluster.node(name);
    const call = (signal?: AbortSignal): Promise<number | null> => node.call('dropMark', { repo, epoch }, signal);
    try {
      const mark = await (epoch === undefined ? node.abortIfUnresponsive(call) : call());
      if (mark !== null) marks.set(name, mark);
    } catch (error) {
      if (messageOf(error).includes('does not serve')) unmarked.add(name);
    }
  };
  await Promise.all(nodes.map(ask));
  return { marks, highest: Math.max(0, ...marks.values()), unmarked };
}

/**
 * Has these nodes drop the objects that were unreachable at `dropMark`. Returns the errors of the nodes that failed.
 */
export function dropOn(
  { housekeeping }: DropDeps,
  record: RepositoryRecord,
  nodes: string[],
  dropMark: number,
): Promise<NodeProblems> {
  return housekeeping.optimize({ ...record, replicas: nodes }, { force: true, keep: 'logged', dropMark });
}

/** Raises the epoch. This also invalidates every coordinator's cached fetch responses, whose keys include the epoch. */
async function fenceNow({ store }: DropDeps, id: string): Promise<RepositoryRecord> {
  const record = await store.byId(id);
  const fenced = record && (await fence(store, record));
  if (!fenced) throw noSuchRepository(`id:${id}`);
  return fenced;
}

/**
 * Has every replica drop the objects that no ref reaches at the record's generation. Returns the replicas that may
 * still have them. A replica that was added before the fence is found by the next pass here, and `addReplica` checks a
 * later one with `missedDrop`.
 */
export async function dropUnreachable(deps: DropDeps, record: RepositoryRecord): Promise<NodeProblems> {
  const dropMark = record.generation;
  const visited = new Set<string>();
  for (let pass = 1, due = record; ; pass++) {
    const problems = await dropOn(deps, due, due.replicas, dropMark);
    for (const node of due.replicas) visited.add(node);
    const now = await fenceNow(deps, record.id);
    const { marks, unmarked } = await readMarks(deps, now.id, now.replicas, now.epoch);
    const isDone = (node: string): boolean =>
      !problems.has(node) && (unmarked.has(node) ? visited.has(node) : (marks.get(node) ?? 0) >= dropMark);
    const left = now.replicas.filter((node) => !isDone(node));
    if (left.length === 0 || left.some((node) => problems.has(node)) || pass === MAX_PASSES) {
      return new Map(left.map((node) => [node, problems.get(node) ?? 'it was given a copy meanwhile']));
    }
    due = { ...now, replicas: left };
  }
}

/**
 * Repeats the last drop on the replicas that missed it, for example because their node was down or was restored from a
 * snapshot. Returns the highest drop mark, or undefined if a replica's release keeps no marks.
 */
export async function finishDrop(deps: DropDeps, record: RepositoryRecord): Promise<number | undefined> {
  const { marks, highest, unmarked } = await readMarks(deps, record.id, record.replicas);
  const replicas = [...marks].flatMap(([node, mark]) => (mark < highest ? node : []));
  if (replicas.length > 0) {
    const problems = await dropOn(deps, record, replicas, highest);
    if (problems.size < replicas.length) await fenceNow(deps, record.id);
  }
  return unmarked.size > 0 ? undefined : highest;
}

/**
 * Returns the mark of a drop that the replicas have made and the copy on `node` has not, if there is such a drop. If
 * `node` runs a release that keeps no marks, its mark is assumed to be `lastDrop`.
 */
export async function missedDrop(
  deps: DropDeps,
  record: RepositoryRecord,
  node: string,
  lastDrop = 0,
): Promise<number | undefined> {
  const { marks, highest, unmarked } = await readMarks(deps, record.id, [...record.replicas, node]);
  if (!record.replicas.some((name) => marks.has(name) || unmarked.has(name)))
    throw new ComitiaError('unavailable', 'no replica says which objects it has dropped');
  return (unmarked.has(node) ? lastDrop : (marks.get(node) ?? 0)) < highest ? highest : undefined;
}
