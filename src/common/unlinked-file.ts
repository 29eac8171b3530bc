/** Temporary files that are unlinked as soon as they are open, so that a crash leaves nothing behind. */

import { randomUUID } from 'node:crypto';
import { type FileHandle, open, unlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const CHUNK_BYTES = 256 * 1024;

export async function openNameless(kind: string): Promise<FileHandle> {
  const path = join(tmpdir(), `comitia-${randomUUID()}.${kind}`);
  const file = await open(path, 'ax+', 0o600);
  await unlink(path);
  return file;
}

/** Reads one chunk at `position`, of at most `unread` bytes. */
export async function readChunk(
  file: FileHandle,
  position: number,
  unread: number,
  chunkBytes = CHUNK_BYTES,
): Promise<Buffer> {
  const space = Buffer.allocUnsafe(Math.min(unread, chunkBytes));
  return space.subarray(0, (await file.read(space, 0, space.length, position)).bytesRead);
}
