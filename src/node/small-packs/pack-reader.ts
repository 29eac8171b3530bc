import { join } from 'node:path';
import { ignore } from '../../common/async.js';
import { Slices } from '../../common/slices.js';
import { oidOf } from '../../git/object-formats.js';
import type { ObjectType } from '../../git/object-id.js';
import { applyDelta, type EntryHeader, inflateEntry, MAX_HEADER_BYTES, readHeader } from '../../git/pack-entries.js';
import { COUNTS_AT, INDEX_SIGNATURE, NAMES_AT, positionAmong } from '../../git/pack-index.js';
import { type FlushedObjects, type Shelf, takeFrom } from './flushed-objects.js';
import type { PageCache } from './page-cache.js';
import type { GitObject, ObjectSource, UnpackedObject } from './unpack.js';

const MAX_OBJECT_BYTES = 2 ** 20;
const MAX_DELTA_DEPTH = 200;
/** An offset with this bit is a position in the index's table of large offsets. */
const LARGE_OFFSET = 0x80000000;

type Read = ReturnType<PageCache['reader']>;

/**
 * Reads a replica's packs in this process. An object that it does not return may still exist: it may be loose, large,
 * or in a pack that could not be read. The caller then asks Git.
 */
export class PackReader implements ObjectSource {
  /** The pack that had the last object comes first. */
  #packs?: Promise<Pack[]>;
  #byName = new Map<string, Pack>();
  readonly #shelf: Shelf = new Map();

  constructor(
    readonly folder: string,
    readonly listPacks: () => Promise<string[]>,
    readonly pages: PageCache,
    readonly flushed: FlushedObjects,
  ) {}

  /** Call it when these objects have been written to a pack. */
  noteFlushed(objects: ReadonlyMap<string, UnpackedObject>): void {
    this.flushed.keep(this.#shelf, objects);
  }

  /** Call it when packs have been added or removed. */
  notePacksChanged(): void {
    this.#packs = undefined;
  }

  /** Forgets all that has been read. */
  clear(): void {
    this.#packs = undefined;
    this.#byName = new Map();
    this.#shelf.clear();
  }

  async has(oid: string): Promise<boolean> {
    return (await this.#locate(oid).catch(ignore)) !== undefined;
  }

  async typeOf(oid: string): Promise<ObjectType | undefined> {
    return (await this.#chain(oid).catch(ignore))?.chain[0]?.type;
  }

  async read(oid: string, spend: (bytes: number) => void = ignore): Promise<GitObject | undefined> {
    const kept = takeFrom(this.#shelf, oid);
    if (kept) return kept;
    const object = await this.#assemble(oid, spend).catch(ignore);
    return object && oidOf(object, oid.length === 40 ? 'sha1' : 'sha256') === oid ? object : undefined;
  }

  async #assemble(oid: string, spend: (bytes: number) => void): Promise<GitObject | undefined> {
    const found = await this.#chain(oid);
    const type = found?.chain[0]?.type;
    if (!type) return undefined;
    const slices = new Slices();
    let body: Buffer | undefined;
    for (const { size, dataAt } of found.chain) {
      if (size > MAX_OBJECT_BYTES) return undefined;
      // Copying the bytes that a delta keeps costs far less than inflating them.
      if (body) spend(Math.max(size, body.length >> 3));
      // Compressing makes data larger by no more than this.
      const { data } = inflateEntry(await found.pack.readPack(dataAt, size + (size >> 3) + 64), size);
      body = body ? applyDelta(body, data, MAX_OBJECT_BYTES) : data;
      if (!body) return undefined;
      if (slices.due) await slices.pause();
    }
    return body && { type, body };
  }

  /** The entries that make up an object, from the whole object to the last delta. */
  async #chain(oid: string): Promise<{ pack: Pack; chain: EntryHeader[] } | undefined> {
    const found = await this.#locate(oid);
    if (!found) return undefined;
    const { pack } = found;
    const chain: EntryHeader[] = [];
    for (let offset: number | undefined = found.offset; offset !== undefined && chain.length <= MAX_DELTA_DEPTH; ) {
      const header = readHeader(await pack.readPack(offset, MAX_HEADER_BYTES), 0, oid.length / 2);
      header.dataAt += offset;
      chain.push(header);
      if (header.type) return { pack, chain: chain.reverse() };
      offset =
        typeof header.base === 'number' ? offset - header.base : await pack.find(Buffer.from(header.base, 'hex'));
    }
    return undefined;
  }

  async #locate(oid: string): Promise<{ pack: Pack; offset: number } | undefined> {
    this.#packs ??= this.#open();
    const packs = await this.#packs;
    const name = Buffer.from(oid, 'hex');
    for (const pack of [...packs]) {
      const offset = await pack.find(name);
      if (offset === undefined) continue;
      packs.unshift(...packs.splice(packs.indexOf(pack), 1));
      return { pack, offset };
    }
    return undefined;
  }

  async #open(): Promise<Pack[]> {
    const known = this.#byName;
    const names = await this.listPacks().catch((error: unknown) => {
      this.#packs = undefined;
      throw error;
    });
    const reader = (name: string, suffix: string): Read => this.pages.reader(join(this.folder, `${name}.${suffix}`));
    const packs = new Map(
      names.map((name) => [name, known.get(name) ?? new Pack(reader(name, 'idx'), reader(name, 'pack'))]),
    );
    if (this.#byName === known) this.#byName = packs;
    return [...packs.values()];
  }
}

class Pack {
  /** The start of the index, up to the names. */
  #counts?: Buffer;

  constructor(
    readonly readIndex: Read,
    readonly readPack: Read,
  ) {}

  /** Returns the offset of the object's entry. */
  async find(name: Buffer): Promise<number | undefined> {
    this.#counts ??= await this.#readCounts();
    const counts = this.#counts;
    const upTo = (byte: number): number => (byte < 0 ? 0 : counts.readUInt32BE(COUNTS_AT + byte * 4));
    const width = name.length;
    let [low, high] = [upTo(name.readUInt8() - 1), upTo(name.readUInt8())];
    // In a large index, a few single names narrow the range down to what is worth reading whole.
    while (high - low > 256) {
      const middle = (low + high) >>> 1;
      if (name.compare(await this.readIndex(NAMES_AT + middle * width, width)) < 0) high = middle;
      else low = middle;
    }
    if (low >= high) return undefined;
    const position = positionAmong(await this.readIndex(NAMES_AT + low * width, (high - low) * width), name);
    if (position < 0) return undefined;
    const offsetsAt = NAMES_AT + upTo(255) * (width + 4);
    const offset = (await this.readIndex(offsetsAt + (low + position) * 4, 4)).readUInt32BE();
    if (offset < LARGE_OFFSET) return offset;
    return Number((await this.readIndex(offsetsAt + upTo(255) * 4 + (offset - LARGE_OFFSET) * 8, 8)).readBigUInt64BE());
  }

  async #readCounts(): Promise<Buffer> {
    const start = await this.readIndex(0, NAMES_AT);
    if (!start.subarray(0, COUNTS_AT).equals(INDEX_SIGNATURE)) throw new Error('an index has an unknown format');
    return Buffer.from(start);
  }
}
