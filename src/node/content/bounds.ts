import { withEither } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { type GitCommand, GitError } from '../../git/run.js';
import type { View } from './view.js';

const MAX_MS = 20_000;
const MAX_MEMORY_BYTES = 512 * 2 ** 20;

/** Files up to this size are searched and blamed. Git holds a whole file in memory for that. */
export const MAX_TEXT_BYTES = 8 * 2 ** 20;

/** Runs Git commands whose cost is up to a user's pattern or history. Past a limit, `what` is refused as too large. */
export async function withinBounds<T>(
  view: View,
  what: string,
  task: (git: (args: string[]) => GitCommand) => Promise<T>,
): Promise<T> {
  const overLimit = (limit: string): ComitiaError =>
    new ComitiaError('too_large', `${what} is over the limit of ${limit}`);
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(overLimit(`${MAX_MS / 1000} s`)), MAX_MS);
  try {
    return await withEither([view.signal, deadline.signal], (signal) =>
      task((args) => ({ ...view.git(args), signal, maxMemoryBytes: MAX_MEMORY_BYTES })),
    );
  } catch (error) {
    deadline.signal.throwIfAborted();
    // The C library's regular expressions can overflow the stack, which ends Git by a signal.
    const isOutOfMemory = error instanceof GitError && (error.exit.code === null || /memory/i.test(error.exit.stderr));
    throw isOutOfMemory ? overLimit(`${MAX_MEMORY_BYTES / 2 ** 20} MiB of memory`) : error;
  } finally {
    clearTimeout(timer);
  }
}
