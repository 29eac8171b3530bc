/**
 * Dropping unreachable objects on request, so that no copy keeps them or gets them back. Each copy has a mark: the
 * generation through which it has dropped them. A copy that takes all of another's objects is left with the lower mark.
 */

import { ComitiaError, messageOf } from '../../common/errors.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster, Problems } from '../cluster/cluster.js';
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
  /** Of the nodes that have an intact copy, and answer. */
  marks: Map<string, number>;
  highest: number;
  /** The nodes of a release that keeps no marks. */
  unmarked: Set<string>;
}

/** With an `epoch`, no copy that began in an earlier one can end on a node that has answered. */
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

/** Returns why some of these nodes have not dropped what was unreachable at `dropMark`. */
export function dropOn(
  { housekeeping }: DropDeps,
  record: RepositoryRecord,
  nodes: string[],
  dropMark: number,
): Promise<Problems> {
  return housekeeping.optimize({ ...record, replicas: nodes }, { force: true, keep: 'logged', dropMark });
}

/** Also ends the use of the answers that any coordinator has cached for fetches. */
async function fenceNow({ store }: DropDeps, id: string): Promise<RepositoryRecord> {
  const record = await store.byId(id);
  const fenced = record && (await fence(store, record));
  if (!fenced) throw noSuchRepository(`id:${id}`);
  return fenced;
}

/**
 * Has every replica drop the objects that no ref reaches at the record's generation. Returns the replicas that may
 * still have them. A placement that was voted on before the fence is seen here, and a later one asks for the `owedDrop`.
 */
export async function dropUnreachable(deps: DropDeps, record: RepositoryRecord): Promise<Problems> {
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
 * Has the replicas that missed a drop make up for it, as one must that was away or was restored from a snapshot.
 * Returns the highest mark, or nothing if a replica cannot say what it has dropped.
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
 * The mark of a drop that the replicas have made and the copy on `node` has not, if there is one. A node that keeps no
 * mark is taken to be at `lastDrop`.
 */
export async function owedDrop(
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
