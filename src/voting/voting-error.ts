export type VotingErrorCode =
  /** The transaction's options, or a call, break the rules. Nothing has changed. */
  | 'invalid'
  /** Another value reached the threshold. */
  | 'outvoted'
  /** No value can reach the threshold any more. */
  | 'no_quorum'
  | 'withdrawn'
  | 'cancelled';

export class VotingError extends Error {
  override readonly name = 'VotingError';

  constructor(
    readonly code: VotingErrorCode,
    message: string,
    /** The index of the subtransaction in which the voter was aborted. */
    readonly subtransaction?: number,
  ) {
    super(message);
  }
}
