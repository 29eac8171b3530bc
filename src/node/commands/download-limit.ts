import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { onAbort } from '../../common/async.js';
import { ifAbsent } from '../../common/files.js';
import { packTooLarge } from '../../common/limits.js';

const INTERVAL_MS = 100;

/** Git cannot limit the size of a clone, so this watches the disk, and aborts `clone` once it exceeds `maxBytes`. */
export async function withinLimit(
  gitDir: string,
  maxBytes: number,
  signal: AbortSignal,
  clone: (signal: AbortSignal) => Promise<unknown>,
): Promise<void> {
  const stop = new AbortController();
  const forget = onAbort(signal, () => stop.abort(signal.reason));
  const watch = async (): Promise<void> => {
    while ((await receivedBytes(gitDir)) <= maxBytes) await sleep(INTERVAL_MS, undefined, { signal: stop.signal });
    throw packTooLarge(maxBytes);
  };
  watch().catch((error: unknown) => stop.abort(error));
  try {
    await clone(stop.signal);
  } catch (error) {
    stop.signal.throwIfAborted();
    throw error;
  } finally {
    forget();
    stop.abort();
  }
}

/**
 * Counts packs, and the loose objects that a dumb HTTP server sends. Indexes do not count, since Git makes them here.
 */
async function receivedBytes(gitDir: string): Promise<number> {
  const objects = join(gitDir, 'objects');
  let bytes = 0;
  for (const name of (await readdir(objects, { recursive: true }).catch(ifAbsent)) ?? []) {
    const stats = /idx|^info/.test(name) ? undefined : await stat(join(objects, name)).catch(ifAbsent);
    if (stats?.isFile()) bytes += stats.size;
  }
  return bytes;
}
