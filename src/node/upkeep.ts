import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { asLines, runGit } from '../git/run.js';
import type { Replica } from './replica.js';
import type { Replicas } from './replicas.js';
import type { Scratch } from './scratch.js';

/** Every push adds a pack, and every Git process opens them all. */
const MAX_PACKS = 32;

/** Background work on replicas. None of it changes a ref or drops an object. */
export class Upkeep {
  readonly #grown = new Set<string>();

  constructor(
    readonly replicas: Replicas,
    readonly scratch: Scratch,
    readonly logger: Logger,
  ) {}

  notePacks(repo: string): void {
    this.#grown.add(repo);
  }

  async checkpoint(): Promise<void> {
    for (const { id, hasUnsyncedRefs } of this.replicas.open()) {
      if (hasUnsyncedRefs) await this.replicas.locked(id, (replica) => replica.checkpoint()).catch(this.#warn(id));
    }
  }

  async mergePacks(signal: AbortSignal): Promise<void> {
    for (const repo of [...this.#grown]) {
      if (signal.aborted) return;
      this.#grown.delete(repo);
      await this.replicas
        .use(repo, (replica) => replica.housekeeping.run(() => this.#merge(replica, signal), signal))
        .catch(this.#warn(repo, signal));
    }
  }

  /** Merges the small packs, until each is at least twice all smaller ones together. So a byte is seldom rewritten. */
  async #merge(replica: Replica, signal: AbortSignal): Promise<void> {
    const { objects, stamp, facts } = replica;
    const names = await objects.packs();
    if (!facts || names.length <= MAX_PACKS) return;
    const sized = async (name: string): Promise<{ name: string; size: number }> => ({
      name,
      size: (await stat(join(objects.packFolder, `${name}.pack`))).size,
    });
    const packs = (await Promise.all(names.map(sized))).sort((a, b) => a.size - b.size);
    let count = 0;
    let smaller = 0;
    for (const [index, { size }] of packs.entries()) {
      if (size < 2 * smaller) count = index + 1;
      smaller += size;
    }
    await this.scratch.withRepository({ objectFormat: facts.objectFormat, borrows: [replica.path] }, async (gitDir) => {
      const folder = join(gitDir, 'objects/pack');
      const args = ['pack-objects', '--stdin-packs', '--non-empty', '--delta-base-offset', '-q', join(folder, 'pack')];
      await runGit(
        { args, gitDir, signal },
        asLines(packs.map(({ name }, at) => `${at < count ? '' : '^'}${name}.pack`)),
      );
      await replica.locked(async () => {
        if (replica.stamp !== stamp) return;
        const merged = await objects.admit(folder);
        for (const { name } of packs.slice(0, count)) {
          if (merged.includes(name)) continue;
          for (const suffix of ['idx', 'pack'])
            await rm(join(objects.packFolder, `${name}.${suffix}`), { force: true });
        }
        // A running Git keeps the packs that it knew open, and their space taken.
        await objects.close();
        if (!replica.round) await replica.files.close();
      });
    });
  }

  #warn(repo: string, signal?: AbortSignal): (error: unknown) => void {
    return (error) => {
      if (!signal?.aborted) this.logger.warn({ err: error, repo }, 'upkeep failed');
    };
  }
}
