import type { FileHandle } from 'node:fs/promises';
import { Condition, ignore, RefCount } from '../../common/async.js';
import { packTooLarge } from '../../common/limits.js';
import { limited } from '../../common/streams.js';
import { openNameless, readChunk } from '../../common/unlinked-file.js';
import { spoolFailure } from './spool-folder.js';

const IN_MEMORY_BYTES = 64 * 1024;
/** Git indexes this much in a moment, so up to this size nothing is gained by indexing a pack while it arrives. */
const HEAD_START_BYTES = 4 * 2 ** 20;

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
  #grewAt = performance.now();
  /** Why the file could not be written. */
  #failure?: Error;
  #ended = false;
  #disposed = false;

  /** `silenceMs` is for a source that may stay open after a damaged pack, whose end only Git can find. */
  constructor(
    source: AsyncIterable<Buffer>,
    maxBytes: number,
    readonly silenceMs = Number.POSITIVE_INFINITY,
    tooLarge?: Error,
  ) {
    this.filled = this.#fill(limited(source, maxBytes, () => tooLarge ?? packTooLarge(maxBytes))).finally(() => {
      this.#ended = true;
      this.#grew.notify();
    });
    this.filled.catch(ignore);
  }

  /** How much of the pack has arrived. */
  get bytes(): number {
    return this.#start.length + this.#fileBytes;
  }

  get hasEnded(): boolean {
    return this.#ended;
  }

  /** Resolves when the pack is worth a Git process on each replica. Until then, an upload costs the nodes nothing. */
  async worthStaging(signal: AbortSignal): Promise<void> {
    await this.#untilEndOr(() => this.#fileBytes >= HEAD_START_BYTES, signal);
  }

  /** Returns the whole pack, if it is small enough to be in memory. */
  async whole(): Promise<Buffer | undefined> {
    await this.#untilEndOr(() => this.#file !== undefined);
    if (!this.#ended || this.#file) return undefined;
    return this.filled.then(() => this.#start, ignore) as Promise<Buffer | undefined>;
  }

  /** Yields the pack from its first byte. If the source failed, this throws the source's error. */
  async *read(signal: AbortSignal): AsyncGenerator<Buffer> {
    for (let position = 0; ; ) {
      const unread = (): number => (this.#failure ? 0 : this.#start.length + this.#fileBytes - position);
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

  async #untilEndOr(isEnough: () => boolean, signal?: AbortSignal): Promise<void> {
    const patienceMs = (): number => this.#grewAt + this.silenceMs - performance.now();
    while (!this.#ended && !isEnough() && patienceMs() > 0) {
      signal?.throwIfAborted();
      await this.#grew.wait(patienceMs(), signal);
    }
  }

  async #fill(source: AsyncIterable<Buffer>): Promise<void> {
    for await (const chunk of source) {
      if (this.#disposed) return;
      if (!this.#file && this.#start.length + chunk.length <= IN_MEMORY_BYTES) {
        this.#start = Buffer.concat([this.#start, chunk]);
      } else if (!this.#failure) {
        await this.#append(chunk);
      }
      // A source that is sure to end is read to its end, because an HTTP client hears nothing while it is sending.
      if (this.#failure && Number.isFinite(this.silenceMs)) break;
      this.#grewAt = performance.now();
      this.#grew.notify();
    }
    if (this.#failure) throw this.#failure;
  }

  /** After a failure it gives the file's room back at once, so that other packs fit. */
  async #append(chunk: Buffer): Promise<void> {
    this.#file ??= openNameless('pack');
    try {
      await (await this.#file).appendFile(chunk);
      this.#fileBytes += chunk.length;
    } catch (error) {
      this.#failure = await spoolFailure(error);
      await this.#file.then((file) => file.truncate()).catch(ignore);
    }
  }

  #dispose(): void {
    this.#disposed = true;
    this.#file?.then((file) => file.close()).catch(ignore);
  }
}
