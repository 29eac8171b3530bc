/**
 * Dropping unreachable objects on request, so that no copy keeps them or gets them back. Each copy has a mark: the
 * generation through which it has dropped them. A copy that takes objects from another is left with the lower mark.
 */

import { ComitiaError, messageOf } from '../common/errors.js';
import type { RepositoryRecord } from '../store/store.js';
import type { Problems } from './cluster.js';
import type { Coordinator } from './coordinator.js';
import { noSuchRepository } from './leadership.js';
import { fence } from './settlement.js';

const MAX_PASSES = 3;

interface Marks {
  /** Of the nodes that have an intact copy, and answer. */
  marks: Map<string, number>;
  highest: number;
  /** The nodes of a release that keeps no marks. */
  unmarked: Set<string>;
}

/** With an `epoch`, no copy that began in an earlier one can end on a node that has answered. */
async function readMarks({ cluster }: Coordinator, repo: string, nodes: string[], epoch?: number): Promise<Marks> {
  const marks = new Map<string, number>();
  const unmarked = new Set<string>();
  const ask = async (name: string): Promise<void> => {
    const node = cluster.node(name);
    const call = (signal?: AbortSignal): Promise<number | null> => node.call('dropMark', { repo, epoch }, signal);
    try {
      const mark = await (epoch === undefined ? node.impatiently(call) : call());
      if (mark !== null) marks.set(name, mark);
    } catch (error) {
      if (messageOf(error).includes('does not serve')) unmarked.add(name);
    }
  };
  await Promise.all(nodes.map(ask));
  return { marks, highest: Math.max(0, ...marks.values()), unmarked };
}

/** Also ends the use of the answers that any coordinator has cached for fetches. */
async function fenceNow({ store }: Coordinator, id: string): Promise<RepositoryRecord> {
  const record = await store.byId(id);
  const fenced = record && (await fence(store, record));
  if (!fenced) throw noSuchRepository(`id:${id}`);
  return fenced;
}

/**
 * Has every replica drop the objects that no ref reaches at the record's generation. Returns the replicas that may
 * still have them. A placement that was voted on before the fence is seen here, and a later one must `requireDropped`.
 */
export async function dropUnreachable(coordinator: Coordinator, record: RepositoryRecord): Promise<Problems> {
  const chore = { force: true, keep: 'logged', dropMark: record.generation } as const;
  const visited = new Set<string>();
  for (let pass = 1, due = record; ; pass++) {
    const problems = await coordinator.housekeeping.optimize(due, chore);
    for (const node of due.replicas) visited.add(node);
    const now = await fenceNow(coordinator, record.id);
    const { marks, unmarked } = await readMarks(coordinator, now.id, now.replicas, now.epoch);
    const isDone = (node: string): boolean =>
      !problems.has(node) && (unmarked.has(node) ? visited.has(node) : (marks.get(node) ?? 0) >= chore.dropMark);
    const left = now.replicas.filter((node) => !isDone(node));
    if (left.length === 0 || left.some((node) => problems.has(node)) || pass === MAX_PASSES) {
      return new Map(left.map((node) => [node, problems.get(node) ?? 'it was given a copy meanwhile']));
    }
    due = { ...now, replicas: left };
  }
}

/**
 * Has the replicas that missed a drop make up for it, as one must that was away or was restored from a snapshot.
 * Returns the highest mark, or nothing if a replica cannot say what it has dropped.
 */
export async function finishDrop(coordinator: Coordinator, record: RepositoryRecord): Promise<number | undefined> {
  const { marks, highest, unmarked } = await readMarks(coordinator, record.id, record.replicas);
  const replicas = [...marks].flatMap(([node, mark]) => (mark < highest ? node : []));
  if (replicas.length > 0) {
    const chore = { force: true, keep: 'logged', dropMark: highest } as const;
    const problems = await coordinator.housekeeping.optimize({ ...record, replicas }, chore);
    if (problems.size < replicas.length) await fenceNow(coordinator, record.id);
  }
  return unmarked.size > 0 ? undefined : highest;
}

/** Throws if the copy on `node`, which is about to be assigned, may hold what the replicas have dropped. */
export async function requireDropped(coordinator: Coordinator, record: RepositoryRecord, node: string): Promise<void> {
  const { marks, highest, unmarked } = await readMarks(coordinator, record.id, [...record.replicas, node]);
  if (!record.replicas.some((name) => marks.has(name) || unmarked.has(name)))
    throw new ComitiaError('unavailable', 'no replica says which objects it has dropped');
  if ((marks.get(node) ?? 0) < highest)
    throw new ComitiaError('unavailable', `objects have been dropped since the copy on ${node} was begun`);
}
