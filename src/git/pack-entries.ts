/** The entries of a pack: their headers, their compressed data, and deltas. Each reader throws on malformed bytes. */

import { inflateSync } from 'node:zlib';
import type { ObjectType } from './object-id.js';

const TYPES: (ObjectType | undefined)[] = [undefined, 'commit', 'tree', 'blob', 'tag'];
const OFFSET_DELTA = 6;
const ID_DELTA = 7;
/** A longer number would lose precision. */
const MAX_NUMBER_BYTES = 7;
const MIN_DELTA_BYTES = 4;
const MIN_CHUNK_BYTES = 64;

/** No header is longer than this. */
export const MAX_HEADER_BYTES = 1 + MAX_NUMBER_BYTES + 32;

/** An entry has a `type`, or is a delta whose `base` is an object ID or a distance back. `size` is that of its data. */
export type EntryHeader = { size: number; dataAt: number } & (
  | { type: ObjectType; base?: undefined }
  | { type?: undefined; base: string | number }
);

export function readHeader(pack: Buffer, offset: number, hashBytes: number): EntryHeader {
  const first = pack.readUInt8(offset);
  const kind = (first >> 4) & 7;
  const [high, end] = first & 0x80 ? readSize(pack, offset + 1) : [0, offset + 1];
  const size = high * 16 + (first & 15);
  const type = TYPES[kind];
  if (type) return { type, size, dataAt: end };
  if (kind === ID_DELTA) return { base: pack.toString('hex', end, end + hashBytes), size, dataAt: end + hashBytes };
  if (kind !== OFFSET_DELTA) throw new Error('an entry of a pack has an unknown type');
  let at = end;
  let distance = pack.readUInt8(at) & 0x7f;
  while (pack.readUInt8(at++) & 0x80) distance = (distance + 1) * 128 + (pack.readUInt8(at) & 0x7f);
  return { base: distance, size, dataAt: at };
}

/** The header of a whole object, or of a delta against the entry that is `distance` bytes before it. */
export function formatHeader(typeOrDistance: ObjectType | number, size: number): Buffer {
  const isDelta = typeof typeOrDistance === 'number';
  const bytes = [((isDelta ? OFFSET_DELTA : TYPES.indexOf(typeOrDistance)) << 4) | (size % 16)];
  for (let rest = Math.floor(size / 16); rest > 0; rest = Math.floor(rest / 128)) {
    bytes.push((bytes.pop() as number) | 0x80, rest % 128);
  }
  if (!isDelta) return Buffer.from(bytes);
  const distance = [typeOrDistance & 0x7f];
  for (let rest = typeOrDistance >>> 7; rest > 0; rest >>>= 7) distance.unshift(0x80 | (--rest & 0x7f));
  return Buffer.from([...bytes, ...distance]);
}

/** Inflates the data that begins `bytes`, which must have exactly this size. `used` is its compressed size. */
export function inflateEntry(bytes: Buffer, size: number): { data: Buffer; used: number } {
  const options = { info: true, maxOutputLength: size + 1, chunkSize: Math.max(MIN_CHUNK_BYTES, size + 1) };
  // Node's types do not describe the result for `info`.
  const { buffer, engine } = inflateSync(bytes, options) as unknown as {
    buffer: Buffer;
    engine: { bytesWritten: number };
  };
  if (buffer.length !== size) throw new Error('an entry of a pack has the wrong size');
  return { data: buffer, used: engine.bytesWritten };
}

/** Returns undefined if the result would be larger than `maxBytes`. */
export function applyDelta(base: Buffer, delta: Buffer, maxBytes: number): Buffer | undefined {
  const [baseSize, afterBaseSize] = readSize(delta, 0);
  const [size, start] = readSize(delta, afterBaseSize);
  if (baseSize !== base.length || delta.length < MIN_DELTA_BYTES) throw malformedDelta();
  if (size > maxBytes) return undefined;
  const result = Buffer.allocUnsafe(size);
  let at = start;
  let filled = 0;
  /** Each set bit of `present` stands for one byte of the number. */
  const operand = (present: number): number => {
    let value = 0;
    for (let bit = 0; present >> bit > 0; bit++) if ((present >> bit) & 1) value += delta.readUInt8(at++) * 256 ** bit;
    return value;
  };
  const copy = (source: Buffer, from: number, length: number): void => {
    if (length === 0 || from + length > source.length || filled + length > size) throw malformedDelta();
    filled += source.copy(result, filled, from, from + length);
  };
  while (at < delta.length) {
    const command = delta.readUInt8(at++);
    if (command & 0x80) {
      copy(base, operand(command & 15), operand((command >> 4) & 7) || 0x10000);
    } else {
      copy(delta, at, command);
      at += command;
    }
  }
  if (filled < size) throw malformedDelta();
  return result;
}

function malformedDelta(): Error {
  return new Error('a delta is malformed');
}

/** Reads a variable-length number: seven bits in each byte, the lowest bits first. */
function readSize(bytes: Buffer, start: number): [size: number, end: number] {
  for (let at = start, size = 0, weight = 1; at < start + MAX_NUMBER_BYTES; weight *= 128) {
    const byte = bytes.readUInt8(at++);
    size += (byte & 0x7f) * weight;
    if (byte < 0x80) return [size, at];
  }
  throw new Error('a size in a pack is too large');
}
