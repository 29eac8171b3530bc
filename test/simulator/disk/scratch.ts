import { GitSlots } from '../../../dist/node/storage/git-slots.js';
import type { ScratchSpace } from '../../../dist/node/storage/interfaces.js';
import type { DiskSpace, ScratchOptions } from '../../../dist/node/storage/scratch.js';
import type { Disk } from './disk.js';
import { holds, type Packs } from './object-graph.js';

export interface ScratchRepository {
  packs: Packs;
  /** The replicas whose objects it sees. */
  borrows: string[];
  tips: string[];
}

/** Stands in for `Scratch`. A node clears its scratch repositories when it starts, so they live in its process. */
export class SimulatedScratch implements ScratchSpace {
  readonly jobs = new GitSlots({ gitProcesses: 4, gitQueue: 1024 });
  readonly #repositories = new Map<string, ScratchRepository>();
  #names = 0;

  constructor(readonly disk: Disk) {}

  /** A simulated disk fails writes, but has no size. */
  async space(): Promise<DiskSpace> {
    return { freeBytes: Number.POSITIVE_INFINITY, minFreeBytes: 0 };
  }

  async withRepository<T>(options: ScratchOptions, task: (gitDir: string) => Promise<T>): Promise<T> {
    const gitDir = this.create(options);
    try {
      return await task(gitDir);
    } finally {
      this.remove(gitDir);
    }
  }

  create({ borrows, refs = [] }: Pick<ScratchOptions, 'borrows' | 'refs'>): string {
    const gitDir = `scratch${++this.#names}`;
    this.#repositories.set(gitDir, { packs: new Map(), borrows, tips: Array.from(refs, ([, oid]) => oid) });
    return gitDir;
  }

  remove(gitDir: string): void {
    for (const path of this.#repositories.keys()) if (path.split('-')[0] === gitDir) this.#repositories.delete(path);
  }

  /** Makes a second folder for packs, which is removed together with `gitDir`. */
  createInside(gitDir: string): string {
    const folder = `${gitDir}-${++this.#names}`;
    this.#repositories.set(folder, { packs: new Map(), borrows: [], tips: [] });
    return folder;
  }

  /** The repository that a path is in. */
  at(path: string): ScratchRepository {
    const repository = this.#repositories.get(path.split('/')[0] ?? '');
    if (!repository) throw new Error('ENOENT: no such file or directory');
    return repository;
  }

  /** Whether a repository has an object, or borrows it. */
  sees(gitDir: string, oid: string): boolean {
    const { packs, borrows } = this.at(gitDir);
    return holds(packs, oid) || borrows.some((repo) => this.disk.has(repo, oid));
  }

  /** Returns the name of the new pack. Like Git, it makes no pack without objects. */
  addPack(path: string, oids: string[]): string[] {
    if (oids.length === 0) return [];
    const name = `pack-${++this.disk.packsMade}`;
    this.at(path).packs.set(name, new Set(oids));
    return [name];
  }

  /** Adds a pack as `git index-pack` does. Returns false if one of its objects refers to an object that is missing. */
  index(gitDir: string, oids: string[]): boolean {
    const { parents } = this.disk.world.objects;
    const isLinked = (oid: string): boolean => {
      const parent = parents.get(oid);
      return !parent || oids.includes(parent) || this.sees(gitDir, parent);
    };
    if (!oids.every(isLinked)) return false;
    this.addPack(gitDir, oids);
    return true;
  }
}
