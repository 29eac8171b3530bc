import type { PhaseName, TransactionView, WriteType } from '../../api/types.js';
import type { ErrorCode } from '../../common/errors.js';

/** `refused` is the replicas' verdict, such as on a stale `old`. With an error's code, there was no verdict. */
export type WriteOutcome = 'committed' | 'unchanged' | 'refused' | ErrorCode;

/** A round's subtransactions are the writes' own. A command's are the votes of its hook. */
export type TransactionKind = 'round' | 'command';

/** An outvoted replica has judged otherwise than the quorum. One that is withdrawn could not take part. */
export type VoteResult = 'agreed' | 'outvoted' | 'no_quorum' | 'withdrawn';

/** Hears what a coordinator does. It is called on the path of every write, so it only counts. */
export interface Observer {
  writeEnded(type: WriteType, outcome: WriteOutcome, ms: number): void;
  phaseEnded(phase: PhaseName, ms: number): void;
  voted(node: string, result: VoteResult): void;
  transactionEnded(kind: TransactionKind, outcome: TransactionView['outcome'], subtransactions: number): void;
}

/** These are the cluster's fault, not the request's. */
export const FAILURES: readonly WriteOutcome[] = [
  'no_quorum',
  'unavailable',
  'outcome_unknown',
  'overloaded',
  'internal',
];
