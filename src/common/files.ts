import { closeSync, fsync, open, read, writeFile } from 'node:fs';
import { link, rename } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';

const [openFile, readInto] = [promisify(open), promisify(read)];
const [writeAll, syncFile] = [promisify(writeFile), promisify(fsync)];

/** For use in `catch`: returns undefined if the path does not exist, and rethrows any other error. */
export function ifAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code === 'ENOENT' || error.code === 'ENOTDIR') return undefined;
  throw error;
}

/** A `FileHandle` costs twice as much as this. Closing a file that was only read, or is synced, waits for no disk. */
async function withOpen<T>(path: string | Buffer, task: (descriptor: number) => Promise<T>, mode?: number): Promise<T> {
  const descriptor = await openFile(path, mode === undefined ? 'r' : 'w', mode);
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

/** Creates or overwrites a file, and syncs it. Text is written as latin1. */
export function writeSynced(
  path: string,
  content: string | Buffer | AsyncIterable<string>,
  mode = 0o666,
): Promise<void> {
  const fill = async (descriptor: number): Promise<void> => {
    const pieces = typeof content === 'string' || Buffer.isBuffer(content) ? [content] : content;
    for await (const piece of pieces) await writeAll(descriptor, piece, 'latin1');
    await syncFile(descriptor);
  };
  return withOpen(path, fill, mode);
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
  await writeSynced(`${path}.lock`, content, mode);
  await rename(`${path}.lock`, path);
  await sync(dirname(path));
}

/** Makes a hard link, unless the target exists. That is safe only for files that are named after their content. */
export async function linkOnce(path: string, to: string): Promise<void> {
  await link(path, to).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw error;
  });
}
