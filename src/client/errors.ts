import { ComitiaError, type ErrorCode } from '../common/errors.js';

interface DetailsByCode {
  conflict: { ref?: string; refBase64?: string; expected?: string; actual?: string };
  protected: { ref?: string; refBase64?: string };
  merge_conflict: { paths: string[] };
  /** The first generation that the log still has. */
  log_gap: { oldest: number };
  /** Send the write again with this key to learn its outcome. */
  outcome_unknown: { idempotencyKey?: string };
}

export type ComitiaErrorOf<Code extends ErrorCode> = ComitiaError & {
  code: Code;
  details: Code extends keyof DetailsByCode ? DetailsByCode[Code] : unknown;
};

/** Also narrows `details` to what that code carries. */
export function isComitiaError<Code extends ErrorCode>(error: unknown, code?: Code): error is ComitiaErrorOf<Code> {
  return error instanceof ComitiaError && (code === undefined || error.code === code);
}
