import type { Quorum } from '../../dist/coordinator/cluster/cluster.js';
import { DATA_LOSSES, FAULT_KINDS, type FaultKind } from './faults.js';
import type { Random } from './runtime/random.js';
import type { Mix } from './workload/mix.js';

/** The part of the product that a seed's requests concentrate on. */
type Focus = 'rounds' | 'objects' | 'first-pushes' | 'names' | 'data-loss' | 'lfs' | 'forks';

/** What a seed has chosen: the cluster, its speed, the faults and the mix of requests. */
export interface Plan {
  focus: Focus;
  nodes: number;
  /** Nodes that run, and are not in the cluster until an operator adds them. */
  spareNodes: number;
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
  /** How long a copy from a peer, or the upload of a pack, may take while faults strike. */
  transferMs: number;
  faults: FaultKind[];
  /** How many faults strike, within how long a time, and during how many bursts of requests. */
  strikes: number;
  stormMs: number;
  bursts: number;
  /** The share of writes whose pack is staged before the round. */
  stagedShare: number;
  mix: Mix;
}

const DAY_MS = 24 * 3600_000;

/** A focus that is listed more often gets more of the seeds. */
export const FOCUSES: Focus[] = (
  [
    ['rounds', 3],
    ['forks', 1],
    ['lfs', 2],
    ['objects', 3],
    ['forks', 1],
    ['first-pushes', 2],
    ['names', 2],
    ['data-loss', 2],
  ] as const
).flatMap(([focus, share]) => Array<Focus>(share).fill(focus));

/** Each seed has a cluster of its own and only some kinds of faults, so that no kind hides what another would show. */
export function planFor(random: Random): Plan {
  const focus = random.pick(FOCUSES);
  const machines = random.pick(focus === 'objects' ? [3, 4, 4, 4] : [3, 3, 4, 4, 5]);
  const faults = faultsFor(focus, random);
  const spareNodes = machines > 3 && !faults.includes('rewind') && random.chance(0.25) ? 1 : 0;
  const nodes = machines - spareNodes;
  const moves = machines > 3 ? random.pick(focus === 'objects' ? [2, 4] : [0.5, 3]) : 0;
  return {
    focus,
    nodes,
    spareNodes,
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
    transferMs: focus === 'objects' ? random.pick([5, 800]) : 5,
    faults,
    strikes: 3 + random.below(10),
    stormMs: random.between(300, 4000),
    bursts: focus === 'first-pushes' ? 4 : 6 + random.below(10),
    stagedShare: random.pick([0, 0.3]),
    mix: {
      ...mixFor(focus, random),
      move: 0.6 * moves,
      drain: 0.28 * moves,
      rebalance: 0.12 * moves,
      addNode: 2 * spareNodes,
    },
  };
}

function faultsFor(focus: Focus, random: Random): FaultKind[] {
  // A store and a disk that both forget a write leave no majority that knows of it, so no seed has both.
  const hasRewinds = (focus === 'rounds' || focus === 'lfs') && random.chance(0.4);
  const spared: FaultKind[] = ['rewind', 'loseEveryCopy', 'strandStaleCopy', 'pruneObjects', 'damageLfsFile'];
  const keepsDisks = hasRewinds || random.chance(0.3);
  if (keepsDisks) spared.push(...DATA_LOSSES);
  const faults = random.shuffled(FAULT_KINDS.filter((kind) => !spared.includes(kind))).slice(0, 2 + random.below(5));
  if (hasRewinds) faults.push('rewind');
  if (focus === 'objects' && random.chance(0.2)) faults.push('pruneObjects');
  // Together with a lost disk, it could take the last sound file.
  if (focus === 'lfs' && keepsDisks && !hasRewinds) faults.push('damageLfsFile');
  if (focus === 'data-loss') faults.push(random.pick(['loseEveryCopy', 'strandStaleCopy', 'lostAnswers']));
  return faults;
}

function mixFor(focus: Focus, random: Random): Mix {
  switch (focus) {
    case 'rounds':
      return { write: 5, push: 2, read: 3, create: random.pick([0, 0.5]), optimize: random.pick([0, 0, 0.5]) };
    case 'objects':
      return { write: 6, push: 2, read: 0.5, optimize: 1, drop: random.pick([0, 1.5, 1.5]), verify: 0.3 };
    case 'first-pushes':
      return { firstPush: 5, write: 2, optimize: 1 };
    case 'names':
      return { write: 2, read: 1, createNamed: 0.7, rename: 2, delete: 1.5, restore: 2.5, purge: 0.4, lookUp: 2 };
    case 'lfs':
      return { write: 2, read: 1, lfsUpload: 3, lfsPush: 3, lfsList: 1, lfsLock: 2, lfsPrune: 2, verify: 0.3 };
    case 'forks':
      return {
        write: 4,
        lfsPush: 1.5,
        read: 1,
        fork: 3,
        optimize: 0.7,
        drop: 1.2,
        verify: 0.2,
        delete: 0.2,
        purge: 0.3,
      };
    case 'data-loss':
      return { write: 6, push: 1, read: 2, acceptDataLoss: 2, drop: 0.3 };
  }
}
