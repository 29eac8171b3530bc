import type { ReplicaFolder, ReplicaRefFiles } from '../../../dist/node/storage/interfaces.js';
import { applyChanges, type RefChange, type RefTable } from '../../../dist/protocol/ref-table.js';
import type { ReplicaMetadata } from '../../../dist/protocol/subtransaction.js';
import type { Disk, FolderData, Refs } from './disk.js';
import { holds } from './object-graph.js';
import { SimulatedObjects } from './objects.js';
import { SimulatedPacker } from './packer.js';
import type { SimulatedScratch } from './scratch.js';

/** Stands in for `Folder` and `RefFiles`. It syncs where they do, and can be cut short between the same steps. */
export class SimulatedFolder implements ReplicaFolder, ReplicaRefFiles {
  readonly path: string;
  readonly objects: SimulatedObjects;
  readonly packer: SimulatedPacker;
  readonly files = this;
  #prepared = false;
  readonly #unsynced = new Set<string>();

  constructor(
    scratch: SimulatedScratch,
    readonly disk: Disk,
    readonly repo: string,
  ) {
    this.path = repo;
    this.objects = new SimulatedObjects(scratch, disk, repo);
    this.packer = new SimulatedPacker(scratch, disk, repo);
  }

  get #folder(): FolderData {
    return this.disk.folder(this.repo);
  }

  folderId(): string | undefined {
    return this.disk.folders.get(this.repo)?.folderId;
  }

  async init({ head }: ReplicaMetadata): Promise<void> {
    const { disk, repo } = this;
    await disk.beforeWrite();
    const empty = {
      refs: new Map(),
      synced: new Map(),
      dirty: new Set<string>(),
      packs: new Map(),
      syncedPacks: new Map(),
      dropMark: 0,
      locked: false,
    };
    disk.folders.set(repo, { ...empty, ...disk.folders.get(repo), head, folderId: disk.world.random.hex(8) });
  }

  async clearLocks(): Promise<void> {
    this.#folder.locked = false;
    await this.objects.recover();
  }

  async read(): Promise<{ refs: Refs; head: string } | undefined> {
    await this.disk.wait();
    const folder = this.disk.folders.get(this.repo);
    if (!folder) return undefined;
    const { refs, head, packs } = folder;
    this.disk.world.recoveries.noteReading(this.disk, this.repo, refs);
    return [...refs.values()].every((oid) => holds(packs, oid)) ? { refs: new Map(refs), head } : undefined;
  }

  async isMarkedCorrupt(): Promise<boolean> {
    return this.disk.folders.get(this.repo)?.isMarkedCorrupt ?? false;
  }

  async markCorrupt(): Promise<void> {
    await this.disk.beforeWrite();
    this.#folder.isMarkedCorrupt = true;
  }

  async clearCorrupt(): Promise<void> {
    this.#folder.isMarkedCorrupt = false;
  }

  async setAside(): Promise<string> {
    await this.remove();
    return 'set-aside';
  }

  async remove(): Promise<void> {
    await this.close();
    await this.disk.beforeWrite();
    this.disk.folders.delete(this.repo);
  }

  async close(): Promise<void> {
    if (this.#prepared && this.folderId()) this.#folder.locked = false;
    this.#prepared = false;
  }

  async prepare(refs: RefTable, changes: RefChange[]): Promise<void> {
    if (changes.length === 0) return;
    await this.disk.beforeWrite();
    const folder = this.#folder;
    if (folder.locked) throw new Error('cannot lock ref: File exists');
    for (const [ref, oid] of changes) {
      if (folder.refs.get(ref) !== refs.values.get(ref)) throw new Error(`cannot lock ref '${ref}'`);
      if (oid !== null) this.requireObject(oid);
    }
    folder.locked = this.#prepared = true;
  }

  requireObject(oid: string): void {
    if (!this.disk.has(this.repo, oid)) throw new Error(`nonexistent object ${oid}`);
  }

  async commit(refs: RefTable, changes: RefChange[]): Promise<void> {
    if (!this.#prepared) return changes.length > 0 ? this.rewrite(refs.values) : undefined;
    this.#prepared = false;
    for (const change of changes) {
      await this.disk.beforeWrite();
      applyChanges(this.#folder.refs, [change]);
      this.#folder.dirty.add(change[0]);
      this.#unsynced.add(change[0]);
    }
    this.#folder.locked = false;
  }

  async setHead(head: string): Promise<void> {
    await this.disk.beforeWrite();
    this.#folder.head = head;
  }

  async rewrite(refs: ReadonlyMap<string, string>): Promise<void> {
    await this.close();
    await this.disk.beforeWrite();
    Object.assign(this.#folder, { refs: new Map(refs), synced: new Map(refs), dirty: new Set() });
    this.#unsynced.clear();
  }

  async dropLooseFiles(refs: Iterable<string>): Promise<void> {
    await this.disk.beforeWrite();
    for (const ref of refs) {
      this.#folder.refs.delete(ref);
      this.#folder.dirty.add(ref);
    }
  }

  async sync(): Promise<void> {
    await this.disk.beforeWrite();
    const { refs, synced, dirty } = this.#folder;
    for (const ref of this.#unsynced) if (dirty.delete(ref)) applyChanges(synced, [[ref, refs.get(ref) ?? null]]);
    this.#unsynced.clear();
  }
}
