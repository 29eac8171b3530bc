import { readdir, readFile, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Semaphore } from '../../common/async.js';
import { ifAbsent, linkOnce, replaceFile, sync, writeSynced } from '../../common/files.js';
import { Slices } from '../../common/slices.js';
import type { ListedRef } from '../../git/advertisement.js';
import { GitBatchProcess } from '../../git/batch-process.js';
import type { ObjectType } from '../../git/object-id.js';
import { BRANCH_PREFIX, type RefName } from '../../git/ref-name.js';
import { asLines } from '../../git/run.js';
import { FlushedObjects } from '../small-packs/flushed-objects.js';
import { PackReader } from '../small-packs/pack-reader.js';
import { PageCache } from '../small-packs/page-cache.js';
import { MAX_PENDING_BYTES, PendingObjects, type PendingRoom } from '../small-packs/pending-objects.js';
import { readSharedPack, type SharedPack } from './shared-pack.js';

export const LOOK_UP = ['cat-file', '--batch-check=%(objectname) %(objecttype)'];

export const COMMIT_GRAPH = 'objects/info/commit-graph';

const IDLE_MS = 3000;
/** Between two requests of this size, other work gets its turn. */
const LOOK_UPS_AT_ONCE = 2000;
/** For more objects than this, Git is faster than a look-up in this process. */
export const FEW_LOOK_UPS = 256;
/** The name of a pack while it is written. If a crash leaves it behind, the journal's replay writes over it. */
const UNFINISHED = 'tmp_pending';

/** The memory that the objects of all of a node's replicas share. */
export class ObjectMemory {
  readonly pages = new PageCache();
  readonly flushed = new FlushedObjects();
  readonly room: PendingRoom = { bytes: MAX_PENDING_BYTES };
}

export interface Found {
  oid: string;
  type: ObjectType;
}

export function parseFound(line: string): Found | undefined {
  const [, oid, type] = /^([0-9a-f]+) (commit|tag|tree|blob)$/.exec(line) ?? [];
  return oid ? { oid, type: type as ObjectType } : undefined;
}

export function typesOf(found: (Found | undefined)[]): Map<string, ObjectType> {
  return new Map(found.flatMap((object) => (object ? [[object.oid, object.type]] : [])));
}

/**
 * A replica's objects. They are fully connected: whatever an object refers to is there too. That holds because they
 * arrive only as whole packs whose links have been checked, and because a drop removes all unreachable objects at once.
 * So no write has to walk the history. The packs are fully connected without the pending objects too.
 */
export class Objects {
  readonly packFolder: string;
  readonly reader: PackReader;
  readonly pending: PendingObjects;
  /** The lock that any task must hold in order to remove packs. */
  readonly merging = new Semaphore();
  /** The packs that a repack or a verification is reading. No merge touches them. */
  pinned: string[] = [];
  /** How often objects have been dropped. A check of links is no longer valid if a drop came after its start. */
  drops = 0;
  readonly #dropList: string;
  readonly #dropMark: string;
  readonly #lookUp: GitBatchProcess;
  readonly #peeled = new Map<string, string>();

  constructor(gitDir: string, { pages, flushed, room }: ObjectMemory) {
    this.packFolder = join(gitDir, 'objects/pack');
    this.reader = new PackReader(this.packFolder, () => this.packs(), pages, flushed);
    this.pending = new PendingObjects({ gitDir, packs: this.reader, room, addPack: (...pack) => this.#add(...pack) });
    this.#dropList = join(gitDir, 'comitia-dropping');
    this.#dropMark = join(gitDir, 'comitia-dropped');
    this.#lookUp = new GitBatchProcess({ args: LOOK_UP, gitDir }, IDLE_MS);
  }

  /**
   * Has Git look up each revision, and gives undefined for a revision that names no object, or a pending object. No
   * revision may hold a line break.
   */
  async find(revisions: string[]): Promise<(Found | undefined)[]> {
    const found: (Found | undefined)[] = [];
    for (let start = 0; start < revisions.length; start += LOOK_UPS_AT_ONCE) {
      const some = revisions.slice(start, start + LOOK_UPS_AT_ONCE);
      found.push(...(await this.#lookUp.request(asLines(some), some.length)).map(parseFound));
    }
    return found;
  }

  /** Returns the type of each object, pending or not. An object that does not exist has no entry. */
  async types(oids: ReadonlySet<string>): Promise<Map<string, ObjectType>> {
    const slices = new Slices();
    const found = new Map<string, ObjectType>();
    const unknown: string[] = [];
    for (const oid of oids) {
      const type = oids.size <= FEW_LOOK_UPS ? await this.pending.typeOf(oid) : this.pending.pendingType(oid);
      if (type) found.set(oid, type);
      else unknown.push(oid);
      if (slices.due) await slices.pause();
    }
    await slices.forEach(await this.find(unknown), (object) => object && found.set(object.oid, object.type));
    return found;
  }

  /**
   * Adds to each annotated tag the object that it points at. `total`, the repository's number of refs, bounds the
   * cache.
   */
  async peel(refs: [RefName, string][], total: number): Promise<ListedRef[]> {
    if (this.#peeled.size > 2 * total) this.#peeled.clear();
    const tags = refs.filter(([ref]) => ref !== 'HEAD' && !ref.startsWith(BRANCH_PREFIX));
    const peeled = new Map(tags.map(([, oid]) => [oid, this.#peeled.get(oid)]));
    const unknown = [...peeled.keys()].filter((oid) => !peeled.get(oid));
    const nearest = new Map(unknown.map((oid) => [oid, this.pending.peel(oid)]));
    const packed = [...nearest.values()].filter((oid) => !this.pending.pendingType(oid));
    const found = await this.find(packed.map((oid) => `${oid}^{}`));
    const targets = new Map(packed.map((oid, index) => [oid, found[index]?.oid]));
    for (const [oid, near] of nearest) {
      const target = targets.has(near) ? targets.get(near) : near;
      if (!target) throw new Error(`the object ${oid} is gone`);
      peeled.set(oid, target);
      this.#peeled.set(oid, target);
    }
    return refs.map(([ref, oid]) => ((peeled.get(oid) ?? oid) === oid ? [ref, oid] : [ref, oid, peeled.get(oid)]));
  }

  /** Lists the packs in a folder, by their names without a file extension. */
  packs(folder = this.packFolder): Promise<string[]> {
    return packsWith(folder, 'idx');
  }

  bitmapped(): Promise<string[]> {
    return packsWith(this.packFolder, 'bitmap');
  }

  /** The packs that other replicas on this node may have links to. No merge rewrites them. */
  async shared(): Promise<SharedPack[]> {
    const packs = await this.packs();
    const marked = (await packsWith(this.packFolder, 'keep')).filter((name) => packs.includes(name));
    return (await Promise.all(marked.map((name) => readSharedPack(this.packFolder, name)))).flatMap(
      (pack) => pack ?? [],
    );
  }

  /** Moves in the packs of `folder`, which Git has synced. With `link`, the folder keeps them too. */
  async admit(folder: string, how: 'move' | 'link' = 'move'): Promise<string[]> {
    const place = how === 'move' ? rename : linkOnce;
    const packs = await this.packs(folder);
    const shared = await packsWith(folder, 'keep');
    // Git uses only one bitmap.
    const bitmapped =
      shared.length > 0 && (await this.bitmapped()).length === 0 ? await packsWith(folder, 'bitmap') : [];
    // Git sees a pack once its index is there, so the index goes last.
    for (const [suffix, names] of Object.entries({
      keep: shared,
      bitmap: bitmapped.slice(0, 1),
      pack: packs,
      idx: packs,
    })) {
      for (const pack of names)
        await place(join(folder, `${pack}.${suffix}`), join(this.packFolder, `${pack}.${suffix}`));
    }
    this.reader.notePacksChanged();
    await sync(this.packFolder);
    return packs;
  }

  /** Writes and syncs a pack and its index under temporary names, and then moves them in as `admit` does. */
  async #add(name: string, pack: Buffer, index: Buffer): Promise<void> {
    const files = Object.entries({ pack, idx: index });
    const unfinished = (suffix: string): string => join(this.packFolder, `${UNFINISHED}.${suffix}`);
    for (const [suffix, bytes] of files) await writeSynced(unfinished(suffix), bytes);
    for (const [suffix] of files) await rename(unfinished(suffix), join(this.packFolder, `${name}.${suffix}`));
    this.reader.notePacksChanged();
    await sync(this.packFolder);
  }

  /** Removes packs whose objects are all in other packs too. To remove objects, use `drop`. */
  async remove(packs: Iterable<string>): Promise<void> {
    for (const pack of packs) {
      for (const suffix of ['idx', 'bitmap', 'pack', 'keep'])
        await rm(join(this.packFolder, `${pack}.${suffix}`), { force: true });
    }
    // A running Git keeps the packs that it knew open, and still finds their objects.
    await this.close();
  }

  /**
   * Removes all of these packs, even across a crash. If only some went, objects could remain whose links are broken.
   */
  async drop(packs: string[]): Promise<void> {
    await replaceFile(this.#dropList, asLines(packs));
    await this.finishDropping();
  }

  async finishDropping(): Promise<void> {
    const list = await readFile(this.#dropList, 'latin1').catch(ifAbsent);
    if (list === undefined) return;
    await this.remove(list.match(/pack-[0-9a-f]+/g) ?? []);
    this.drops++;
    await sync(this.packFolder);
    await rm(this.#dropList);
    await sync(dirname(this.#dropList));
  }

  /**
   * The generation at which unreachable objects were last dropped on request, or 0. This copy holds nothing that was
   * unreachable then, unless a later write has brought it back.
   */
  async dropMark(): Promise<number> {
    return Number(await readFile(this.#dropMark, 'latin1').catch(ifAbsent)) || 0;
  }

  /** The caller must hold the replica's lock. */
  async setDropMark(generation: number): Promise<void> {
    if (generation !== (await this.dropMark())) await replaceFile(this.#dropMark, `${generation}\n`);
  }

  rest(): Promise<void> {
    return this.#lookUp.close();
  }

  close(): Promise<void> {
    this.reader.clear();
    return this.rest();
  }
}

async function packsWith(folder: string, suffix: string): Promise<string[]> {
  const files = (await readdir(folder)).map((file) => file.split('.'));
  return files.flatMap(([name = '', end]) => (end === suffix && name.startsWith('pack-') ? name : []));
}
