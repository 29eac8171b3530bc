import { inflateSync } from 'node:zlib';
import type { ObjectFormat, ObjectType } from './object-id.js';
import { hashBytes } from './pack.js';

const TYPES: (ObjectType | undefined)[] = [undefined, 'commit', 'tree', 'blob', 'tag'];
const OFFSET_DELTA = 6;
/**
 * Where the object names start in an index of version 2. They follow a signature, the version, and 256 running counts,
 * of which the last is the total.
 */
const NAMES_AT = 8 + 256 * 4;

/** A delta has a `base`, and any other entry a `type`. `size` is that of the inflated data. */
interface Entry {
  type?: ObjectType;
  base?: number;
  size: number;
  dataAt: number;
}

/** A small pack and its index, in memory. Git must have checked the pack, and completed it if it was thin. */
export class IndexedPack {
  readonly #hashBytes: number;
  readonly #count: number;
  readonly #types = new Map<number, ObjectType>();

  constructor(
    readonly pack: Buffer,
    readonly index: Buffer,
    format: ObjectFormat,
  ) {
    this.#hashBytes = hashBytes(format);
    this.#count = index.readUInt32BE(NAMES_AT - 4);
  }

  /** Returns undefined for an object that is not in the pack. */
  typeOf(oid: string): ObjectType | undefined {
    const offset = this.#find(Buffer.from(oid, 'hex'));
    return offset === undefined ? undefined : this.#typeAt(offset);
  }

  /**
   * Returns the objects of one type among the pack's first `count` objects, by ID. Returns undefined if inflating them
   * would take more than `maxBytes`.
   */
  read(type: ObjectType, count: number, maxBytes: number): Map<string, Buffer> | undefined {
    const objects = Array.from({ length: this.#count }, (_, position) => ({ position, at: this.#offsetAt(position) }));
    const found = new Map<string, Buffer>();
    const bodies = new Map<number, Buffer>();
    let room = maxBytes;
    for (const { position, at } of objects.sort((a, b) => a.at - b.at).slice(0, count)) {
      if (this.#typeAt(at) !== type) continue;
      for (const [offset, { base, size, dataAt }] of this.#chain(at, bodies)) {
        room -= size;
        if (room < 0) return undefined;
        const data = inflateSync(this.pack.subarray(dataAt), { chunkSize: Math.max(64, size + 1) });
        const body = base === undefined ? data : applyDelta(bodies.get(base) as Buffer, data, room);
        if (!body) return undefined;
        if (base !== undefined) room -= body.length;
        bodies.set(offset, body);
      }
      found.set(this.#nameAt(position).toString('hex'), bodies.get(at) as Buffer);
    }
    return found;
  }

  #typeAt(at: number): ObjectType {
    for (const [offset, { type, base = 0 }] of this.#chain(at, this.#types)) {
      this.#types.set(offset, type ?? (this.#types.get(base) as ObjectType));
    }
    return this.#types.get(at) as ObjectType;
  }

  /**
   * The delta chain of the entry at an offset, with each base before its delta. It stops at an entry that is `known`.
   */
  #chain(at: number, known: ReadonlyMap<number, unknown>): [offset: number, Entry][] {
    const chain: [number, Entry][] = [];
    for (let offset: number | undefined = at; offset !== undefined && !known.has(offset); ) {
      if (chain.length === this.#count) throw new Error('the deltas of a pack form a loop');
      const entry = this.#entryAt(offset);
      chain.push([offset, entry]);
      offset = entry.base;
    }
    return chain.reverse();
  }

  #entryAt(offset: number): Entry {
    const { pack } = this;
    const first = pack.readUInt8(offset);
    const kind = (first >> 4) & 7;
    const [high, end] = first & 0x80 ? readSize(pack, offset + 1) : [0, offset + 1];
    const size = high * 16 + (first & 15);
    if (TYPES[kind]) return { type: TYPES[kind], size, dataAt: end };
    if (kind !== OFFSET_DELTA) {
      const dataAt = end + this.#hashBytes;
      return { base: this.#find(pack.subarray(end, dataAt)), size, dataAt };
    }
    let at = end;
    let distance = pack.readUInt8(at) & 0x7f;
    while (pack.readUInt8(at++) & 0x80) distance = (distance + 1) * 128 + (pack.readUInt8(at) & 0x7f);
    return { base: offset - distance, size, dataAt: at };
  }

  #find(name: Buffer): number | undefined {
    for (let low = 0, high = this.#count; low < high; ) {
      const middle = (low + high) >>> 1;
      const order = name.compare(this.#nameAt(middle));
      if (order === 0) return this.#offsetAt(middle);
      if (order < 0) high = middle;
      else low = middle + 1;
    }
    return undefined;
  }

  #nameAt(position: number): Buffer {
    const at = NAMES_AT + position * this.#hashBytes;
    return this.index.subarray(at, at + this.#hashBytes);
  }

  /** The offsets follow the names and their CRCs. */
  #offsetAt(position: number): number {
    return this.index.readUInt32BE(NAMES_AT + this.#count * (this.#hashBytes + 4) + position * 4);
  }
}

/** Reads a variable-length number: seven bits in each byte, the lowest bits first. */
function readSize(bytes: Buffer, start: number): [size: number, end: number] {
  for (let at = start, size = 0, weight = 1; ; weight *= 128) {
    const byte = bytes.readUInt8(at++);
    size += (byte & 0x7f) * weight;
    if (byte < 0x80) return [size, at];
  }
}

/** Returns undefined if the result would be larger than `maxBytes`. */
function applyDelta(base: Buffer, delta: Buffer, maxBytes: number): Buffer | undefined {
  const [size, start] = readSize(delta, readSize(delta, 0)[1]);
  if (size > maxBytes) return undefined;
  const result = Buffer.alloc(size);
  let at = start;
  /** Each set bit of `present` stands for one byte of the number. */
  const operand = (present: number): number => {
    let value = 0;
    for (let bit = 0; present >> bit > 0; bit++) if ((present >> bit) & 1) value += delta.readUInt8(at++) * 256 ** bit;
    return value;
  };
  for (let filled = 0; at < delta.length; ) {
    const command = delta.readUInt8(at++);
    if (command & 0x80) {
      const from = operand(command & 15);
      filled += base.copy(result, filled, from, from + (operand((command >> 4) & 7) || 0x10000));
    } else {
      filled += delta.copy(result, filled, at, at + command);
      at += command;
    }
  }
  return result;
}
