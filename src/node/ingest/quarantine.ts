import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { Semaphore, untilAborted } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { linkOnce } from '../../common/files.js';
import { asLines, isGitRefusal, runGit } from '../../git/run.js';
import type { ObjectKind } from '../../protocol/judge.js';
import { LOOK_UP, parseFound, typesOf } from '../storage/objects.js';
import { borrowing } from '../storage/scratch.js';
import type { Replica } from '../transaction/replica.js';

/** A write's new objects, kept out of the replica until a quorum has accepted the write. */
export class Quarantine {
  /** What the write's new ref values are. One that is missing has no entry. */
  readonly kinds = new Map<string, ObjectKind>();
  /**
   * A `closed` pack had all its links checked, and can be moved in as it is. Of `mixed` objects, only those that the
   * accepted refs reach are known to be complete.
   */
  content: 'nothing' | 'closed' | 'mixed' = 'nothing';
  /**
   * A round that has moved the objects in may be aborted, and they may be dropped before the write's next round. So the
   * quarantine keeps them, unless it serves only one round.
   */
  isForOneRound = false;
  /** Held while objects move in, since a folder that is being removed would pass for one with fewer objects. */
  readonly inUse = new Semaphore();
  /** The links were checked against this copy of the repository, and mean nothing for another. */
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

  /** Under the replica's lock. If anything that the new values reach has been dropped, they all count as missing. */
  async recheck(): Promise<void> {
    if (!this.isOutdated) return;
    const args = ['rev-list', '--objects', '--quiet', '--stdin'];
    await runGit(
      { args, gitDir: this.gitDir, walksTrees: true },
      asLines([...this.kinds.keys(), ...this.exclusions()]),
    ).catch((error) => {
      if (!isGitRefusal(error)) throw error;
      this.kinds.clear();
    });
    if (this.content === 'closed') this.content = 'mixed';
    this.#drops = this.replica.objects.drops;
  }

  /** Revisions that end a walk at whatever the replica's refs reach. */
  exclusions(): string[] {
    return Array.from(new Set(this.replica.refs.values.values()), (oid) => `^${oid}`);
  }

  get packFolder(): string {
    return join(this.gitDir, 'objects/pack');
  }

  async lookUp(tips: string[], signal: AbortSignal): Promise<void> {
    if (tips.length === 0) return;
    const lines = await runGit({ args: LOOK_UP, gitDir: this.gitDir, signal }, asLines(tips));
    for (const [oid, type] of typesOf(lines.map(parseFound))) this.kinds.set(oid, type);
  }

  /** The objects that are a file each. */
  async looseObjects(): Promise<string[]> {
    const files = await readdir(join(this.gitDir, 'objects'), { recursive: true });
    return files.filter((file) => /^[0-9a-f]{2}\/[0-9a-f]+$/.test(file)).map((file) => file.replace('/', ''));
  }

  /** Moves in, synced, the objects of the accepted values. Those that only refused refs reach stay behind. */
  moveIn(accepted: ReadonlySet<string>, noneRefused: boolean): Promise<void> {
    // Any other value is in the replica, or comes with an earlier write of the round.
    const own = new Set([...accepted].filter((oid) => this.kinds.has(oid)));
    return this.inUse.run(() => this.#moveIn(own, noneRefused));
  }

  async #moveIn(accepted: ReadonlySet<string>, noneRefused: boolean): Promise<void> {
    if (this.content === 'nothing' || accepted.size === 0) return;
    if (this.content === 'closed' && noneRefused && [...this.kinds.keys()].every((oid) => accepted.has(oid))) {
      await this.replica.objects.admit(this.packFolder, this.isForOneRound ? rename : linkOnce);
      return;
    }
    const folder = join(this.gitDir, 'accepted');
    await mkdir(folder, { recursive: true });
    const env = borrowing([this.replica.path]);
    const args = [
      'pack-objects',
      '--revs',
      '--local',
      '--non-empty',
      '--delta-base-offset',
      '-q',
      join(folder, 'pack'),
    ];
    await runGit({ args, gitDir: this.gitDir, env, walksTrees: true }, asLines([...accepted, ...this.exclusions()]));
    await this.replica.objects.admit(folder);
  }
}

/** The quarantines that a vote may name. */
export class Quarantines {
  readonly #offered = new Map<string, Quarantine>();

  /** Offers the quarantine, calls `announce`, and resolves when the caller has left. */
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

  /** A quarantine that is gone is this node's failure, never a reason to vote against a write. */
  get(id: string, replica: Replica): Quarantine {
    const quarantine = this.#offered.get(id);
    if (quarantine?.replica === replica && quarantine.isValid) return quarantine;
    throw new ComitiaError('unavailable', 'it no longer has the objects of the write');
  }
}
