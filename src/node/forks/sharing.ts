/** Fills a quarantine with a fork's objects, from the node's pool where it can, and otherwise from another node. */

import { ignore, Semaphore } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { LfsPointer } from '../../git/lfs-pointer.js';
import type { ObjectFormat } from '../../git/object-id.js';
import type { Connection } from '../../rpc/client.js';
import type { Peer } from '../../rpc/contract.js';
import type { Source, StageFork } from '../../rpc/forks.js';
import { watched } from '../../rpc/watched.js';
import type { Quarantine } from '../ingest/quarantine.js';
import type { StagedLfsObject } from '../lfs/files.js';
import { type PeerFilesDeps, type Pulled, pullFiles } from '../lfs/peer-files.js';
import { askPeers } from '../repair/ask-peers.js';
import { PeerPack, requireRoom } from '../repair/room.js';
import { keyOf, type SharedPack } from '../storage/shared-pack.js';
import type { Slot } from '../storage/slot.js';
import type { PackPool, Pooled } from './pool.js';

/** A fork builds on an earlier pack of its source while the rest is at most this share of that pack. */
const OWN_SHARE = 0.25;
const BASES_PER_SOURCE = 4;
const MAX_SOURCES = 10_000;
const PEER_WAIT_MS = 5000;

export interface SharingDeps extends PeerFilesDeps {
  pool: PackPool;
}

/** One fork or one copy that is being put together. */
export interface Intake {
  quarantine: Quarantine;
  objectFormat: ObjectFormat;
  source: Source;
  slot: Slot;
  signal: AbortSignal;
}

export class Sharing {
  /** For each repository that was forked lately, the keys of the packs that were made of it, newest first. */
  readonly #bases = new Map<string, string[]>();
  readonly #locks = new Map<string, Semaphore>();

  constructor(readonly deps: SharingDeps) {}

  /** Forks that begin together take turns, so that one fetches the objects and the others find them. */
  async inTurn<T>(name: string, task: () => Promise<T>, signal: AbortSignal, slot?: Slot): Promise<T> {
    const lock = this.#locks.get(name) ?? new Semaphore();
    this.#locks.set(name, lock);
    const turn = lock.acquire(signal);
    try {
      await (slot ? slot.waitFor(turn) : turn);
      return await task();
    } finally {
      await turn.then(() => lock.release(), ignore);
      if (lock.running === 0 && this.#locks.get(name) === lock) this.#locks.delete(name);
    }
  }

  /** Stages the objects that the tips reach, and no others. Returns the size of their packs. */
  async stageFork(
    intake: Intake,
    { tips, lfs, shared }: Pick<StageFork, 'lfs' | 'shared'> & { tips: string[] },
  ): Promise<number> {
    const { pool } = this.deps;
    const { quarantine, source } = intake;
    const exact = await pool.find(keyOf(tips));
    let packs = exact && (await pool.linkInto(exact, quarantine.gitDir)) ? [exact] : undefined;
    if (!packs) {
      const keys = new Set([...(this.#bases.get(source.repo) ?? []), ...shared]);
      const bases = (await Promise.all([...keys].map((key) => pool.find(key)))).flatMap((base) => base ?? []);
      packs = await this.#fetch(intake, tips, bases, lfs);
    }
    this.#remember(source.repo, (packs[0] as Pooled).key);
    const { staged, lost } = await this.lfsFiles(intake, packs, lfs);
    if (lost[0]) throw new ComitiaError('unavailable', `no replica has a sound file of the LFS object ${lost[0].oid}`);
    quarantine.lfsFiles = staged;
    const { objects, packer } = quarantine.replica;
    return packer.packBytes(await objects.packs(quarantine.packFolder), quarantine.gitDir);
  }

  /** For a copy of a fork: stages the shared pack of these tips. Unlike a new fork, it reads a pack that it finds. */
  stageCopy(intake: Intake, tips: string[]): Promise<SharedPack> {
    const { pool } = this.deps;
    const key = keyOf(tips);
    const stage = async (): Promise<SharedPack> => {
      const found = (await pool.isSound(key, intake.objectFormat)) && (await pool.find(key));
      if (found && (await pool.linkInto(found, intake.quarantine.gitDir))) return found;
      return (await this.#fetch(intake, tips, [], []))[0] as Pooled;
    };
    return this.inTurn(key, stage, intake.signal, intake.slot);
  }

  /** Stages LFS files. Those that the first pack points to go into the pool. With `verify`, no damaged file is reused. */
  async lfsFiles(intake: Intake, packs: SharedPack[], objects: LfsPointer[], { verify = false } = {}): Promise<Pulled> {
    const { pool } = this.deps;
    const { quarantine, source, slot, signal } = intake;
    const found: StagedLfsObject[][] = [];
    let missing = objects;
    for (const { key } of packs) {
      const files = await pool.lfsFiles(key, missing, { verify });
      const oids = new Set(files.map(({ oid }) => oid));
      missing = missing.filter(({ oid }) => !oids.has(oid));
      found.push(files);
    }
    const connect = (peer: Peer): Connection => watched(this.deps.connect(peer));
    const pulled = await slot.waitFor(
      pullFiles({ ...this.deps, connect }, { ...source, objects: missing, folder: quarantine.gitDir }, signal),
    );
    const [pooled = [], ...others] = found;
    const fresh = [...others.flat(), ...pulled.staged];
    if (packs[0] && fresh.length > 0 && (await pool.find(packs[0].key)))
      await pool.addLfsFiles(packs[0], fresh, signal);
    return { staged: [...pooled, ...fresh], lost: pulled.lost };
  }

  /**
   * Fetches what the tips reach beyond one of the bases. The quarantine gets that base and the rest, or else a new shared
   * pack of it all. Returns the pack that it has got, and then the base if that is another.
   */
  #fetch(intake: Intake, tips: string[], bases: Pooled[], lfs: LfsPointer[]): Promise<Pooled[]> {
    const { pool, scratch } = this.deps;
    const { quarantine, objectFormat, source, slot, signal } = intake;
    const { objects, packer } = quarantine.replica;
    const request = {
      repo: source.repo,
      state: source.state,
      waitMs: PEER_WAIT_MS,
      tips,
      bases: bases.map((base) => base.tips),
    };
    return askPeers(this.deps, source.peers, signal, (peer) =>
      scratch.withRepository({ objectFormat, borrows: [] }, async (gitDir) => {
        const stream = peer.stream('reachableObjects', request, [], signal);
        const header = (await slot.waitFor(stream.next())).value as { base: number };
        const base = bases[header.base];
        if (base && !(await pool.linkInto(base, gitDir))) throw new Error('its shared pack has gone meanwhile');
        const pack = new PeerPack(slot.reading(stream as AsyncIterator<Buffer>), () => scratch.space());
        await packer.indexPeerPack(gitDir, pack.read(), signal).catch((error: unknown) => pack.explain(error));
        const bytes = await packer.packBytes(await objects.packs(`${gitDir}/objects/pack`), gitDir);
        if (base && (await this.#isMostOf(base, bytes, lfs))) {
          await packer.movePacks(gitDir, quarantine.gitDir);
          return [base];
        }
        requireRoom(bytes, await scratch.space());
        const created = await pool.create(tips, objectFormat, { from: gitDir, into: quarantine.gitDir }, signal);
        return base ? [created, base] : [created];
      }),
    );
  }

  async #isMostOf(base: Pooled, packBytes: number, lfs: LfsPointer[]): Promise<boolean> {
    const sum = (objects: LfsPointer[]): number => objects.reduce((bytes, { size }) => bytes + size, 0);
    const sharedBytes = base.bytes + sum(await this.deps.pool.lfsFiles(base.key, lfs));
    return packBytes + sum(lfs) <= (1 + OWN_SHARE) * sharedBytes;
  }

  #remember(repo: string, key: string): void {
    const earlier = this.#bases.get(repo)?.filter((other) => other !== key) ?? [];
    this.#bases.delete(repo);
    const [oldest = repo] = this.#bases.set(repo, [key, ...earlier].slice(0, BASES_PER_SOURCE)).keys();
    if (this.#bases.size > MAX_SOURCES) this.#bases.delete(oldest);
  }
}
