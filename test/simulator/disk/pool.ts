import type { LfsPointer } from '../../../dist/git/lfs-pointer.js';
import type { PackPool, Pooled } from '../../../dist/node/forks/pool.js';
import type { StagedLfsObject } from '../../../dist/node/lfs/files.js';
import { keyOf, type SharedPack } from '../../../dist/node/storage/shared-pack.js';
import type { Pack } from './object-graph.js';
import type { SimulatedScratch } from './scratch.js';

/** Stands for the `.keep` files, which go wherever their packs go. */
export const SHARED = new WeakMap<Pack, SharedPack>();

/** A shared pack stands for a longer history, so that forks build on it and keep it. */
export function sizeOf(pack: Pack | undefined): number {
  return pack ? pack.size * (SHARED.has(pack) ? 8 : 1) : 0;
}

/** Stands in for `Pool`. The pool is only a cache, so a restart may as well empty it. */
export class SimulatedPool implements PackPool {
  readonly #entries = new Map<string, { pooled: Pooled; pack: Pack; lfs: Set<string> }>();

  constructor(readonly scratch: SimulatedScratch) {}

  async find(key: string): Promise<Pooled | undefined> {
    await this.scratch.disk.wait();
    return this.#entries.get(key)?.pooled;
  }

  async linkInto({ key, name }: SharedPack, gitDir: string): Promise<boolean> {
    const { disk } = this.scratch;
    await disk.beforeWrite();
    if (disk.world.isStormy && disk.world.random.chance(0.05)) this.#entries.delete(key);
    const entry = this.#entries.get(key);
    if (entry?.pooled.name !== name) return false;
    this.scratch.at(gitDir).packs.set(name, entry.pack);
    disk.world.count('shared pack reused');
    return true;
  }

  async create(tips: string[], _format: string, { from, into }: { from: string; into: string }): Promise<Pooled> {
    const { scratch } = this;
    await scratch.disk.beforeWrite();
    const oids = scratch.disk.world.objects.walk(tips);
    if (!oids.every((oid) => scratch.sees(from, oid))) throw new Error('fatal: bad object');
    const [name = ''] = scratch.addPack(into, oids);
    const pack = scratch.at(into).packs.get(name) as Pack;
    const shared = { name, key: keyOf(tips), tips };
    SHARED.set(pack, shared);
    const pooled = { ...shared, bytes: sizeOf(pack) };
    this.#entries.set(shared.key, { pooled, pack, lfs: new Set() });
    return pooled;
  }

  async isSound(key: string): Promise<boolean> {
    return this.#entries.has(key);
  }

  async lfsFiles(key: string, objects: LfsPointer[]): Promise<StagedLfsObject[]> {
    return objects.flatMap(({ oid, size }) => (this.#entries.get(key)?.lfs.has(oid) ? { oid, size, paths: {} } : []));
  }

  async addLfsFiles({ key }: SharedPack, staged: StagedLfsObject[]): Promise<void> {
    for (const { oid } of staged) this.#entries.get(key)?.lfs.add(oid);
  }
}
