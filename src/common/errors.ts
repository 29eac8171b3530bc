import type { Reason, ReasonName } from './error-reasons.js';

export type ErrorCode =
  | 'invalid'
  | 'unauthenticated'
  | 'forbidden'
  | 'protected'
  | 'quota_exceeded'
  | 'not_found'
  | 'conflict'
  | 'exists'
  | 'merge_conflict'
  | 'log_gap'
  | 'feed_gap'
  | 'idempotency_mismatch'
  | 'too_large'
  | 'overloaded'
  | 'no_quorum'
  | 'unavailable'
  /** The only code after which a write may still turn out to be applied. */
  | 'outcome_unknown'
  | 'internal';

/** A reason with its details, or no reason. Any other detail is only passed on to the client. */
export type ErrorDetails = (Reason | { reason?: undefined }) & { [detail: string]: unknown };

/** An error as it is sent and stored. */
export type ErrorBody = { code: ErrorCode; message: string } & ErrorDetails;

/** The one error type. Each front door maps its code once: to HTTP, gRPC, Git's report or an exit status. */
export class ComitiaError extends Error {
  override readonly name = 'ComitiaError';

  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly details: ErrorDetails = {},
  ) {
    super(message);
  }

  static from(error: unknown): ComitiaError {
    if (error instanceof ComitiaError) return error;
    return Object.assign(new ComitiaError('internal', messageOf(error)), { cause: error });
  }

  static fromBody({ code, message, ...details }: ErrorBody): ComitiaError {
    return new ComitiaError(code, message, details);
  }

  toBody(): ErrorBody {
    return { code: this.code, message: this.message, ...this.details };
  }
}

export function messageOf(error: unknown): string {
  // A connection that fails on every address of a name has no message of its own.
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** Also narrows `details` to what that reason carries. */
export function hasReason<Name extends ReasonName>(
  error: unknown,
  reason: Name,
): error is ComitiaError & { details: Reason & { reason: Name } } {
  return error instanceof ComitiaError && error.details.reason === reason;
}

export function idleFor(ms: number): ComitiaError {
  return new ComitiaError('unavailable', `no bytes have moved for ${ms / 1000} s (--idle-timeout)`, { reason: 'idle' });
}

/** For a later step of a request that has changed something. An outage then must not read as "not applied". */
export function afterWrite<T>(step: Promise<T>): Promise<T> {
  return step.catch((error: unknown) => {
    if (error instanceof ComitiaError && error.code !== 'unavailable') throw error;
    throw new ComitiaError('outcome_unknown', `the write has begun, but ${messageOf(error)}`);
  });
}
