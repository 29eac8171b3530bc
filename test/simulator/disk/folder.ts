import type { ReplicaFolder, ReplicaObjects, ReplicaRefFiles } from '../../../dist/node/storage/interfaces.js';
import { applyChanges, type RefChange, type RefTable } from '../../../dist/protocol/ref-table.js';
import type { ReplicaMetadata } from '../../../dist/protocol/subtransaction.js';
import type { Disk, FolderData, Refs } from './disk.js';

/** Stands in for `Folder`, `RefFiles` and `Objects`. It syncs where they do, and may be cut short where they can. */
export class SimulatedFolder implements ReplicaFolder, ReplicaRefFiles {
  readonly path: string;
  readonly objects = {} as ReplicaObjects;
  readonly files = this;
  #prepared = false;
  readonly #unsynced = new Set<string>();

  constructor(
    readonly disk: Disk,
    readonly repo: string,
  ) {
    this.path = repo;
  }

  get #folder(): FolderData {
    const folder = this.disk.folders.get(this.repo);
    if (!folder) throw new Error('ENOENT: no such file or directory');
    return folder;
  }

  folderId(): string | undefined {
    return this.disk.folders.get(this.repo)?.folderId;
  }

  has(oid: string): boolean {
    return this.disk.folders.get(this.repo)?.objects.has(oid) ?? false;
  }

  async admit(oids: string[]): Promise<void> {
    await this.disk.beforeWrite();
    for (const oid of oids) this.#folder.objects.add(oid);
  }

  async init({ head }: ReplicaMetadata): Promise<void> {
    const { disk, repo } = this;
    await disk.beforeWrite();
    const empty = {
      refs: new Map(),
      synced: new Map(),
      dirty: new Set<string>(),
      objects: new Set<string>(),
      locked: false,
    };
    disk.folders.set(repo, { ...empty, ...disk.folders.get(repo), head, folderId: disk.world.random.hex(8) });
  }

  async clearLocks(): Promise<void> {
    this.#folder.locked = false;
  }

  async read(): Promise<{ refs: Refs; head: string } | undefined> {
    await this.disk.wait();
    const folder = this.disk.folders.get(this.repo);
    if (!folder) return undefined;
    const { refs, head, objects } = folder;
    return [...refs.values()].every((oid) => objects.has(oid)) ? { refs: new Map(refs), head } : undefined;
  }

  async isMarkedCorrupt(): Promise<boolean> {
    return false;
  }

  async markCorrupt(): Promise<void> {}

  async clearCorrupt(): Promise<void> {}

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
      if (oid !== null && !folder.objects.has(oid)) throw new Error(`nonexistent object ${oid}`);
    }
    folder.locked = this.#prepared = true;
  }

  async commit(refs: RefTable, changes: RefChange[]): Promise<void> {
    if (!this.#prepared)
      return changes.length > 0 ? this.rewrite(applyChanges(new Map(refs.values), changes)) : undefined;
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
