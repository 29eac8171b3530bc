import { Semaphore } from '../../../dist/common/async.js';
import type { ListedRef } from '../../../dist/git/advertisement.js';
import type { ObjectType } from '../../../dist/git/object-id.js';
import type { ReplicaObjects } from '../../../dist/node/storage/interfaces.js';
import type { Found } from '../../../dist/node/storage/objects.js';
import type { SharedPack } from '../../../dist/node/storage/shared-pack.js';
import type { Disk, FolderData } from './disk.js';
import type { Pack } from './object-graph.js';
import { SimulatedPending } from './pending.js';
import { SHARED } from './pool.js';
import type { SimulatedScratch } from './scratch.js';

/** Stands in for `Objects`. It syncs where the real class does, and can be cut short between the same steps. */
export class SimulatedObjects implements ReplicaObjects {
  readonly packFolder: string;
  readonly pending: SimulatedPending;
  readonly merging = new Semaphore();
  pinned: string[] = [];
  drops = 0;

  constructor(
    readonly scratch: SimulatedScratch,
    readonly disk: Disk,
    readonly repo: string,
  ) {
    this.packFolder = repo;
    this.pending = new SimulatedPending(disk, this);
  }

  get #folder(): FolderData {
    return this.disk.folder(this.repo);
  }

  async find(oids: string[]): Promise<(Found | undefined)[]> {
    if (oids.length > 0) await this.disk.wait();
    return oids.map((oid) => (this.disk.has(this.repo, oid) ? { oid, type: 'commit' } : undefined));
  }

  async types(oids: ReadonlySet<string>): Promise<Map<string, ObjectType>> {
    if (oids.size > 0) await this.disk.wait();
    return new Map([...oids].flatMap((oid) => (this.pending.has(oid) ? [[oid, 'commit']] : [])));
  }

  async peel(refs: [string, string][]): Promise<ListedRef[]> {
    return refs;
  }

  async packs(folder = this.packFolder): Promise<string[]> {
    return [...(folder === this.packFolder ? this.#folder : this.scratch.at(folder)).packs.keys()];
  }

  async bitmapped(): Promise<string[]> {
    const { bitmap, packs } = this.#folder;
    return bitmap && packs.has(bitmap) ? [bitmap] : [];
  }

  async shared(): Promise<SharedPack[]> {
    return [...this.#folder.packs.values()].flatMap((pack) => SHARED.get(pack) ?? []);
  }

  async admit(folder: string, how: 'move' | 'link' = 'move'): Promise<string[]> {
    const { packs } = this.scratch.at(folder);
    const names = [...packs.keys()];
    await this.disk.beforeWrite();
    for (const [name, pack] of packs) this.#folder.packs.set(name, pack);
    if (how === 'move') packs.clear();
    await this.#syncPacks();
    return names;
  }

  async add(pack: Pack): Promise<void> {
    await this.disk.beforeWrite();
    this.#folder.packs.set(`pack-${++this.disk.packsMade}`, pack);
    await this.#syncPacks();
  }

  async remove(packs: Iterable<string>): Promise<void> {
    await this.disk.beforeWrite();
    for (const name of packs) this.#folder.packs.delete(name);
  }

  async drop(packs: string[]): Promise<void> {
    await this.disk.beforeWrite();
    this.#folder.dropping = packs;
    await this.#finishDropping();
  }

  /** What `Folder.clearLocks` does for the objects. */
  async recover(): Promise<void> {
    if (this.#folder.dropping) this.disk.world.count('interrupted drop finished');
    await this.#finishDropping();
    this.#folder.syncedPacks = new Map(this.#folder.packs);
  }

  async dropMark(): Promise<number> {
    return this.disk.folders.get(this.repo)?.dropMark ?? 0;
  }

  async setDropMark(generation: number): Promise<void> {
    if (generation === this.#folder.dropMark) return;
    await this.disk.beforeWrite();
    this.#folder.dropMark = generation;
  }

  async #finishDropping(): Promise<void> {
    const { dropping } = this.#folder;
    if (!dropping) return;
    await this.remove(dropping);
    this.drops++;
    await this.#syncPacks();
    this.#folder.dropping = undefined;
  }

  async #syncPacks(): Promise<void> {
    await this.disk.beforeWrite();
    this.#folder.syncedPacks = new Map(this.#folder.packs);
  }
}
