/** A pack's index, in version 2: a header, 256 running counts, and then the sorted names, their CRCs and offsets. */

import { createHash } from 'node:crypto';
import { Slices } from '../common/slices.js';
import type { ObjectFormat } from './object-id.js';
import { hashBytes } from './pack.js';

export const INDEX_SIGNATURE = Buffer.from('\xfftOc\0\0\0\x02', 'latin1');
export const COUNTS_AT = INDEX_SIGNATURE.length;
export const NAMES_AT = COUNTS_AT + 256 * 4;

export interface IndexEntry {
  oid: string;
  crc: number;
  /** Below 2 GiB. */
  offset: number;
}

export async function formatIndex(unsorted: IndexEntry[], packHash: Buffer, format: ObjectFormat): Promise<Buffer> {
  const slices = new Slices();
  const entries = await slices.sorted(unsorted, (a, b) => (a.oid < b.oid ? -1 : 1));
  const width = hashBytes(format);
  const crcsAt = NAMES_AT + entries.length * width;
  const offsetsAt = crcsAt + entries.length * 4;
  const hashAt = offsetsAt + entries.length * 4 + width;
  const index = Buffer.alloc(hashAt + width);
  const counts = new Uint32Array(256);
  await slices.forEach(entries, ({ oid, crc, offset }, position) => {
    index.write(oid, NAMES_AT + position * width, 'hex');
    index.writeUInt32BE(crc, crcsAt + position * 4);
    index.writeUInt32BE(offset, offsetsAt + position * 4);
    counts[index.readUInt8(NAMES_AT + position * width)] = position + 1;
  });
  INDEX_SIGNATURE.copy(index);
  let total = 0;
  for (const [byte, count] of counts.entries()) {
    total = Math.max(total, count);
    index.writeUInt32BE(total, COUNTS_AT + byte * 4);
  }
  packHash.copy(index, hashAt - width);
  createHash(format).update(index.subarray(0, hashAt)).digest().copy(index, hashAt);
  return index;
}

/** The position of `name` among sorted names that are laid end to end, or -1. */
export function positionAmong(names: Buffer, name: Buffer): number {
  for (let low = 0, high = Math.floor(names.length / name.length); low < high; ) {
    const middle = (low + high) >>> 1;
    const order = name.compare(names, middle * name.length, (middle + 1) * name.length);
    if (order === 0) return middle;
    if (order < 0) high = middle;
    else low = middle + 1;
  }
  return -1;
}
