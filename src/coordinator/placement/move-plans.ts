/** Chooses which replicas should move, and where to. Nothing here does I/O. */

import { ComitiaError } from '../../common/errors.js';
import { type RepositoryRecord, totalBytes } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';

/** Rebalancing moves no replica to a disk whose share of free space would fall below this. */
const LEAST_FREE_SHARE = 0.05;

const LEAST_WEIGHT_BYTES = 2 ** 20;

type Sized = Pick<RepositoryRecord, 'gitBytes' | 'lfs'>;
type Placement = Pick<RepositoryRecord, 'replicas' | 'copies'>;

export function isLeaving(cluster: Cluster, node: string): boolean {
  const { state } = cluster.node(node);
  return state === 'draining' || state === 'removed';
}

/** Whether the repository has a replica on a node that is leaving, or has the wrong number of replicas. */
export function isMisplaced(cluster: Cluster, { replicas, copies }: Placement): boolean {
  return replicas.length !== copies || replicas.some((node) => isLeaving(cluster, node));
}

/** A repository costs its node something even if it is empty, so small repositories are spread by their number. */
function weightOf(record: Sized): number {
  return LEAST_WEIGHT_BYTES + totalBytes(record);
}

/** How many bytes each node has, and will have after the moves that are planned. */
export class Loads {
  readonly #bytes = new Map<string, number>();

  constructor(
    readonly cluster: Cluster,
    records: (Placement & Sized)[],
  ) {
    for (const record of records) for (const node of record.replicas) this.add(node, record);
  }

  add(node: string, record: Sized, count: 1 | -1 = 1): void {
    this.#bytes.set(node, (this.#bytes.get(node) ?? 0) + count * weightOf(record));
  }

  /** The node's load: the bytes of its replicas, and of `extra`, divided by the size of its disk. */
  of(node: string, extra?: Sized): number {
    const bytes = (this.#bytes.get(node) ?? 0) + (extra ? weightOf(extra) : 0);
    return bytes / (this.cluster.node(node).status?.disk.totalBytes || 1);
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
export function balancingMove(loads: Loads, record: Placement & Sized): { from: string; to: string } | undefined {
  const { cluster } = loads;
  const { replicas } = record;
  const targets = cluster.nodes.filter(({ name, state, status }) => {
    const hasRoom = status && status.disk.freeBytes - totalBytes(record) >= LEAST_FREE_SHARE * status.disk.totalBytes;
    return hasRoom && state === 'active' && !replicas.includes(name);
  });
  const moves = replicas.flatMap((from) => {
    const others = replicas.filter((node) => node !== from);
    return targets.map(({ name: to }) => ({
      from,
      to,
      spread: countInSameZone(cluster, from, others) - countInSameZone(cluster, to, others),
      relief: loads.of(from) - loads.of(to, record),
    }));
  });
  return moves
    .filter(({ spread, relief }) => spread > 0 || (spread === 0 && relief > 0))
    .sort((a, b) => b.spread - a.spread || b.relief - a.relief)[0];
}
