import type { ObjectFormat, ObjectType } from './object-id.js';
import { hashBytes } from './pack.js';
import { applyDelta, inflateEntry, readHeader } from './pack-entries.js';
import { NAMES_AT, positionAmong } from './pack-index.js';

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
        const { data } = inflateEntry(this.pack.subarray(dataAt), size);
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
    const { base, ...entry } = readHeader(this.pack, offset, this.#hashBytes);
    if (base === undefined) return entry;
    return { ...entry, base: typeof base === 'number' ? offset - base : this.#find(Buffer.from(base, 'hex')) };
  }

  #find(name: Buffer): number | undefined {
    const position = positionAmong(this.index.subarray(NAMES_AT, NAMES_AT + this.#count * this.#hashBytes), name);
    return position < 0 ? undefined : this.#offsetAt(position);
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
