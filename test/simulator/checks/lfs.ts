import type { LfsLogChange } from '../../../dist/api/lfs-objects.js';
import type { Decision } from '../../../dist/store/store.js';
import type { World } from '../world.js';
import type { DecidedRound } from './ledger.js';

/** A naive model of a repository's LFS table. */
export interface LfsModel {
  objects: Set<string>;
  /** The locked paths. */
  locks: Set<string>;
}

const EMPTY: LfsModel = { objects: new Set(), locks: new Set() };

/** Checks the rounds that change LFS objects and locks, and what clients are told of them. */
export class LfsChecks {
  /** The LFS object that a commit points to. */
  readonly pointers = new Map<string, string>();
  /** By the name of its actor: when a prune began, and whether it has a grace period. */
  readonly prunes = new Map<string, { began: number; graceMs: number }>();
  /** For each repository and object, when each request began after which a client was told that the object is there. */
  readonly #uses: { repo: string; oid: string; began: number }[] = [];
  readonly #models = new Map<DecidedRound | undefined, LfsModel>();
  readonly #drops: { repo: string; oid: string; generation: number }[] = [];

  constructor(readonly world: World) {}

  modelAt(round: DecidedRound | undefined): LfsModel {
    return this.#models.get(round) ?? EMPTY;
  }

  /** A replica that is copied just before a drop may find the object's file gone from its peers. */
  isDroppedAfter(repo: string, oid: string, generation: number): boolean {
    return this.#drops.some((drop) => drop.repo === repo && drop.oid === oid && drop.generation > generation);
  }

  decided(round: DecidedRound, { entries, next }: Decision): void {
    const before = this.world.forks.lfsAt(round) ?? this.modelAt(round.parent);
    const model = entries.some(({ lfs }) => lfs) ? structuredClone(before) : before;
    for (const { lfs, actor } of entries) if (lfs) this.#replay(round, model, lfs, actor.name);
    this.#models.set(round, model);
    if (model.objects.size !== (next.lfs?.objects ?? 0) || model.locks.size !== (next.lfs?.locks ?? 0))
      this.world.violate('atomic', `round ${round.id} has other LFS objects or locks than its writes lead to`);
  }

  /** A client has been told that it may point to the object. */
  noteUse(repo: string, oid: string, began: number): void {
    this.#uses.push({ repo, oid, began });
  }

  /** Throws unless the answer fits a round from `since`, which was the newest when the request began, until now. */
  checkAnswer(what: string, since: DecidedRound | undefined, fits: (model: LfsModel) => boolean): void {
    const { ledger } = this.world;
    if (!since || ledger.rewinds.length > 0) return;
    for (let round = ledger.newest(since.repo); round && round !== since.parent; round = round.parent) {
      if (fits(this.modelAt(round))) return;
    }
    this.world.violate('linearizable', `${what}, which fits no moment while it ran`);
  }

  /** Says how a replica's files differ from the repository's objects, if they do. */
  flawOf(repo: string): string | undefined {
    const { nodes, ledger } = this.world;
    const newest = ledger.newest(repo);
    const wanted = [...this.modelAt(newest).objects].map((oid) => [oid, 'sound']).sort();
    for (const { name, disk } of nodes.filter(({ name, isGone }) => !isGone && newest?.replicas.includes(name))) {
      const files = [...(disk.folders.get(repo)?.lfs.files ?? [])].sort();
      if (files.join() !== wanted.join()) return `${name} has the LFS files [${files}] of ${repo}, not [${wanted}]`;
    }
    return undefined;
  }

  #replay(round: DecidedRound, { objects, locks }: LfsModel, change: LfsLogChange, actor: string): void {
    const { world } = this;
    const { added = [], dropped = [], locked, unlocked } = change;
    for (const { oid } of added) objects.add(oid);
    for (const { oid } of dropped) {
      this.#checkDrop(round, oid, actor);
      objects.delete(oid);
    }
    if (locked && locks.has(locked)) world.violate('linearizable', `${actor} has locked ${locked}, which is locked`);
    if (locked) locks.add(locked);
    if (unlocked && !locks.delete(unlocked)) world.violate('linearizable', `${actor} has unlocked a free path`);
  }

  #checkDrop(round: DecidedRound, oid: string, actor: string): void {
    const { world } = this;
    const { repo, generation } = round;
    this.#drops.push({ repo, oid, generation });
    world.count('LFS object dropped');
    const reached = [...world.objects.reachableFrom(round.refs.values())];
    if (reached.some((commit) => this.pointers.get(commit) === oid))
      world.violate('durable', `${actor} drops the LFS object ${oid}, which a ref's commit points to`);
    const { began = 0, graceMs = 0 } = this.prunes.get(actor) ?? {};
    if (graceMs === 0 || world.plan.clockSkewMs > 0 || world.ledger.rewinds.length > 0) return;
    if (
      this.#uses.some(
        (use) => use.repo === repo && use.oid === oid && use.began > Math.max(began, world.scheduler.now - graceMs + 1),
      )
    )
      world.violate('durable', `${actor} drops the LFS object ${oid}, which a client has been told is there`);
  }
}
