/** Which replicas should move, and where to. Nothing here does I/O. */

import { ComitiaError } from '../../common/errors.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';

/** Rebalancing sends nothing to a disk with a smaller share of free space. */
const LEAST_FREE_SHARE = 0.05;

type Placement = Pick<RepositoryRecord, 'replicas' | 'copies'>;

export function isLeaving(cluster: Cluster, node: string): boolean {
  const { state } = cluster.node(node);
  return state === 'draining' || state === 'removed';
}

/** It has a replica on a node that is leaving, or not the number that it is meant to have. */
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

  /** Replicas for each byte of its disk, with `extra` more of them. */
  of(node: string, extra = 0): number {
    return ((this.#replicas.get(node) ?? 0) + extra) / (this.cluster.node(node).status?.disk.totalBytes || 1);
  }
}

/** How many of the others are in the node's zone. */
function crowdOf(cluster: Cluster, node: string, others: string[]): number {
  const zone = cluster.node(node).status?.zone;
  return others.filter((other) => zone !== undefined && other !== node && cluster.node(other).status?.zone === zone)
    .length;
}

/** The next change that an unsettled repository needs. A copy is always added before the one that it replaces goes. */
export function nextStep(loads: Loads, { replicas, copies }: Placement): { add: string } | { remove: string } {
  const { cluster } = loads;
  if (replicas.length > copies) {
    const need = (node: string): number =>
      [cluster.node(node).state === 'removed', isLeaving(cluster, node), !cluster.node(node).healthy, true].indexOf(
        true,
      );
    const crowd = (node: string): number => crowdOf(cluster, node, replicas);
    const [remove] = replicas.toSorted((a, b) => need(a) - need(b) || crowd(b) - crowd(a) || loads.of(b) - loads.of(a));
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
 * The best move that spreads a repository over more zones, or else evens the load without crowding a zone. Each
 * lowers the crowding, or the higher of two loads, so that repeating them comes to an end.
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
      ...{ from, to },
      spread: crowdOf(cluster, from, others) - crowdOf(cluster, to, others),
      relief: loads.of(from) - loads.of(to, 1),
    }));
  });
  return moves
    .filter(({ spread, relief }) => spread > 0 || (spread === 0 && relief > 0))
    .sort((a, b) => b.spread - a.spread || b.relief - a.relief)[0];
}
