import { link, open, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';

/** Use in `catch`: passes over a path that is not there, and throws anything else. */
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

/** After a crash the file has its old content or the new. A leftover temporary file is cleared with Git's locks. */
export async function replaceFile(path: string, content: string, mode = 0o644): Promise<void> {
  await writeFile(`${path}.lock`, content, { encoding: 'latin1', mode, flush: true });
  await rename(`${path}.lock`, path);
  await sync(dirname(path));
}

/** Gives a file a second name. Only for files that are named after their content, since one that is there stays. */
export async function linkOnce(path: string, to: string): Promise<void> {
  await link(path, to).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw error;
  });
}
