import { realpath } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../common/async.js';
import { checkDisk } from '../common/disk-check.js';
import type { Query } from './database.js';
import { Sqlite } from './sqlite.js';
import { SqliteReader } from './sqlite-reader.js';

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
  #reader?: SqliteReader;

  constructor(readonly path: string) {
    super({ path, exclusive: false });
  }

  override get writeProblem(): string | undefined {
    return this.#diskProblem ?? super.writeProblem;
  }

  override async lookUp<Row>(query: Query): Promise<Row | undefined> {
    if (this.isClosed) return super.lookUp(query);
    try {
      this.#reader ??= new SqliteReader(this.path);
      return this.#reader.lookUp(query);
    } catch {
      // Another program may have locked the file. Only the worker can afford to wait for it.
      this.#reader?.close();
      this.#reader = undefined;
      return super.lookUp(query);
    }
  }

  /** The reader may outlast the worker's connection, which would then leave its last commits in the `-wal` file. */
  protected override async close(): Promise<void> {
    await this.run([{ sql: 'pragma wal_checkpoint(truncate)', parameters: [] }]).catch(ignore);
    await super.close();
    this.#reader?.close();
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
