/** The parts of Git's pack format that are needed to join packs, and to find a pack's end. */

import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { ignore } from '../common/async.js';
import { readPart } from '../common/files.js';
import { type ObjectFormat, zeroOid } from './object-id.js';

export const PACK_HEADER_BYTES = 12;
const SIGNATURE = Buffer.from('PACK\0\0\0\x02');

export function hashBytes(format: ObjectFormat): number {
  return zeroOid(format).length / 2;
}

/** Whether the bytes begin and end as one whole pack does. What lies between is for Git to check. */
export function isWholePack(pack: Buffer, format: ObjectFormat): boolean {
  const end = pack.length - hashBytes(format);
  if (end < PACK_HEADER_BYTES || !pack.subarray(0, SIGNATURE.length).equals(SIGNATURE)) return false;
  // No object takes less than a byte, and a pack without objects has nothing else.
  const count = objectCount(pack);
  if (count > end - PACK_HEADER_BYTES || (count === 0 && end > PACK_HEADER_BYTES)) return false;
  return endsWithItsHash(pack, format);
}

/** Whether a file ends with the hash of all its earlier bytes, as packs, bitmaps and commit graphs do. */
export function endsWithItsHash(file: Buffer, format: ObjectFormat): boolean {
  const end = -hashBytes(format);
  return createHash(format).update(file.subarray(0, end)).digest().equals(file.subarray(end));
}

/** Like `endsWithItsHash`, for a file of any size. */
export async function fileEndsWithItsHash(path: string, format: ObjectFormat): Promise<boolean> {
  const end = (await stat(path)).size - hashBytes(format);
  const hash = createHash(format);
  for await (const chunk of createReadStream(path, { end: end - 1, highWaterMark: 2 ** 20 })) hash.update(chunk);
  return hash.digest().equals(await readPart(path, hashBytes(format), end));
}

/**
 * Passes a pack on from a source that may stay open after it. It ends with the chunk that ends in the hash of all the
 * earlier bytes, or with the chunk that shows that this is no pack.
 */
export async function* untilPackEnds(source: AsyncIterator<Buffer>, format: ObjectFormat): AsyncGenerator<Buffer> {
  const hash = createHash(format);
  let tail = Buffer.alloc(0);
  let start = '';
  for (let next = await source.next(); !next.done; next = await source.next()) {
    yield next.value;
    start += next.value.toString('latin1', 0, 'PACK'.length - start.length);
    const unhashed = Buffer.concat([tail, next.value]);
    tail = unhashed.subarray(-hashBytes(format));
    hash.update(unhashed.subarray(0, unhashed.length - tail.length));
    if ('PACK'.startsWith(start) && !hash.copy().digest().equals(tail)) continue;
    // The transport still needs a reader to take the end of its input.
    source.next().catch(ignore);
    return;
  }
}

/** The size of a pack without objects, with the longer hash. No pack with a commit or a tag is this short. */
export const EMPTY_PACK_BYTES = PACK_HEADER_BYTES + 32;

/** What a pack of this size adds to a repository. A push that needs no new objects sends an empty pack. */
export function addedBy(packBytes: number): number {
  return packBytes > EMPTY_PACK_BYTES ? packBytes : 0;
}

export function objectCount(pack: Buffer): number {
  return pack.readUInt32BE(SIGNATURE.length);
}

export function packHeader(count: number): Buffer {
  const header = Buffer.concat([SIGNATURE], PACK_HEADER_BYTES);
  header.writeUInt32BE(count, SIGNATURE.length);
  return header;
}

/** A delta names its base by ID or by distance, so whole packs can be laid end to end. */
export function joinPacks(packs: Buffer[], format: ObjectFormat): Buffer {
  const header = packHeader(packs.reduce((sum, pack) => sum + objectCount(pack), 0));
  const parts = [header, ...packs.map((pack) => pack.subarray(PACK_HEADER_BYTES, -hashBytes(format)))];
  return Buffer.concat([...parts, parts.reduce((hash, part) => hash.update(part), createHash(format)).digest()]);
}
