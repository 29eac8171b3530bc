import { tmpdir } from 'node:os';
import type { Logger } from 'pino';
import { cannotBeWritten, checkDisk } from '../../common/disk-check.js';
import { ComitiaError } from '../../common/errors.js';
import type { Routines } from '../../common/routines.js';
import { openNameless } from '../../common/unlinked-file.js';
import type { FetchCache } from '../read/fetch-cache.js';

const CHECK_MS = 1000;
const RESERVE = { bytes: 2 ** 20, inodes: 4 };
const SPOOL_FOLDER = 'spool folder (TMPDIR)';

export interface SpoolFolderDeps {
  logger: Logger;
  routines: Routines;
  fetches: FetchCache;
}

/** Watches the folder in which the coordinator buffers packs and caches fetches. */
export class SpoolFolder {
  /** Why packs cannot be buffered, as of the last check. */
  problem?: string;

  constructor(readonly deps: SpoolFolderDeps) {}

  /** Checks once, and then goes on checking in the background. */
  async watch(): Promise<void> {
    await this.#check();
    this.deps.routines.repeat(
      'watching the spool folder',
      () => CHECK_MS,
      () => this.#check(),
    );
  }

  async #check(): Promise<void> {
    const { logger, fetches } = this.deps;
    const folder = tmpdir();
    const report = await checkDisk(folder, RESERVE, probe);
    const problem = report.problem && `its ${SPOOL_FOLDER} ${report.problem}`;
    if (problem !== this.problem) {
      logger[problem ? 'error' : 'info']({ folder }, problem ?? `its ${SPOOL_FOLDER} can be written again`);
    }
    this.problem = problem;
    if (report.space) fetches.fit(report.space.freeBytes);
  }
}

/** The client's error when a pack could not be written. The error alone does not tell bytes from inodes. */
export async function spoolFailure(error: unknown): Promise<ComitiaError> {
  const { problem = cannotBeWritten(error) } = await checkDisk(tmpdir(), RESERVE);
  return new ComitiaError(
    'unavailable',
    `the coordinator cannot take the pack, because its ${SPOOL_FOLDER} ${problem}`,
  );
}

async function probe(): Promise<void> {
  const file = await openNameless('probe');
  await file.appendFile('\n').finally(() => file.close());
}
