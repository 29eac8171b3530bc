/** The little of Git's pack format that it takes to join packs and to tell what an indexed one holds. */

import { createHash } from 'node:crypto';
import { type ObjectFormat, type ObjectType, zeroOid } from './object-id.js';

const HEADER_BYTES = 12;
const SIGNATURE = Buffer.from('PACK\0\0\0\x02');
const TYPES: (ObjectType | undefined)[] = [undefined, 'commit', 'tree', 'blob', 'tag'];
const OFFSET_DELTA = 6;
/** In an index of version 2: a signature, the version, and 256 running counts, of which the last is the total. */
const NAMES_AT = 8 + 256 * 4;

function hashBytes(format: ObjectFormat): number {
  return zeroOid(format).length / 2;
}

/** Whether the bytes begin and end as one whole pack does. What lies between is for Git to check. */
export function isWholePack(pack: Buffer, format: ObjectFormat): boolean {
  const end = pack.length - hashBytes(format);
  if (end < HEADER_BYTES || !pack.subarray(0, SIGNATURE.length).equals(SIGNATURE)) return false;
  // No object takes less than a byte, and a pack without objects has nothing else.
  const count = objectCount(pack);
  if (count > end - HEADER_BYTES || (count === 0 && end > HEADER_BYTES)) return false;
  return endsWithItsHash(pack, format);
}

/** As a pack does, and the files that index one. */
export function endsWithItsHash(file: Buffer, format: ObjectFormat): boolean {
  const end = -hashBytes(format);
  return createHash(format).update(file.subarray(0, end)).digest().equals(file.subarray(end));
}

export function objectCount(pack: Buffer): number {
  return pack.readUInt32BE(SIGNATURE.length);
}

/** A delta names its base by ID or by distance, so whole packs can be laid end to end. */
export function joinPacks(packs: Buffer[], format: ObjectFormat): Buffer {
  const count = Buffer.alloc(4);
  count.writeUInt32BE(packs.reduce((sum, pack) => sum + objectCount(pack), 0));
  const parts = [SIGNATURE, count, ...packs.map((pack) => pack.subarray(HEADER_BYTES, -hashBytes(format)))];
  return Buffer.concat([...parts, parts.reduce((hash, part) => hash.update(part), createHash(format)).digest()]);
}

/** The types of those objects that are in the pack. Git must have checked the pack, and it must be under 2 GiB. */
export function typesInPack(
  pack: Buffer,
  index: Buffer,
  format: ObjectFormat,
  oids: Iterable<string>,
): Map<string, ObjectType> {
  const size = hashBytes(format);
  const count = index.readUInt32BE(NAMES_AT - 4);
  const offsetOf = (name: Buffer): number | undefined => {
    for (let low = 0, high = count; low < high; ) {
      const middle = (low + high) >>> 1;
      const order = name.compare(index, NAMES_AT + middle * size, NAMES_AT + (middle + 1) * size);
      if (order === 0) return index.readUInt32BE(NAMES_AT + count * (size + 4) + middle * 4);
      if (order < 0) high = middle;
      else low = middle + 1;
    }
    return undefined;
  };
  const baseOf = (offset: number, kind: number): number | undefined => {
    let at = offset;
    while (pack.readUInt8(at++) & 0x80);
    if (kind !== OFFSET_DELTA) return offsetOf(pack.subarray(at, at + size));
    let distance = pack.readUInt8(at) & 0x7f;
    while (pack.readUInt8(at++) & 0x80) distance = (distance + 1) * 128 + (pack.readUInt8(at) & 0x7f);
    return offset - distance;
  };

  const types = new Map<string, ObjectType>();
  for (const oid of oids) {
    for (let offset = offsetOf(Buffer.from(oid, 'hex')); offset !== undefined; ) {
      const kind = (pack.readUInt8(offset) >> 4) & 7;
      const type = TYPES[kind];
      if (type) types.set(oid, type);
      offset = type ? undefined : baseOf(offset, kind);
    }
  }
  return types;
}
