import { randomUUID } from 'node:crypto';
import { readdir, rm, unlink, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { GitBatchProcess } from '../../git/batch-process.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { GitError } from '../../git/run.js';
import { borrowing, initScratch } from '../storage/scratch.js';
import { strictOption } from './index-pack.js';
import { indexPackLoop } from './index-pack-loop.js';

const KEPT = 32;
const IDLE_MS = 30_000;
const GIT_DIED = 128;

/** An empty repository in which a round indexes its packs. */
export class PackIndexer {
  readonly #checker: GitBatchProcess;

  constructor(
    readonly gitDir: string,
    readonly objectFormat: ObjectFormat,
  ) {
    this.#checker = new GitBatchProcess(indexPackLoop(gitDir), IDLE_MS);
  }

  /**
   * Has Git check and index a pack that builds on a replica, and returns the pack's name. Git refuses trailing bytes.
   */
  async index(pack: Buffer, replica: string, fsckIgnore: string[]): Promise<string> {
    const incoming = join(this.gitDir, 'incoming');
    await writeFile(incoming, pack);
    const request = `${borrowing([replica]).GIT_ALTERNATE_OBJECT_DIRECTORIES}\n${await strictOption(fsckIgnore)}\n`;
    const [answer = ''] = await this.#checker
      .request(Buffer.from(request).toString('latin1'), 1)
      .catch((error: unknown) => Promise.reject(new Error('the shell that checks packs has ended', { cause: error })));
    await unlink(incoming);
    const [status, ...said] = answer.split('\t');
    // Git may print warnings around the pack's name, so the name is taken from the folder instead.
    const index = status === '0' && (await this.#files()).find((file) => file.endsWith('.idx'));
    if (index) return basename(index, '.idx');
    throw new GitError('index-pack', { code: Number(status) === GIT_DIED ? GIT_DIED : null, stderr: said.join('\n') });
  }

  async isEmpty(): Promise<boolean> {
    return (await this.#files()).length === 0;
  }

  #files(): Promise<string[]> {
    return readdir(join(this.gitDir, 'objects/pack'));
  }

  async discard(): Promise<void> {
    await this.#checker.close();
    await rm(this.gitDir, { recursive: true, force: true });
  }
}

/** A pool of indexers, since making an indexer costs more than a small push. On disk they are in `trays/`. */
export class PackIndexers {
  readonly #folder: string;
  readonly #free: Record<ObjectFormat, PackIndexer[]> = { sha1: [], sha256: [] };

  constructor(dir: string) {
    this.#folder = join(dir, 'trays');
  }

  /** Removes the idle indexers, and whatever an earlier process left in their folder. */
  async clear(): Promise<void> {
    await Promise.all(Object.values(this.#free).flatMap((free) => free.splice(0).map((indexer) => indexer.discard())));
    await rm(this.#folder, { recursive: true, force: true, maxRetries: 3 });
  }

  async acquire(objectFormat: ObjectFormat): Promise<PackIndexer> {
    const free = this.#free[objectFormat].pop();
    if (free) return free;
    const indexer = new PackIndexer(join(this.#folder, randomUUID()), objectFormat);
    await initScratch(indexer.gitDir, { objectFormat, borrows: [] });
    return indexer;
  }

  /** An indexer is reused only if it is empty again, so that no round sees the objects of another round. */
  async release(indexer: PackIndexer): Promise<void> {
    const free = this.#free[indexer.objectFormat];
    if ((await indexer.isEmpty()) && free.length < KEPT) free.push(indexer);
    else await indexer.discard();
  }
}
