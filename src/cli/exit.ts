import { ComitiaError } from '../common/errors.js';

export const EXIT = { done: 0, failed: 1, usage: 2, unknown: 3 } as const;

/** The command line or the configuration is wrong, and nothing was tried. */
export class UsageError extends ComitiaError {
  constructor(message: string) {
    super('invalid', message);
  }
}

export function exitStatusOf(error: unknown): number {
  if (error instanceof UsageError) return EXIT.usage;
  return error instanceof ComitiaError && error.code === 'outcome_unknown' ? EXIT.unknown : EXIT.failed;
}
