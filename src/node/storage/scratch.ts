import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { diskSpace } from '../../common/disk-check.js';
import { ifAbsent } from '../../common/files.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { headText } from '../../git/ref-formats.js';
import type { RefName } from '../../git/ref-name.js';
import { CommandSlots } from './command-slots.js';
import { type GitLimits, GitSlots } from './git-slots.js';
import { configText } from './layout.js';
import { packedRefsPieces } from './packed-refs.js';

export interface ScratchOptions {
  objectFormat: ObjectFormat;
  /** The repositories whose objects the scratch repository can read, as Git alternates. */
  borrows: string[];
  head?: RefName;
  refs?: Iterable<[RefName, string]>;
}

export interface DiskSpace {
  freeBytes: number;
  /** `--min-free-space` */
  minFreeBytes: number;
}

/**
 * Lets Git work without touching a replica. It provides temporary repositories, and limits how many jobs run at once.
 */
export class Scratch {
  readonly #folder: string;
  readonly jobs: GitSlots;
  readonly commands: CommandSlots;

  constructor(
    readonly dir: string,
    readonly limits: GitLimits & Pick<DiskSpace, 'minFreeBytes'>,
    readonly logger: Logger,
  ) {
    this.#folder = join(dir, 'quarantine');
    this.jobs = new GitSlots(limits);
    this.commands = new CommandSlots(this.jobs, limits.gitProcesses);
  }

  /** Removes what an earlier process left. */
  async clear(): Promise<void> {
    for (const name of (await readdir(this.#folder).catch(ifAbsent)) ?? [])
      await this.#remove(join(this.#folder, name));
  }

  async space(): Promise<DiskSpace> {
    const freeBytes = (await diskSpace(this.dir))?.freeBytes ?? Number.POSITIVE_INFINITY;
    return { freeBytes, minFreeBytes: this.limits.minFreeBytes };
  }

  /** Runs `task` with a path at which nothing exists yet, and removes whatever is there afterwards. */
  async withPath<T>(task: (path: string) => Promise<T>): Promise<T> {
    const path = join(this.#folder, randomUUID());
    try {
      return await task(path);
    } finally {
      await this.#remove(path);
    }
  }

  withRepository<T>(options: ScratchOptions, task: (gitDir: string) => Promise<T>): Promise<T> {
    return this.withPath(async (gitDir) => {
      await initScratch(gitDir, options);
      return task(gitDir);
    });
  }

  async #remove(path: string): Promise<void> {
    await rm(path, { recursive: true, force: true, maxRetries: 3 }).catch((error: unknown) => {
      this.logger.warn({ err: error, path }, 'could not remove a quarantine');
    });
  }
}

export async function initScratch(
  gitDir: string,
  { objectFormat, borrows, head, refs }: ScratchOptions,
): Promise<void> {
  await mkdir(join(gitDir, 'objects/info'), { recursive: true });
  await all([
    mkdir(join(gitDir, 'objects/pack')),
    mkdir(join(gitDir, 'refs')),
    writeFile(join(gitDir, 'config'), configText(objectFormat)),
    writeFile(join(gitDir, 'HEAD'), headText(head ?? 'refs/heads/main'), 'latin1'),
    writeFile(join(gitDir, 'objects/info/alternates'), borrows.map((other) => `${join(other, 'objects')}\n`).join('')),
    refs && writeFile(join(gitDir, 'packed-refs'), packedRefsPieces(refs), 'latin1'),
  ]);
}

/** The environment variable that lets Git read the objects of these repositories too. */
export function borrowing(gitDirs: string[]): { GIT_ALTERNATE_OBJECT_DIRECTORIES: string } {
  return {
    GIT_ALTERNATE_OBJECT_DIRECTORIES: gitDirs.map((gitDir) => JSON.stringify(join(gitDir, 'objects'))).join(':'),
  };
}

/** Like `Promise.all`, but it fails only after every step has ended, so no step writes while the folder is removed. */
async function all(steps: unknown[]): Promise<void> {
  await Promise.allSettled(steps);
  await Promise.all(steps);
}
