/** Chooses which replicas should move, and where to. Nothing here does I/O. */

import { ComitiaError } from '../../common/errors.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';

/** Rebalancing moves no replica to a disk whose share of free space is below this. */
const LEAST_FREE_SHARE = 0.05;

type Placement = Pick<RepositoryRecord, 'replicas' | 'copies'>;

export function isLeaving(cluster: Cluster, node: string): boolean {
  const { state } = cluster.node(node);
  return state === 'draining' || state === 'removed';
}

/** Whether the repository has a replica on a node that is leaving, or has the wrong number of replicas. */
export function isMisplaced(cluster: Cluster, { replicas, copies }: Placement): boolean {
  return replicas.length !== copies || replicas.some((node) => isLeaving(cluster, node));
}

/** How many replicas each node has, and will have after the moves that are planned. */
export class Loads {
  readonly #replicas = new Map<string, number>();

  constructor(
    readonly cluster: Cluster,
    records: Placement[],
  ) {
    for (const { replicas } of records) for (const node of replicas) this.add(node, 1);
  }

  add(node: string, count: number): void {
    this.#replicas.set(node, (this.#replicas.get(node) ?? 0) + count);
  }

  /** The node's load: its number of replicas, plus `extra`, divided by the size of its disk. */
  of(node: string, extra = 0): number {
    return ((this.#replicas.get(node) ?? 0) + extra) / (this.cluster.node(node).status?.disk.totalBytes || 1);
  }
}

/** How many of `others` are in the same zone as `node`. */
function countInSameZone(cluster: Cluster, node: string, others: string[]): number {
  const zone = cluster.node(node).status?.zone;
  return others.filter((other) => zone !== undefined && other !== node && cluster.node(other).status?.zone === zone)
    .length;
}

/** The next change that a misplaced repository needs. A new replica is always added before the old one is removed. */
export function nextStep(loads: Loads, { replicas, copies }: Placement): { add: string } | { remove: string } {
  const { cluster } = loads;
  if (replicas.length > copies) {
    const removalOrder = (node: string): number =>
      [cluster.node(node).state === 'removed', isLeaving(cluster, node), !cluster.node(node).healthy, true].indexOf(
        true,
      );
    const sameZone = (node: string): number => countInSameZone(cluster, node, replicas);
    const [remove] = replicas.toSorted(
      (a, b) => removalOrder(a) - removalOrder(b) || sameZone(b) - sameZone(a) || loads.of(b) - loads.of(a),
    );
    return { remove: remove as string };
  }
  const target = cluster.nextPlace(replicas.filter((node) => !isLeaving(cluster, node)));
  if (!target) throw new ComitiaError('conflict', 'no other node is left to take a replica: add one');
  if (target.writeProblem) {
    throw new ComitiaError('unavailable', `${target.name} cannot take a replica: ${target.writeProblem.message}`);
  }
  return { add: target.name };
}

/**
 * The best move that spreads a repository over more zones, or else evens out the load without putting more replicas in
 * one zone. Each move lowers either the number of replicas that share a zone or the higher of two loads, so repeated
 * moves come to an end.
 */
export function balancingMove(loads: Loads, { replicas }: Placement): { from: string; to: string } | undefined {
  const { cluster } = loads;
  const targets = cluster.nodes.filter(({ name, state, status }) => {
    const hasRoom = status && status.disk.freeBytes >= LEAST_FREE_SHARE * status.disk.totalBytes;
    return hasRoom && state === 'active' && !replicas.includes(name);
  });
  const moves = replicas.flatMap((from) => {
    const others = replicas.filter((node) => node !== from);
    return targets.map(({ name: to }) => ({
      from,
      to,
      spread: countInSameZone(cluster, from, others) - countInSameZone(cluster, to, others),
      relief: loads.of(from) - loads.of(to, 1),
    }));
  });
  return moves
    .filter(({ spread, relief }) => spread > 0 || (spread === 0 && relief > 0))
    .sort((a, b) => b.spread - a.spread || b.relief - a.relief)[0];
}
