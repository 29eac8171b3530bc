import type { Conflict } from '../api/content.js';
import type { Quotas } from '../api/policies.js';
import { type ErrorCode, ComitiaError as ServerError } from '../common/errors.js';

export interface ErrorDetails {
  /** Narrows the code. It is any string here, because a newer server may know more reasons than this client does. */
  reason?: string;
  [detail: string]: unknown;
}

type ErrorBody = ErrorDetails & { code: ErrorCode; message: string };

export interface ComitiaError extends Error {
  readonly name: 'ComitiaError';
  readonly code: ErrorCode;
  readonly details: ErrorDetails;
  toBody(): ErrorBody;
}

/** The class that the server uses, with the wider type of `details` that a client needs. */
export const ComitiaError = ServerError as Omit<ErrorConstructor, 'prototype'> & {
  readonly prototype: ComitiaError;
  new (code: ErrorCode, message: string, details?: ErrorDetails): ComitiaError;
  from(error: unknown): ComitiaError;
  fromBody(body: ErrorBody): ComitiaError;
};

interface DetailsByCode {
  conflict: { ref?: string; refBase64?: string; expected?: string; actual?: string };
  protected: { ref?: string; refBase64?: string };
  /** `used` is the use before the write. `needed` is at least what the write would add. */
  quota_exceeded: { policy: string; rule: keyof Quotas; limit: number; used: number; needed: number };
  /** `ours` and `theirs` are the commits that were merged. `commit` is the one at which a rebase has stopped. */
  merge_conflict: { paths: string[]; conflicts: Conflict[]; ours: string; theirs: string; commit?: string };
  /** The first generation that the log still has. */
  log_gap: { oldest: number };
  feed_gap: { reason: 'expired' | 'rolled_back' };
  /** Send the write again with this key to learn its outcome. */
  outcome_unknown: { idempotencyKey?: string };
}

export type ComitiaErrorOf<Code extends ErrorCode> = ComitiaError & {
  code: Code;
  details: Code extends keyof DetailsByCode ? DetailsByCode[Code] : unknown;
};

/**
 * Whether the error is a `ComitiaError`, optionally with this code. It narrows `details` to the fields of that code.
 */
export function isComitiaError<Code extends ErrorCode>(error: unknown, code?: Code): error is ComitiaErrorOf<Code> {
  return error instanceof ComitiaError && (code === undefined || error.code === code);
}
