import type { PhaseName, TransactionView, WriteType } from '../../api/types.js';
import type { ErrorCode } from '../../common/errors.js';

/**
 * How a write ended. `refused` is a verdict of the replicas, for example on a stale old value. An error code means that
 * the client got no verdict.
 */
export type WriteOutcome = 'committed' | 'unchanged' | 'refused' | ErrorCode;

/** In a `round`, the subtransactions are those of the writes. In a `command`, they are the votes of Git's hook. */
export type TransactionKind = 'round' | 'command';

/** An `outvoted` replica reached a different verdict than the quorum. A `withdrawn` replica could not take part. */
export type VoteResult = 'agreed' | 'outvoted' | 'no_quorum' | 'withdrawn';

/**
 * Receives a coordinator's events, for the metrics. It is called during every write, so it must do no more than count.
 */
export interface Observer {
  writeEnded(type: WriteType, outcome: WriteOutcome, ms: number, requestId?: string): void;
  phaseEnded(phase: PhaseName, ms: number): void;
  voted(node: string, result: VoteResult): void;
  transactionEnded(kind: TransactionKind, outcome: TransactionView['outcome'], subtransactions: number): void;
}

/** The outcomes that are the cluster's fault rather than the request's. */
export const FAILURES: readonly WriteOutcome[] = [
  'no_quorum',
  'unavailable',
  'outcome_unknown',
  'overloaded',
  'internal',
];
