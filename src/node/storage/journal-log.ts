import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { type Deferred, deferred } from '../../common/async.js';
import { sync } from '../../common/files.js';

/** An entry begins with its CRC and its length. */
const HEADER_BYTES = 8;
/** The file grows by zeros in steps of this size, because overwriting is quicker to sync than growing. */
const GROWTH_BYTES = 256 * 1024;

interface Batch {
  parts: Buffer[];
  position: number;
  written: Deferred<void>;
}

/**
 * A file of entries that are appended and synced. It is used in laps, each of which writes over the one before it from
 * the start. An entry's CRC begins with its lap's random salt, so that nothing else in the file can pass for an entry.
 */
export class JournalLog {
  /** Where the next entry goes. */
  position = 0;
  /** Set while entries may be appended. */
  #salt?: number;
  /** The error of a write that has failed in this lap. No entry after it would be recovered. */
  #gap?: unknown;
  #size = 0;
  #batch?: Batch;
  #writing: Promise<void> = Promise.resolve();

  private constructor(readonly file: FileHandle) {}

  static async open(path: string): Promise<JournalLog> {
    const log = new JournalLog(await open(path, constants.O_RDWR | constants.O_CREAT | constants.O_DSYNC));
    // A process that was killed may have left entries that can be read, but are not on the disk yet.
    await Promise.all([log.file.datasync(), sync(dirname(path))]);
    log.#size = (await log.file.stat()).size;
    return log;
  }

  get takesEntries(): boolean {
    return this.#salt !== undefined;
  }

  /** Reads the lap that an earlier process has left, up to its first torn entry. That lap takes no more entries. */
  async recover(salt: number): Promise<{ position: number; bytes: Buffer }[]> {
    const bytes = await this.file.readFile();
    const entries = [];
    for (let position = 0; position + HEADER_BYTES < bytes.length; position = this.position) {
      const end = position + HEADER_BYTES + bytes.readUInt32BE(position + 4);
      const entry = bytes.subarray(position + HEADER_BYTES, end);
      if (entry.length === 0 || end > bytes.length || crc32(entry, salt) !== bytes.readUInt32BE(position)) break;
      entries.push({ position, bytes: entry });
      this.position = end;
    }
    return entries;
  }

  /** No append may be under way, and the salt must be durable. */
  beginLap(salt: number): void {
    this.position = 0;
    this.#salt = salt;
    this.#gap = undefined;
  }

  endLap(): void {
    this.#salt = undefined;
  }

  /** Resolves once the entry is on the disk. The entries that wait at the same time share one write. */
  append(entry: Buffer): Promise<void> {
    if (this.#salt === undefined) throw new Error("the journal's log is between two laps");
    if (!this.#batch) {
      const batch: Batch = { parts: [], position: this.position, written: deferred() };
      this.#batch = batch;
      this.#writing = this.#writing.then(() => this.#write(batch));
    }
    const header = Buffer.allocUnsafe(HEADER_BYTES);
    header.writeUInt32BE(crc32(entry, this.#salt));
    header.writeUInt32BE(entry.length, 4);
    this.#batch.parts.push(header, entry);
    this.position += HEADER_BYTES + entry.length;
    return this.#batch.written.promise;
  }

  /** Call it only between laps. */
  async erase(): Promise<void> {
    this.#size = 0;
    await this.file.truncate();
    await this.file.datasync();
  }

  async #write({ parts, position, written }: Batch): Promise<void> {
    await nextTurn();
    this.#batch = undefined;
    const end = this.position > this.#size ? Math.ceil(this.position / GROWTH_BYTES) * GROWTH_BYTES : this.position;
    const bytes = Buffer.concat(parts, end - position);
    try {
      if (this.#gap) throw this.#gap;
      for (let done = 0; done < bytes.length; ) {
        done += (await this.file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
      }
      // There, only an explicit sync empties the drive's own cache.
      if (process.platform === 'darwin') await this.file.datasync();
      this.#size = Math.max(this.#size, end);
      written.resolve();
    } catch (error) {
      this.#gap = error;
      this.endLap();
      written.reject(error);
    }
  }
}
