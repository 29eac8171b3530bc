import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { Semaphore, untilAborted } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import type { ObjectKind } from '../../protocol/judge.js';
import type { StagedLfsObject } from '../lfs/files.js';
import type { Replica } from '../transaction/replica.js';

/** A write's new objects, kept out of the replica until a quorum has accepted the write. */
export class Quarantine {
  /** The kind of each object that the write points a ref at. A missing object has no entry. */
  readonly kinds = new Map<string, ObjectKind>();
  /**
   * A `closed` pack had all its links checked, and can be moved in as it is. Of `mixed` objects, only those that the
   * accepted refs reach are known to be complete.
   */
  content: 'nothing' | 'closed' | 'mixed' = 'nothing';
  /**
   * A round that has moved the objects in may be aborted, and the objects may be dropped before the write's next round.
   * So a quarantine normally keeps its pack and gives the replica hard links. If this is set, it moves the pack
   * instead.
   */
  isForOneRound = false;
  /** The LFS files that a fork begins with. */
  lfsFiles: StagedLfsObject[] = [];
  /**
   * Keeps the folder from being removed while objects move in. A half-removed folder would silently yield fewer
   * objects.
   */
  readonly inUse = new Semaphore();
  /** The copy of the repository against which the links were checked. The check says nothing about another copy. */
  readonly #folderId: string | undefined;
  #drops: number;

  constructor(
    readonly gitDir: string,
    readonly replica: Replica,
    readonly borrows: boolean,
  ) {
    this.#folderId = replica.folderId;
    this.#drops = replica.objects.drops;
  }

  get isValid(): boolean {
    return !this.borrows || this.#folderId === this.replica.folderId;
  }

  /** Whether the replica has dropped objects since the links were checked. */
  get isOutdated(): boolean {
    return this.borrows && this.#drops !== this.replica.objects.drops;
  }

  /**
   * Checks the links again if the replica has dropped objects. If anything that the new values reach is gone, all of
   * the values count as missing. The caller must hold the replica's lock.
   */
  async recheck(): Promise<void> {
    if (!this.isOutdated) return;
    const revisions = [...this.kinds.keys(), ...(await this.exclusions())];
    if (!(await this.replica.packer.isConnected(this.gitDir, revisions))) this.kinds.clear();
    if (this.content === 'closed') this.content = 'mixed';
    this.#drops = this.replica.objects.drops;
  }

  /** The revisions that stop a walk at the objects that the refs in the replica's files already reach. */
  async exclusions(): Promise<string[]> {
    const { replica } = this;
    const slices = new Slices();
    const tips = replica.condition === 'intact' ? replica.written.refs.values.values() : [];
    return slices.map(await slices.distinct(tips), (oid) => `^${oid}`);
  }

  get packFolder(): string {
    return join(this.gitDir, 'objects/pack');
  }

  async lookUp(tips: string[], signal: AbortSignal): Promise<void> {
    if (tips.length === 0) return;
    const types = await this.replica.packer.typesIn(this.gitDir, tips, signal);
    await new Slices().forEach(types, ([oid, type]) => this.kinds.set(oid, type));
  }

  /** The IDs of the quarantine's loose objects. */
  async looseObjects(): Promise<string[]> {
    const files = await readdir(join(this.gitDir, 'objects'), { recursive: true });
    return files.filter((file) => /^[0-9a-f]{2}\/[0-9a-f]+$/.test(file)).map((file) => file.replace('/', ''));
  }

  async looseBytes(): Promise<number> {
    let bytes = 0;
    for (const oid of await this.looseObjects())
      bytes += (await stat(join(this.gitDir, 'objects', oid.slice(0, 2), oid.slice(2)))).size;
    return bytes;
  }

  /** Moves the objects of the accepted values into the replica, and syncs them. Objects of refused refs stay behind. */
  moveIn(accepted: ReadonlySet<string>, noneRefused: boolean): Promise<void> {
    return this.inUse.run(() => this.#moveIn(accepted, noneRefused));
  }

  async #moveIn(values: ReadonlySet<string>, noneRefused: boolean): Promise<void> {
    // A value that is not in this quarantine is already in the replica, or comes with an earlier write of the round.
    const accepted: string[] = [];
    await new Slices().forEach(values, (oid) => this.kinds.has(oid) && accepted.push(oid));
    if (this.content === 'nothing' || accepted.length === 0) return;
    if (this.lfsFiles.length > 0) await this.replica.folder.lfs.admit(this.lfsFiles);
    if (this.content === 'closed' && noneRefused && accepted.length === this.kinds.size) {
      await this.replica.objects.admit(this.packFolder, this.isForOneRound ? 'move' : 'link');
      return;
    }
    const folder = await this.replica.packer.packOwn(this.gitDir, [...accepted, ...(await this.exclusions())]);
    await this.replica.objects.admit(folder);
  }
}

/** The quarantines that a vote may name. */
export class Quarantines {
  readonly #offered = new Map<string, Quarantine>();

  /**
   * Registers the quarantine under `id`, calls `announce`, and keeps it registered until the caller's signal aborts.
   */
  async offer(id: string, quarantine: Quarantine, signal: AbortSignal, announce: () => Promise<void>): Promise<void> {
    this.#offered.set(id, quarantine);
    try {
      await announce();
      await untilAborted(signal);
    } finally {
      if (this.#offered.get(id) === quarantine) this.#offered.delete(id);
      await quarantine.inUse.run(async () => {});
    }
  }

  /** Throws if the quarantine is gone. That is this node's failure, and never a reason to vote against a write. */
  get(id: string, replica: Replica): Quarantine {
    const quarantine = this.#offered.get(id);
    if (quarantine?.replica === replica && quarantine.isValid) return quarantine;
    throw new ComitiaError('unavailable', 'it no longer has the objects of the write');
  }
}
