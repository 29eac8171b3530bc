import { randomUUID } from 'node:crypto';
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { ObjectFormat } from '../git/object-id.js';
import { layOutScratch } from './scratch.js';

const KEPT = 32;

/** Empty repositories in which rounds index their packs. Making one costs more than a small push, so they are reused. */
export class Trays {
  readonly #folder: string;
  readonly #free: Record<ObjectFormat, string[]> = { sha1: [], sha256: [] };

  constructor(dir: string) {
    this.#folder = join(dir, 'trays');
  }

  /** Removes what an earlier process left. */
  clear(): Promise<void> {
    return rm(this.#folder, { recursive: true, force: true, maxRetries: 3 });
  }

  async take(objectFormat: ObjectFormat): Promise<string> {
    const free = this.#free[objectFormat].pop();
    if (free) return free;
    const gitDir = join(this.#folder, randomUUID());
    await layOutScratch(gitDir, { objectFormat, borrows: [] });
    return gitDir;
  }

  /** Only a tray that is empty again is kept, so that no round sees another's objects. */
  async giveBack(gitDir: string, objectFormat: ObjectFormat): Promise<void> {
    const free = this.#free[objectFormat];
    const left = await readdir(join(gitDir, 'objects/pack'));
    if (left.length === 0 && free.length < KEPT) free.push(gitDir);
    else await rm(gitDir, { recursive: true, force: true });
  }
}
