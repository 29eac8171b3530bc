import type { FileHandle } from 'node:fs/promises';
import { Condition, ignore, RefCount } from '../../common/async.js';
import { packTooLarge } from '../../common/limits.js';
import { limited } from '../../common/streams.js';
import { openNameless, readChunk } from '../../common/unlinked-file.js';

const IN_MEMORY_BYTES = 64 * 1024;

/**
 * Buffers a pack on its way to the replicas. Each replica reads the pack at its own pace, even while it is still
 * arriving, and can read it again. All but the first bytes are in an unlinked file, so a crash leaves nothing behind.
 */
export class Spool {
  /** Resolves when the source has ended, and rejects if the source fails. */
  readonly filled: Promise<void>;
  readonly refCount = new RefCount(() => this.#dispose());
  readonly #grew = new Condition();
  #start: Buffer = Buffer.alloc(0);
  #file?: Promise<FileHandle>;
  #fileBytes = 0;
  #ended = false;
  #disposed = false;

  /** `endWaitMs` limits how long `whole` waits, for a source that may stay open after the pack's last byte. */
  constructor(
    source: AsyncIterable<Buffer>,
    maxBytes: number,
    readonly endWaitMs = Number.POSITIVE_INFINITY,
    tooLarge: Error = packTooLarge(maxBytes),
  ) {
    this.filled = this.#fill(limited(source, maxBytes, tooLarge)).finally(() => {
      this.#ended = true;
      this.#grew.notify();
    });
    this.filled.catch(ignore);
  }

  get hasEnded(): boolean {
    return this.#ended;
  }

  /** Returns the whole pack, if the source ends within `endWaitMs` and the pack is small enough to be in memory. */
  async whole(): Promise<Buffer | undefined> {
    const isKnown = await this.#grew.until(() => this.#ended || this.#file !== undefined, this.endWaitMs);
    if (!isKnown || this.#file) return undefined;
    return this.filled.then(() => this.#start, ignore) as Promise<Buffer | undefined>;
  }

  /** Yields the pack from its first byte. If the source failed, this throws the source's error. */
  async *read(signal: AbortSignal): AsyncGenerator<Buffer> {
    for (let position = 0; ; ) {
      const unread = (): number => this.#start.length + this.#fileBytes - position;
      await this.#grew.until(() => this.#ended || unread() > 0, Number.POSITIVE_INFINITY, signal);
      if (this.#ended) await this.filled;
      if (unread() === 0) return;
      let chunk = this.#start.subarray(position);
      if (chunk.length === 0 && this.#file) {
        chunk = await readChunk(await this.#file, position - this.#start.length, unread());
      }
      position += chunk.length;
      yield chunk;
    }
  }

  async #fill(source: AsyncIterable<Buffer>): Promise<void> {
    for await (const chunk of source) {
      if (this.#disposed) return;
      if (!this.#file && this.#start.length + chunk.length <= IN_MEMORY_BYTES) {
        this.#start = Buffer.concat([this.#start, chunk]);
      } else {
        this.#file ??= openNameless('pack');
        await (await this.#file).appendFile(chunk);
        this.#fileBytes += chunk.length;
      }
      this.#grew.notify();
    }
  }

  #dispose(): void {
    this.#disposed = true;
    this.#file?.then((file) => file.close()).catch(ignore);
  }
}
