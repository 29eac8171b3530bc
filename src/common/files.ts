import { closeSync, fsync, open, read } from 'node:fs';
import { link, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';

const [openFile, readInto, syncFile] = [promisify(open), promisify(read), promisify(fsync)];

/** For use in `catch`: returns undefined if the path does not exist, and rethrows any other error. */
export function ifAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code === 'ENOENT' || error.code === 'ENOTDIR') return undefined;
  throw error;
}

/** A `FileHandle` costs twice as much as this, and closing a file that was only read never waits for the disk. */
async function withOpen<T>(path: string | Buffer, task: (descriptor: number) => Promise<T>): Promise<T> {
  const descriptor = await openFile(path, 'r');
  try {
    return await task(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** Syncs a file, or a folder's entries. */
export function sync(path: string | Buffer): Promise<void> {
  return withOpen(path, syncFile);
}

/** Reads `length` bytes, or as many as the file has after `position`. */
export async function readPart(path: string, length: number, position = 0): Promise<Buffer> {
  const buffer = Buffer.allocUnsafe(length);
  const { bytesRead } = await withOpen(path, (descriptor) => readInto(descriptor, buffer, 0, length, position));
  return buffer.subarray(0, bytesRead);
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
