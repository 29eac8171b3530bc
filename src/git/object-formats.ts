/** Git's objects and packs as bytes. */

import { createHash, type Hash } from 'node:crypto';
import { createDeflate, deflateSync } from 'node:zlib';
import type { Slices } from '../common/slices.js';
import type { ObjectFormat, ObjectType } from './object-id.js';
import { hashBytes, packHeader } from './pack.js';
import { formatHeader } from './pack-entries.js';

export const FOLDER_MODE = '40000';

export interface Entry {
  mode: string;
  oid: string;
}

export interface NewObject {
  type: ObjectType;
  body: Buffer;
}

const KINDS: Record<number, 'folder' | 'symlink' | 'submodule'> = { 4: 'folder', 10: 'symlink', 14: 'submodule' };
/** For a smaller object, handing the work to the thread pool costs more than compressing it. */
const SMALL_BYTES = 32 * 1024;
const CHUNK_BYTES = 128 * 1024;

export function kindOf(mode: string): 'file' | 'folder' | 'symlink' | 'submodule' {
  return KINDS[Number.parseInt(mode, 8) >> 12] ?? 'file';
}

function startHash({ type, body }: NewObject, format: ObjectFormat): Hash {
  return createHash(format).update(`${type} ${body.length}\0`);
}

export function oidOf(object: NewObject, format: ObjectFormat): string {
  return startHash(object, format).update(object.body).digest('hex');
}

export async function oidInSlices(object: NewObject, format: ObjectFormat, slices: Slices): Promise<string> {
  const hash = startHash(object, format);
  await slices.forEach(inChunks(object.body), (chunk) => hash.update(chunk));
  return hash.digest('hex');
}

export function emptyTree(format: ObjectFormat): string {
  return oidOf({ type: 'tree', body: Buffer.alloc(0) }, format);
}

/** Normalizes a mode as Git does. Old tools wrote other forms, such as 100664 and 040000. */
function canonicalMode(mode: string): string {
  if (mode === '100644' || mode === FOLDER_MODE) return mode;
  const bits = Number.parseInt(mode.slice(-6), 8);
  const kind = (bits >> 12) & 15;
  if (kind === 8) return bits & 0o100 ? '100755' : '100644';
  return kind === 4 ? FOLDER_MODE : kind === 10 ? '120000' : '160000';
}

/**
 * Yields each entry's mode, and three offsets: the start of its name, the NUL after the name, and the end of its ID.
 * If `body` is only the `start` of a tree, an entry that it cuts short is left out.
 */
export function* entriesOf(
  body: Buffer,
  format: ObjectFormat,
  part: 'whole' | 'start' = 'whole',
): Generator<{ mode: string; name: number; nul: number; end: number }> {
  const oidBytes = hashBytes(format);
  for (let at = 0; at < body.length; ) {
    const blank = body.indexOf(0x20, at);
    const nul = body.indexOf(0, blank);
    if (part === 'start' && (blank < 0 || nul < 0 || nul + oidBytes >= body.length)) return;
    if (blank < 0 || nul < 0) throw new Error('a tree is malformed');
    const mode = body.toString('latin1', at, blank);
    at = nul + 1 + oidBytes;
    yield { mode: canonicalMode(mode), name: blank + 1, nul, end: at };
  }
}

/** A pack without deltas, in chunks of a size that suits the network. */
export async function* formatPack(
  objects: Map<string, NewObject>,
  format: ObjectFormat,
  slices: Slices,
): AsyncGenerator<Buffer> {
  const checksum = createHash(format);
  const parts = [packHeader(objects.size)];
  let held = 0;
  function* flush(): Generator<Buffer> {
    const bytes = Buffer.concat(parts.splice(0));
    held = 0;
    checksum.update(bytes);
    yield* inChunks(bytes);
  }
  for (const { type, body } of objects.values()) {
    parts.push(formatHeader(type, body.length));
    // By default, zlib would allocate 16 KiB for the output of even the smallest object.
    const compressed =
      body.length < SMALL_BYTES
        ? [deflateSync(body, { chunkSize: body.length + 64 })]
        : createDeflate({ chunkSize: Math.min(body.length, CHUNK_BYTES) }).end(body);
    for await (const chunk of compressed) {
      parts.push(chunk);
      held += chunk.length;
      if (held >= CHUNK_BYTES) yield* flush();
    }
    if (slices.due) await slices.pause();
  }
  yield* flush();
  yield checksum.digest();
}

function* inChunks(bytes: Buffer): Generator<Buffer> {
  for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
}
