import { LOSSES } from './cluster/store-client.js';
import { FAULT_KINDS } from './faults.js';
import type { Summary } from './run.js';

/** A run of this many random seeds is expected to reach every listed branch. */
export const SEEDS_FOR_EVERY_BRANCH = 1000;

const outcomes = (what: string, ...kinds: string[]): string[] => kinds.map((kind) => `${what}: ${kind}`);

/** A run that never reaches one of these branches has stopped testing something, even if it finds no violation. */
export const RARE_BRANCHES = [
  ...outcomes('fault', ...FAULT_KINDS),
  'power cut hit unsynced refs',
  'power cut lost a journal write',
  'power cut lost a pack',
  'disk write failed',
  'disk lost data',
  'progress demanded of a bare majority',

  // Rounds
  ...outcomes("decision's connection lost", ...LOSSES),
  ...outcomes('decision', 'fenced', 'duplicate', 'name_taken', 'from an earlier era'),
  ...outcomes('write', 'applied', 'conflict', 'no_quorum', 'unavailable', 'unknown', 'not_found'),
  ...outcomes('vote refused', 'fenced', 'behind'),
  'listRefs refused: behind',
  'answer repeated for a key',
  'forwarded write decided',
  'round with several writes',

  // Repair and placement
  'settle refused: fenced',
  'copy refused: fenced',
  'replica added',
  'replica removed',
  'replica moved by rebalancing',
  'node added',
  'node made draining',
  'node removed',
  ...outcomes(
    'logged',
    'repaired a replica',
    'removed a replica',
    'set a diverged replica aside',
    'the store has adopted from the replicas',
  ),

  // Objects and housekeeping
  ...outcomes('stage refused', 'behind', 'bad_pack'),
  ...outcomes('quarantine checked after a drop', 'complete', 'incomplete'),
  'first push applied',
  'small pack checked by the node',
  'pending objects written',
  "journal's pack restored",
  'small pack staged by itself',
  'part of a quarantine moved in',
  'new objects sent to a peer',
  'every object sent to a peer',
  'repack kept every object',
  'optimize: done',
  'optimize refused: behind',
  'drop took objects',
  'interrupted drop finished',
  'drop made by a copy before it is assigned',
  'verify: done',
  'objects backfilled',
  'log entries expired',

  // Git LFS
  ...['uploaded', 'reserved', 'dropped'].map((what) => `LFS object ${what}`),
  'LFS path locked',
  'LFS path unlocked',
  'LFS lock refused',
  'LFS file copied from a peer',
  'logged: replaced an LFS file',

  // Forks
  'fork made',
  'fork of a fork made',
  'fork has LFS objects',
  'fork builds on an earlier pack',
  'shared pack reused',
  'repack kept a shared pack',
  'copy leaves a shared pack out',

  // Names, deletion and loss
  ...outcomes('create', 'done', 'exists'),
  ...outcomes('rename', 'done', 'exists', 'not_found', 'outcome_unknown'),
  ...outcomes('delete', 'done', 'not_found'),
  ...outcomes('restore', 'done', 'exists', 'conflict', 'not_found'),
  ...outcomes('purge', 'done', 'conflict'),
  ...outcomes('look up', 'done', 'not_found'),
  ...outcomes('accept-data-loss', 'done', 'conflict', 'unavailable', 'outcome_unknown'),
  'loss accepted while a current copy was out of reach',
];

/** The listed branches that a run has missed, if it was long enough to expect them all. */
export function unreachedBranches({ seeds, reached }: Pick<Summary, 'seeds' | 'reached'>): string[] {
  return seeds < SEEDS_FOR_EVERY_BRANCH ? [] : RARE_BRANCHES.filter((branch) => !reached[branch]);
}
