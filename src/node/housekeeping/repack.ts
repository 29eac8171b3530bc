import { join } from 'node:path';
import { ComitiaError } from '../../common/errors.js';
import { invariant } from '../../common/invariant.js';
import { Slices } from '../../common/slices.js';
import type { ScratchSpace } from '../storage/interfaces.js';
import { typesOf } from '../storage/objects.js';
import type { Replica } from '../transaction/replica.js';
import { type Snapshot, snapshotOf } from '../transaction/snapshot.js';

export interface Pruning {
  /** Lists the objects to keep although no ref reaches them. It is called only after the refs have been read. */
  kept(): AsyncIterable<string[]>;
  /** `kept` leaves out the objects that the log names at this generation or earlier. */
  dropMark: number;
}

/**
 * Packs everything that the refs reach into one pack, with a bitmap and a commit graph, while writes go on. Unreachable
 * objects get a separate pack: all of them, or only the objects that `pruning` keeps. Returns true if no unreachable
 * object was left to pack. A fork keeps its shared packs where it can, and gets new packs only for its own objects.
 */
export async function repack(
  scratch: ScratchSpace,
  replica: Replica,
  pruning: Pruning | undefined,
  signal: AbortSignal,
): Promise<boolean> {
  const { objects } = replica;
  const later = new Set<string>();
  const begin = async (): Promise<Snapshot> => {
    await replica.flush();
    objects.pinned = await objects.packs();
    replica.valuesDuringRepack = later;
    return snapshotOf(replica);
  };
  try {
    const snapshot = await objects.merging.run(() => replica.locked(begin), signal);
    return await scratch.withRepository(snapshot, async (gitDir) => {
      const work = new Repacking(replica, gitDir, later, signal);
      const tips = await new Slices().distinct(snapshot.refs.values());
      const kept = pruning && (await work.findKept(pruning));
      const isBare = await work.keepShared(tips, kept);
      const base = await work.packReachable(tips);
      const rest = await (kept ? work.cover(kept) : work.packRest(base));
      await objects.merging.run(() => (pruning ? work.replaceAll(pruning) : work.replacePinned()), signal);
      return isBare && rest.length === 0;
    });
  } finally {
    objects.pinned = [];
    replica.valuesDuringRepack = undefined;
  }
}

/** Builds new packs in a scratch repository, and then puts them in the place of the replica's old packs. */
class Repacking {
  readonly #folder: string;
  /** The packs that stay already hold every object that is reachable from these object IDs. */
  readonly #covered = new Set<string>();
  /** The shared packs that stay. */
  readonly #shared: string[] = [];

  constructor(
    readonly replica: Replica,
    readonly gitDir: string,
    readonly later: Set<string>,
    readonly signal: AbortSignal,
  ) {
    this.#folder = join(gitDir, 'objects/pack');
  }

  async findKept({ kept }: Pruning): Promise<Set<string>> {
    const present = new Set<string>();
    for await (const oids of kept()) {
      for (const oid of typesOf(await this.replica.objects.find(oids)).keys()) present.add(oid);
    }
    return present;
  }

  /**
   * Chooses the shared packs that stay: those that hold nothing that is to be dropped, for as long as they are larger
   * than the fork's own objects. Returns whether the refs reach all that they hold.
   */
  async keepShared(tips: Iterable<string>, kept: Set<string> | undefined): Promise<boolean> {
    const { objects, packer } = this.replica;
    const shared = (await objects.shared()).filter(({ name }) => objects.pinned.includes(name));
    const names = shared.map(({ name }) => name);
    if (shared.length === 0 || (await packer.packBytes(objects.pinned)) > 2 * (await packer.packBytes(names)))
      return true;
    let isBare = true;
    for (const pack of shared) {
      const isReached = await packer.reaches(tips, pack.tips, this.signal);
      if (!isReached && kept && !(await packer.reaches([...tips, ...kept], pack.tips, this.signal))) continue;
      isBare &&= isReached;
      this.#shared.push(pack.name);
      await new Slices().forEach(pack.tips, (oid) => this.#covered.add(oid));
    }
    return isBare;
  }

  /** A bitmap or a commit graph would describe the shared objects again in every fork, so a fork gets neither. */
  async packReachable(tips: Iterable<string>): Promise<string[]> {
    if (this.#shared.length > 0) return [...this.#shared, ...(await this.cover(tips))];
    const packs = await this.replica.packer.packReachable(this.gitDir, this.signal);
    await new Slices().forEach(tips, (oid) => this.#covered.add(oid));
    return packs;
  }

  packRest(base: string[]): Promise<string[]> {
    const old = this.replica.objects.pinned.filter((name) => !base.includes(name));
    return this.replica.packer.packDifference(this.gitDir, old, base, this.signal);
  }

  /** Replaces the packs that existed at the start. No object is dropped, so a round may be under way. */
  replacePinned(): Promise<void> {
    const { replica } = this;
    return replica.locked(async () => {
      const fresh = await this.#moveIn();
      await replica.objects.remove(replica.objects.pinned.filter((name) => !fresh.includes(name)));
    });
  }

  /**
   * Replaces every pack, which drops objects. That happens only between two rounds, and only after the objects that
   * were written during the repack have been packed too.
   */
  async replaceAll({ dropMark }: Pruning): Promise<void> {
    const { replica, later, signal } = this;
    const written = await replica.locked(() => replica.flush().then(() => [...later]));
    await this.cover(written);
    await replica.betweenRounds(async () => {
      await this.cover(later);
      invariant(!replica.round, 'objects are dropped only between two rounds');
      // The journal's packs could bring dropped objects back, and could build on them.
      invariant(!replica.uncheckpointed, 'objects are dropped only while the journal has no pack of the replica');
      const fresh = await this.#moveIn();
      // `packed-refs` may hold an old value that a loose ref hides. Replaying the journal removes the loose ref, and
      // Git would then need the old value's object. So the refs are rewritten before any object is dropped.
      await replica.files.rewrite(replica.refs.values);
      await replica.objects.drop((await replica.objects.packs()).filter((name) => !fresh.includes(name)));
      if (dropMark <= (await replica.objects.dropMark())) return;
      await replica.journal.scrub();
      await replica.objects.setDropMark(dropMark);
    }, signal);
  }

  /** Packs what the objects reach, unless a pack that stays has it. */
  async cover(oids: Iterable<string>): Promise<string[]> {
    const slices = new Slices();
    const tips: string[] = [];
    await slices.forEach([...oids], (oid) => this.#covered.has(oid) || tips.push(oid));
    if (tips.length === 0) return [];
    const revisions = tips.concat(await slices.map(this.#covered, (oid) => `^${oid}`));
    const packs = await this.replica.packer.packRevisions(this.gitDir, revisions, this.signal);
    await new Slices().forEach(tips, (oid) => this.#covered.add(oid));
    return packs;
  }

  /** Returns the packs that stay. */
  async #moveIn(): Promise<string[]> {
    const { objects, valuesDuringRepack, packer } = this.replica;
    if (valuesDuringRepack !== this.later) throw replaced();
    const fresh = await objects.admit(this.#folder);
    await packer.replaceIndexes(this.gitDir, fresh, this.#shared);
    return [...fresh, ...this.#shared];
  }
}

function replaced(): ComitiaError {
  return new ComitiaError('unavailable', 'its replica was repaired or loaded again meanwhile');
}
