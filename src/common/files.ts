import { link, open, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';

/** For use in `catch`: returns undefined if the path does not exist, and rethrows any other error. */
export function ifAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code === 'ENOENT' || error.code === 'ENOTDIR') return undefined;
  throw error;
}

/** Syncs a file, or a folder's entries. */
export async function sync(path: string | Buffer): Promise<void> {
  const handle = await open(path, 'r');
  try {
    await handle.sync();
  } finally {
    await handle.close();
  }
}

/**
 * Replaces a file atomically, and syncs it. The temporary file ends in `.lock`, so that one left by a crash is removed
 * with Git's lock files.
 */
export async function replaceFile(path: string, content: string | AsyncIterable<string>, mode = 0o644): Promise<void> {
  await writeFile(`${path}.lock`, content, { encoding: 'latin1', mode, flush: true });
  await rename(`${path}.lock`, path);
  await sync(dirname(path));
}

/** Makes a hard link, unless the target exists. That is safe only for files that are named after their content. */
export async function linkOnce(path: string, to: string): Promise<void> {
  await link(path, to).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw error;
  });
}
