import { Semaphore } from '../common/async.js';
import { messageOf } from '../common/errors.js';
import { GitError } from '../git/run.js';

export interface Batch {
  jobs: number;
  signal: AbortSignal;
  onProgress(line: string): void;
  /** For messages that must be shown even when progress is hidden. */
  onWarning(line: string): void;
}

export interface Failure {
  name: string;
  why: string;
}

/** Git's own words for a failure, on one line. */
export function describeFailure(error: unknown): string {
  const stderr = error instanceof GitError ? error.exit.stderr : '';
  return (
    stderr
      .match(/(?<=^(error|fatal): ).*/gm)
      ?.slice(0, 5)
      .join('; ') ?? messageOf(error)
  );
}

/**
 * Works on several repositories at once. Each task returns a word for its progress line. A failure stops no other task.
 */
export async function forEach<Item extends { name: string }>(
  items: Item[],
  { jobs, signal, onProgress }: Batch,
  task: (item: Item) => Promise<string>,
): Promise<Failure[]> {
  const slots = new Semaphore(jobs);
  const failed: Failure[] = [];
  let done = 0;
  const run = async (item: Item): Promise<void> => {
    if (signal.aborted) return;
    const result = await task(item).catch((error: unknown) => {
      failed.push({ name: item.name, why: describeFailure(error) });
      return 'failed';
    });
    if (!signal.aborted) onProgress(`[${++done}/${items.length}] ${item.name}: ${result}`);
  };
  await Promise.all(items.map((item) => slots.run(() => run(item))));
  signal.throwIfAborted();
  return failed.sort((a, b) => (a.name < b.name ? -1 : 1));
}
