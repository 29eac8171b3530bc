import { Slices } from '../../common/slices.js';
import { oidOf } from '../../git/object-formats.js';
import type { ObjectFormat, ObjectType } from '../../git/object-id.js';
import { hashBytes, isWholePack, objectCount, PACK_HEADER_BYTES } from '../../git/pack.js';
import { applyDelta, inflateEntry, readHeader } from '../../git/pack-entries.js';

export interface GitObject {
  type: ObjectType;
  body: Buffer;
}

/** An object of a pack, with the compressed data of its entry, so that it need not be compressed again. */
export interface UnpackedObject extends GitObject {
  deflated: Buffer;
  /** Set if the entry is a delta. */
  delta?: { base: string; size: number };
}

/** The objects that a replica already has. Each method returns undefined if it cannot find or read the object. */
export interface ObjectSource {
  typeOf(oid: string): Promise<ObjectType | undefined>;
  /** `spend` is told what it costs to put the object together from deltas, and may throw to end that. */
  read(oid: string, spend?: (bytes: number) => void): Promise<GitObject | undefined>;
}

/** The pack may be sound or not. Only Git can tell. */
export class Undecided extends Error {}

export interface Bounds {
  /** The bytes that may be inflated or read in all. They bound both the time and the memory. */
  bytes: number;
  objectBytes: number;
  /** How deep the changed folders may nest. */
  level: number;
  /** Is told how many bytes have been spent so far, and returns whether the node has room for them. */
  claim?(bytes: number): boolean;
}

/** One pass over a pack. */
export class Pass {
  readonly slices = new Slices();
  readonly #old = new Map<string, GitObject>();
  #spent = 0;

  constructor(
    readonly source: ObjectSource,
    readonly format: ObjectFormat,
    readonly bounds: Bounds,
  ) {}

  /** Accounts for work that costs as much as an object of this size. */
  spend(bytes: number): void {
    this.#spent += bytes;
    if (bytes > this.bounds.objectBytes || this.#spent > this.bounds.bytes) throw new Undecided('it is too large');
    if (this.bounds.claim?.(this.#spent) === false) throw new Undecided('the node has no room for it');
  }

  async readOld(oid: string): Promise<GitObject> {
    const object = this.#old.get(oid) ?? (await this.source.read(oid, (bytes) => this.spend(bytes)));
    if (!object) throw new Undecided(`it needs the object ${oid}`);
    this.spend(object.body.length);
    this.#old.set(oid, object);
    return object;
  }
}

/** What an object takes in memory, besides its bytes. */
export const OBJECT_OVERHEAD = 512;

/** Returns the objects of a thin pack by their IDs, in the pack's order. The base of a delta must come before it. */
export async function unpack(pack: Buffer, pass: Pass): Promise<Map<string, UnpackedObject>> {
  const { format, slices } = pass;
  if (!isWholePack(pack, format)) throw new Undecided('it is not a whole pack');
  const entries = pack.subarray(0, -hashBytes(format));
  const objects = new Map<string, UnpackedObject>();
  const oidAt = new Map<number, string>();
  const oldBases = new Set<string>();
  let at = PACK_HEADER_BYTES;
  for (let left = objectCount(pack); left > 0; left--) {
    const header = parsed(() => readHeader(entries, at, hashBytes(format)));
    pass.spend(header.size + OBJECT_OVERHEAD);
    const { data, used } = parsed(() => inflateEntry(entries.subarray(header.dataAt), header.size));
    const deflated = entries.subarray(header.dataAt, header.dataAt + used);
    let object: UnpackedObject;
    if (header.type) {
      object = { type: header.type, body: data, deflated };
    } else {
      const baseOid = typeof header.base === 'string' ? header.base : oidAt.get(at - header.base);
      if (!baseOid) throw new Undecided('a delta has no base');
      if (!objects.has(baseOid)) oldBases.add(baseOid);
      const base = objects.get(baseOid) ?? (await pass.readOld(baseOid));
      const body = parsed(() => applyDelta(base.body, data, pass.bounds.objectBytes));
      if (!body) throw new Undecided('it is too large');
      pass.spend(body.length);
      object = { type: base.type, body, deflated, delta: { base: baseOid, size: header.size } };
    }
    const oid = oidOf(object, format);
    // Git adds the old bases to the pack, and refuses a pack that has an object twice.
    if (objects.has(oid) || oldBases.has(oid)) throw new Undecided('it has an object twice');
    objects.set(oid, object);
    oidAt.set(at, oid);
    at = header.dataAt + used;
    if (slices.due) await slices.pause();
  }
  if (at !== entries.length) throw new Undecided('it has bytes after its last object');
  return objects;
}

function parsed<T>(parse: () => T): T {
  try {
    return parse();
  } catch (cause) {
    throw new Undecided('it is malformed', { cause });
  }
}
