import { isSameState, type Report, type State } from '../../rpc/contract.js';

export type ReplicaStatus =
  /** The replica is at exactly this state. */
  | 'current'
  /**
   * The replica has a later generation. Either the repository has moved on since the state was read, or the store was
   * rolled back.
   */
  | 'ahead'
  /** The replica has precommitted the round that led to this state, and commits it as soon as it is told to. */
  | 'precommitted'
  /** The replica has an earlier generation. */
  | 'behind'
  /** The replica belongs to another history. */
  | 'diverged'
  | 'damaged'
  | 'missing'
  /** The replica's node has not answered. */
  | 'offline';

/**
 * Compares a node's report with a state that the store has decided. Use it for every question of whether a replica is
 * current. A report names only the generation of a precommitted round, so pass `pending` too if the node has sent it.
 */
export function replicaStatus(
  report: Report | undefined,
  state: State & { forkedAt?: number },
  pending?: State,
): ReplicaStatus {
  if (!report) return 'offline';
  if (report.condition === 'damaged') return 'damaged';
  if (isSameState(report, state)) return 'current';
  if (report.condition === 'missing') return 'missing';
  if (report.generation > state.generation) return 'ahead';
  if (pending?.round === state.round) return 'precommitted';
  if (report.generation === state.generation || report.generation < (state.forkedAt ?? 0)) return 'diverged';
  return !pending && report.precommitted === state.generation ? 'precommitted' : 'behind';
}

export function isCurrent(report: Report | undefined, state: State): boolean {
  return replicaStatus(report, state) === 'current';
}

/** Whether the replica has committed the state, or a later one. */
export function hasCommitted(status: ReplicaStatus): boolean {
  return status === 'current' || status === 'ahead';
}

/** Whether the replica has the state's data on its disk, so that the state is not lost. */
export function holdsState(status: ReplicaStatus): boolean {
  return hasCommitted(status) || status === 'precommitted';
}
