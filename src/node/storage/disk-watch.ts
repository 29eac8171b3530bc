import { statfs, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { messageOf } from '../../common/errors.js';
import type { NodeStatus } from '../../rpc/contract.js';

/** While nothing has failed, only one in this many checks writes to the disk. */
const CHECKS_PER_WRITE = 30;

/** Notices a disk that is full or cannot be written, and that it has recovered. */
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

  async check(): Promise<void> {
    let { disk } = this.status;
    let writeProblem: string | undefined;
    try {
      const { bavail, blocks, bsize } = await statfs(this.dir);
      disk = { freeBytes: bavail * bsize, totalBytes: blocks * bsize };
      if (disk.freeBytes < this.minFreeBytes) {
        writeProblem = `its disk is full: less than ${this.minFreeBytes} bytes are free (--min-free-space)`;
      } else if (this.#checksToWrite-- <= 0) {
        await writeFile(join(this.dir, 'probe'), 'Comitia rewrites this file to check the disk.\n', { flush: true });
        this.#checksToWrite = CHECKS_PER_WRITE;
      }
    } catch (error) {
      writeProblem = `its disk cannot be written: ${messageOf(error)}`;
    }
    if (writeProblem !== this.status.writeProblem) {
      this.logger[writeProblem ? 'error' : 'info'](writeProblem ?? 'its disk can be written again');
    }
    this.status = { disk, writeProblem };
  }
}
