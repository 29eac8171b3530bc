import { realpath } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../common/async.js';
import { checkDisk } from '../common/disk-check.js';
import { Sqlite } from './sqlite.js';

const CHECK_MS = 1000;
/** While nothing has failed, only one in this many checks writes to the database. */
const CHECKS_PER_WRITE = 30;
/**
 * The disk counts as full a little early, because a commit that fails halfway has an unknown outcome, and because the
 * writes that prune the database or revoke a token need room too. An open database needs no inodes.
 */
const RESERVE = { bytes: 2 ** 20, inodes: 0 };

/** An SQLite database that finds out by itself when it takes no writes, and when it takes them again. */
export class WatchedSqlite<Schema> extends Sqlite<Schema> {
  #diskProblem?: string;
  #checks = 0;

  constructor(readonly path: string) {
    super({ path, exclusive: false });
  }

  override get writeProblem(): string | undefined {
    return this.#diskProblem ?? super.writeProblem;
  }

  /** Checks once, and then goes on checking in the background until the database is closed. */
  async watch(): Promise<void> {
    await this.checkWrites();
    void this.#keepChecking();
  }

  async checkWrites(): Promise<void> {
    const { problem } = await checkDisk(dirname(await realpath(this.path).catch(() => this.path)), RESERVE);
    this.#diskProblem = problem && `its disk ${problem}`;
    if (problem) return;
    const mustWrite = super.writeProblem !== undefined || ++this.#checks % CHECKS_PER_WRITE === 0;
    // An empty transaction costs no sync, and still finds a lock that another program holds.
    await (mustWrite ? this.probe() : this.run([])).catch(ignore);
  }

  async #keepChecking(): Promise<void> {
    while (!this.isClosed) {
      await sleep(CHECK_MS, undefined, { ref: false });
      await this.checkWrites();
    }
  }
}
