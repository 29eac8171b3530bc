import type { Quorum } from '../../dist/coordinator/cluster/cluster.js';
import { DATA_LOSSES, FAULT_KINDS, type FaultKind } from './faults.js';
import type { Random } from './runtime/random.js';

/** What a seed has chosen: the cluster, its speed, the faults and the mix of requests. */
export interface Plan {
  nodes: number;
  coordinators: number;
  copies: number;
  quorum: Quorum;
  nodeTimeoutMs: number;
  retentionMs: number;
  clockSkewMs: number;
  verifyMs: number;
  /** The usual delay of a message, and of a disk operation. */
  networkMs: number;
  diskMs: number;
  /** The share of delays that are unusually long while faults strike, and the longest of those. */
  slowShare: number;
  slowestMs: number;
  faults: FaultKind[];
  /** How many faults strike, within how long a time, and during how many bursts of requests. */
  strikes: number;
  stormMs: number;
  bursts: number;
  creationShare: number;
  /** The share of writes whose pack is staged before the round. */
  stagedShare: number;
  moveShare: number;
}

const DAY_MS = 24 * 3600_000;

/** Each seed has a cluster of its own and only some kinds of faults, so that no kind hides what another would show. */
export function planFor(random: Random): Plan {
  const nodes = random.pick([3, 3, 4, 4, 5]);
  // A store and a disk that both forget a write leave no majority that knows of it.
  const spared = random.pick<FaultKind[]>([['rewind'], ['rewind'], DATA_LOSSES, ['rewind', ...DATA_LOSSES]]);
  const kinds = random.shuffled(FAULT_KINDS.filter((kind) => !spared.includes(kind)));
  const faults = kinds.slice(0, 2 + random.below(5));
  if (spared === DATA_LOSSES) faults.push('rewind');
  return {
    nodes,
    coordinators: random.pick([1, 2, 2, 2, 3]),
    copies: nodes === 5 && random.chance(0.3) ? 5 : 3,
    quorum: random.chance(0.05) ? 'all' : 'majority',
    nodeTimeoutMs: random.pick([500, 1000, 3000]),
    retentionMs: random.chance(0.1) ? 1500 : DAY_MS,
    clockSkewMs: random.pick([0, 0, 4000]),
    verifyMs: faults.includes('editRefs') || random.chance(0.1) ? 2000 : DAY_MS,
    networkMs: random.between(0.1, 5),
    diskMs: random.between(0.05, 3),
    slowShare: random.pick([0, 0.002, 0.02]),
    slowestMs: random.between(50, 2000),
    faults,
    strikes: 3 + random.below(10),
    stormMs: random.between(300, 4000),
    bursts: 6 + random.below(10),
    creationShare: random.pick([0, 0.05]),
    stagedShare: random.pick([0, 0.3]),
    moveShare: nodes > 3 ? random.pick([0.05, 0.3]) : 0,
  };
}
