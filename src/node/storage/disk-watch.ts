import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { checkDisk, type Reserve } from '../../common/disk-check.js';
import { messageOf } from '../../common/errors.js';
import type { NodeStatus } from '../../rpc/contract.js';

/** While nothing has failed, only one in this many checks writes to the disk. */
const CHECKS_PER_WRITE = 30;
/** A new replica and its first push take a few dozen inodes, so a disk with a handful left already fails writes. */
const MIN_FREE_INODES = 128;

/** Notices a disk that is full, out of inodes or cannot be written, and that it has recovered. */
export class DiskWatch {
  status: Pick<NodeStatus, 'disk' | 'writeProblem'> = { disk: { freeBytes: 0, totalBytes: 0 } };
  #checksToWrite = 0;

  constructor(
    readonly dir: string,
    readonly minFreeBytes: number,
    readonly logger: Logger,
  ) {}

  /** Makes the next check write to the disk, because a call has failed in a way that the disk could explain. */
  probeSoon(): void {
    this.#checksToWrite = 0;
  }

  /**
   * Adds the disk's problem to an error, if it has one. The error alone can mislead: Node's recursive `mkdir` reports
   * ENOENT on a disk that is read-only or out of inodes.
   */
  async explain(error: unknown): Promise<unknown> {
    const { problem } = await checkDisk(this.dir, this.#reserve);
    return problem ? new Error(`its disk ${problem}; ${messageOf(error)}`) : error;
  }

  async check(): Promise<void> {
    const { space = this.status.disk, problem } = await checkDisk(this.dir, this.#reserve, () => this.#probeIfDue());
    const writeProblem = problem && `its disk ${problem}`;
    if (writeProblem !== this.status.writeProblem) {
      this.logger[writeProblem ? 'error' : 'info'](writeProblem ?? 'its disk can be written again');
    }
    this.status = { disk: space, writeProblem };
  }

  get #reserve(): Reserve {
    return { bytes: this.minFreeBytes, inodes: MIN_FREE_INODES, flag: '--min-free-space' };
  }

  /** The file is a new one each time, because a quota that refuses new files still lets an old one be rewritten. */
  async #probeIfDue(): Promise<void> {
    if (this.#checksToWrite-- > 0) return;
    const path = join(this.dir, 'probe');
    await writeFile(path, 'Comitia writes this file to check the disk.\n', { flush: true });
    await rm(path);
    this.#checksToWrite = CHECKS_PER_WRITE;
  }
}
