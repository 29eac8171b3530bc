import { buffer } from 'node:stream/consumers';
import type { ObjectFormat, ObjectType } from '../../git/object-id.js';
import { hashBytes, joinPacks } from '../../git/pack.js';
import { formatIndex } from '../../git/pack-index.js';
import { streamGit } from '../../git/run.js';
import { type CheckedPack, checkPack, restorePack } from './checker.js';
import { linksOf } from './links.js';
import type { PackReader } from './pack-reader.js';
import { compressAhead, writePack } from './pack-writer.js';
import { type GitObject, type ObjectSource, Undecided, type UnpackedObject } from './unpack.js';

/** How many bytes the checker may inflate and read for each pack of a round, and for a whole round. */
const ROOM_PER_PACK = 4 * 2 ** 20;
const ROOM_PER_ROUND = 16 * 2 ** 20;

/** How many more bytes of objects a node may hold in memory. All its replicas share one of these. */
export interface PendingRoom {
  bytes: number;
}

export const MAX_PENDING_BYTES = 96 * 2 ** 20;

export interface PendingObjectsDeps {
  gitDir: string;
  packs: PackReader;
  room: PendingRoom;
  /** Adds a pack to the replica, and syncs it. */
  addPack(name: string, pack: Buffer, index: Buffer): Promise<void>;
}

/**
 * The objects of a replica's committed rounds that are in the journal and in memory, but not yet in a pack. Every
 * method but `typeOf`, `peel` and `prepare` needs the replica's lock.
 */
export class PendingObjects implements ObjectSource {
  #objects = new Map<string, UnpackedObject>();
  #format: ObjectFormat = 'sha1';
  #bytes = 0;
  #reserved = 0;

  constructor(readonly deps: PendingObjectsDeps) {}

  get bytes(): number {
    return this.#bytes;
  }

  /** Checks a round's packs as one, and reserves room for them. Returns the reason, if Git must be asked instead. */
  async check(packs: Buffer[], format: ObjectFormat): Promise<CheckedPack | string> {
    const pack = packs.length === 1 ? (packs[0] as Buffer) : joinPacks(packs, format);
    const bytes = Math.min(ROOM_PER_PACK * packs.length, ROOM_PER_ROUND);
    const claim = (spent: number): boolean => {
      this.reserve(spent);
      return this.deps.room.bytes >= 0;
    };
    try {
      const checked = await checkPack(pack, format, this, { bytes, claim });
      this.reserve(checked.bytes);
      return checked;
    } catch (error) {
      this.reserve(0);
      if (error instanceof Undecided) return error.message;
      throw error;
    }
  }

  /** Unpacks a journal record's pack. Returns undefined if the replica lacks objects that the pack builds on. */
  async restore(pack: Buffer, format: ObjectFormat): Promise<CheckedPack | undefined> {
    const read = async (oid: string): Promise<GitObject | undefined> => (await this.read(oid)) ?? this.#askGit(oid);
    const typeOf = async (oid: string): Promise<ObjectType | undefined> =>
      (await this.typeOf(oid)) ?? (await this.#askGit(oid, '--batch-check'))?.type;
    try {
      return await restorePack(pack, format, { read, typeOf });
    } catch (error) {
      if (error instanceof Undecided) return undefined;
      throw error;
    }
  }

  /** Counts the objects of the replica's round, from its vote on, against the node's bound. */
  reserve(bytes: number): void {
    this.deps.room.bytes += this.#reserved - bytes;
    this.#reserved = bytes;
  }

  /** Takes the objects of a round that has been committed, in place of the room that was reserved for them. */
  add({ objects, format, bytes }: CheckedPack): void {
    this.reserve(0);
    for (const [oid, object] of objects) if (!this.#objects.has(oid)) this.#objects.set(oid, object);
    this.#format = format;
    this.#bytes += bytes;
    this.deps.room.bytes -= bytes;
  }

  /** Makes the next flush quicker. Rounds may go on meanwhile. */
  prepare(): Promise<void> {
    return compressAhead(this.#objects);
  }

  /** Writes all the objects as one pack, and syncs it. */
  async flush(): Promise<void> {
    if (this.#objects.size === 0) return;
    const { pack, entries } = await writePack(this.#objects, this.#format);
    const hash = pack.subarray(-hashBytes(this.#format));
    await this.deps.addPack(`pack-${hash.toString('hex')}`, pack, await formatIndex(entries, hash, this.#format));
    this.deps.packs.noteFlushed(this.#objects);
    this.clear();
  }

  clear(): void {
    this.#objects = new Map();
    this.deps.room.bytes += this.#bytes;
    this.#bytes = 0;
  }

  async typeOf(oid: string): Promise<ObjectType | undefined> {
    return this.#objects.get(oid)?.type ?? this.deps.packs.typeOf(oid);
  }

  async read(oid: string, spend?: (bytes: number) => void): Promise<GitObject | undefined> {
    return this.#objects.get(oid) ?? this.deps.packs.read(oid, spend);
  }

  /** The type of an object that is pending. */
  pendingType(oid: string): ObjectType | undefined {
    return this.#objects.get(oid)?.type;
  }

  /** Follows pending tags. The result is not a pending tag, but may be a tag that is in a pack. */
  peel(oid: string): string {
    const object = this.#objects.get(oid);
    return object?.type === 'tag' ? this.peel(linksOf(object, this.#format)[0]?.[0] as string) : oid;
  }

  async #askGit(oid: string, mode = '--batch'): Promise<GitObject | undefined> {
    const output = await buffer(streamGit({ args: ['cat-file', mode], gitDir: this.deps.gitDir }, `${oid}\n`));
    const end = output.indexOf('\n');
    const [, type, size] = output.toString('latin1', 0, end).split(' ');
    return size === undefined ? undefined : { type: type as ObjectType, body: output.subarray(end + 1, -1) };
  }
}
