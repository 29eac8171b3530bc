import { applyChanges, checksumOf } from '../../dist/protocol/ref-table.js';

const NO_PAGE = { epoch: 0, rows: [] };
/** What a power cut may leave in a file that was not synced. Git refuses to read it. */
const GARBAGE = 'garbage';

/** A node's disk, which outlives its processes. Reads see what was written, and a power cut keeps what was synced. */
export class Disk {
  /** For each repository: its fence, and its records by generation. No page is changed in place. */
  journal = { written: new Map(), synced: new Map() };
  /** For each repository: `refs` as written, `synced`, and the names that differ in `dirty`. */
  folders = new Map();
  /** While it is above zero, some writes fail. */
  failing = 0;

  constructor(world) {
    this.world = world;
  }

  wait() {
    return this.world.scheduler.sleep(this.world.delay(this.world.plan.diskMs));
  }

  /** Waits, and then may fail. The write that follows has not begun. */
  async beforeWrite() {
    await this.wait();
    if (this.failing === 0 || !this.world.random.chance(0.3)) return;
    this.world.count('disk write failed');
    throw new Error('EIO: i/o error');
  }

  cutPower() {
    const { random } = this.world;
    const { journal } = this;
    if ([...journal.written].some(([repo, page]) => page !== journal.synced.get(repo))) {
      this.world.count('power cut lost a journal write');
    }
    journal.written = new Map(journal.synced);
    for (const folder of this.folders.values()) {
      if (folder.dirty.size > 0) this.world.count('power cut hit unsynced refs');
      for (const ref of folder.dirty) {
        const left = random.pick([folder.synced.get(ref), folder.refs.get(ref), GARBAGE]);
        applyChanges(folder.refs, [[ref, left ?? null]]);
      }
      folder.synced = new Map(folder.refs);
      folder.dirty.clear();
    }
  }

  snapshot() {
    const { written, synced } = this.journal;
    return { journal: { written: new Map(written), synced: new Map(synced) }, folders: copyOf(this.folders) };
  }

  /** Restored folders are new to the file system, so they have new IDs. */
  restore({ journal, folders }) {
    if (journal) this.journal = { written: new Map(journal.written), synced: new Map(journal.synced) };
    this.folders = copyOf(folders);
    for (const folder of this.folders.values()) folder.folderId = this.world.random.hex(8);
  }

  /**
   * What the worst power cut would leave of a repository, worked out without the node's own recovery: the metadata of
   * the committed round and of the precommitted one, each only if all its refs and objects are there.
   */
  survivors(repo) {
    const { rows } = this.journal.synced.get(repo) ?? NO_PAGE;
    const folder = this.folders.get(repo);
    if (!folder) return {};
    const refs = new Map(folder.synced);
    for (const ref of folder.dirty) refs.set(ref, GARBAGE);
    const replay = (some) => {
      const metadata = some.at(-1)?.metadata;
      for (const { body } of some) applyChanges(refs, body?.changes ?? []);
      const isWhole = metadata && [...refs.values()].every((oid) => folder.objects.has(oid));
      return isWhole && checksumOf(refs, metadata.head) === metadata.checksum ? metadata : undefined;
    };
    const committed = replay(rows.filter((row) => row.committed));
    return { committed, pending: replay(rows.filter((row) => !row.committed)) };
  }
}

function copyOf(folders) {
  const copy = ({ refs, synced, dirty, objects, ...same }) => ({
    ...same,
    ...{ refs: new Map(refs), synced: new Map(synced), dirty: new Set(dirty), objects: new Set(objects) },
  });
  return new Map(Array.from(folders, ([repo, folder]) => [repo, copy(folder)]));
}

/** Stands in for `Folder`, `RefFiles` and `Objects`. It syncs where they do, and may be cut short where they can. */
export class SimulatedFolder {
  objects = {};
  files = this;
  #prepared = false;
  #unsynced = new Set();

  constructor(disk, repo) {
    this.disk = disk;
    this.repo = repo;
    this.path = repo;
  }

  get #folder() {
    const folder = this.disk.folders.get(this.repo);
    if (!folder) throw new Error('ENOENT: no such file or directory');
    return folder;
  }

  folderId() {
    return this.disk.folders.get(this.repo)?.folderId;
  }

  has(oid) {
    return this.disk.folders.get(this.repo)?.objects.has(oid) ?? false;
  }

  async admit(oids) {
    await this.disk.beforeWrite();
    for (const oid of oids) this.#folder.objects.add(oid);
  }

  async init({ head }) {
    const { disk, repo } = this;
    await disk.beforeWrite();
    const empty = { refs: new Map(), synced: new Map(), dirty: new Set(), objects: new Set(), locked: false };
    disk.folders.set(repo, { ...empty, ...disk.folders.get(repo), head, folderId: disk.world.random.hex(8) });
  }

  async clearLocks() {
    this.#folder.locked = false;
  }

  async read() {
    await this.disk.wait();
    const { refs, head, objects } = this.disk.folders.get(this.repo) ?? {};
    return refs && [...refs.values()].every((oid) => objects.has(oid)) ? { refs: new Map(refs), head } : undefined;
  }

  async isMarkedCorrupt() {
    return false;
  }

  async setAside() {
    await this.remove();
    return 'set-aside';
  }

  async remove() {
    await this.close();
    await this.disk.beforeWrite();
    this.disk.folders.delete(this.repo);
  }

  async close() {
    if (this.#prepared && this.folderId()) this.#folder.locked = false;
    this.#prepared = false;
  }

  async prepare(refs, changes) {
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

  async commit(refs, changes) {
    if (!this.#prepared) return changes.length > 0 && this.rewrite(applyChanges(new Map(refs.values), changes));
    this.#prepared = false;
    for (const change of changes) {
      await this.disk.beforeWrite();
      applyChanges(this.#folder.refs, [change]);
      this.#folder.dirty.add(change[0]);
      this.#unsynced.add(change[0]);
    }
    this.#folder.locked = false;
  }

  async setHead(head) {
    await this.disk.beforeWrite();
    this.#folder.head = head;
  }

  async rewrite(refs) {
    await this.close();
    await this.disk.beforeWrite();
    Object.assign(this.#folder, { refs: new Map(refs), synced: new Map(refs), dirty: new Set() });
    this.#unsynced.clear();
  }

  async dropLooseFiles(refs) {
    await this.disk.beforeWrite();
    for (const ref of refs) {
      this.#folder.refs.delete(ref);
      this.#folder.dirty.add(ref);
    }
  }

  async sync() {
    await this.disk.beforeWrite();
    const { refs, synced, dirty } = this.#folder;
    for (const ref of this.#unsynced) if (dirty.delete(ref)) applyChanges(synced, [[ref, refs.get(ref) ?? null]]);
    this.#unsynced.clear();
  }
}
