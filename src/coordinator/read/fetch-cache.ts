import { randomUUID } from 'node:crypto';
import type { FileHandle } from 'node:fs/promises';
import { Condition, deferred, ignore, onAbort, RefCount } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { openNameless, readChunk } from '../../common/unlinked-file.js';

const MAX_RESPONSES = 64;
const KEPT_MS = 120_000;
/**
 * How long a client waits for an identical fetch to finish. The client is sent nothing meanwhile, so this time is well
 * under any idle limit.
 */
const WAIT_MS = 20_000;
/** Clients that share a response read it in chunks of this size, and share the chunks that were read last. */
const SHARED_CHUNK_BYTES = 2 ** 20;
const RECENT_CHUNKS = 8;
/** A response keeps this many of its first bytes in memory, so the answer to a small fetch needs no file. */
const IN_MEMORY_BYTES = 64 * 1024;

const ABANDONED = new ComitiaError('unavailable', 'every client has left');

type Fetch = (signal: AbortSignal) => AsyncGenerator<Buffer>;

/**
 * Lets identical fetches share one run of Git. The first client is served while the response is written to a file, and
 * the other clients are served once the file is complete. If the response fails or does not fit in the cache, each of
 * the other clients runs its own fetch.
 */
export class FetchCache {
  /** The cached responses by key, oldest first. */
  readonly #responses = new Map<string, CachedResponse>();
  readonly #recent = new RecentChunks();
  #bytes = 0;
  #allowedBytes: number;

  constructor(readonly maxBytes: number) {
    this.#allowedBytes = maxBytes;
  }

  /** Limits the cache to half of the room on its disk, because the packs of pushes are buffered there too. */
  fit(freeBytes: number): void {
    this.#allowedBytes = Math.min(this.maxBytes, (this.#bytes + freeBytes) / 2);
    this.#reserve(0);
  }

  /** Yields the response to a fetch. `key` must identify both the request and the state of the repository. */
  async *serve(key: string, fetch: Fetch, signal: AbortSignal): AsyncGenerator<Buffer> {
    const known = this.#responses.get(key);
    if (!known) return yield* this.#lead(key, fetch, signal);
    known.users.retain();
    known.listeners.retain();
    try {
      await known.changed.until(() => known.state !== 'filling', WAIT_MS, signal);
      if (known.state === 'whole') return yield* known.read(signal, this.#recent);
    } finally {
      known.listeners.release();
      known.users.release();
    }
    yield* fetch(signal);
  }

  async *#lead(key: string, fetch: Fetch, signal: AbortSignal): AsyncGenerator<Buffer> {
    const response = new CachedResponse((bytes) => {
      this.#bytes -= bytes;
    });
    const forget = (): void => {
      if (this.#responses.get(key) === response) this.#evict(key);
    };
    const [oldest] = this.#responses.keys();
    if (oldest && this.#responses.size >= MAX_RESPONSES) this.#evict(oldest);
    response.users.retain();
    this.#responses.set(key, response);
    const source = fetch(response.abandoned);
    const filling = response.fill(source, (bytes) => this.#reserve(bytes));
    filling.then((rest) => (rest ? forget() : response.expire(forget)), forget);
    const left = deferred();
    const stopListening = onAbort(signal, left.resolve);
    void left.promise.then(() => response.listeners.release());
    try {
      yield* response.read(signal);
      const rest = await filling;
      if (!rest) return;
      yield rest;
      yield* source;
    } finally {
      stopListening();
      left.resolve();
      response.users.release();
      void filling.finally(() => source.return(undefined)).catch(ignore);
    }
  }

  #reserve(bytes: number): boolean {
    for (const [key, { state }] of this.#responses) {
      if (this.#bytes + bytes <= this.#allowedBytes) break;
      if (state === 'whole') this.#evict(key);
    }
    if (this.#bytes + bytes > this.#allowedBytes) return false;
    this.#bytes += bytes;
    return true;
  }

  #evict(key: string): void {
    this.#responses.get(key)?.users.release();
    this.#responses.delete(key);
  }
}

/** Lets clients that read a cached response at the same time share one disk read of each chunk. */
class RecentChunks {
  readonly #chunks = new Map<string, Promise<Buffer>>();

  get(key: string, read: () => Promise<Buffer>): Promise<Buffer> {
    const known = this.#chunks.get(key);
    if (known) return known;
    const [oldest] = this.#chunks.keys();
    if (oldest && this.#chunks.size >= RECENT_CHUNKS) this.#chunks.delete(oldest);
    const chunk = read();
    this.#chunks.set(key, chunk);
    chunk.catch(() => this.#chunks.delete(key));
    return chunk;
  }
}

/** Git's response to one fetch, mostly in a temporary file. It has only the beginning if the rest did not fit. */
class CachedResponse {
  state: 'filling' | 'whole' | 'partial' = 'filling';
  readonly changed = new Condition();
  /** Counts the clients that want the response. Git is stopped when the last client has left. */
  readonly listeners = new RefCount(() => this.#stop.abort(ABANDONED));
  /** Counts everything that needs the file, including the cache itself. The file is closed when the count is zero. */
  readonly users = new RefCount(() => this.#dispose());
  readonly #id = randomUUID();
  readonly #stop = new AbortController();
  #start: Buffer = Buffer.alloc(0);
  #file?: FileHandle;
  #length = 0;
  #reserved = 0;
  #expiry?: NodeJS.Timeout;

  constructor(readonly giveBack: (bytes: number) => void) {}

  get abandoned(): AbortSignal {
    return this.#stop.signal;
  }

  /** Writes the source to the file. If a chunk cannot be stored, it stops there and returns that chunk. */
  async fill(source: AsyncIterator<Buffer>, reserve: (bytes: number) => boolean): Promise<Buffer | undefined> {
    this.users.retain();
    try {
      for (let next = await source.next(); !next.done; next = await source.next()) {
        if (!reserve(next.value.length) || !(await this.#append(next.value).catch(ignore))) return next.value;
      }
      this.state = 'whole';
      return undefined;
    } finally {
      if (this.state === 'filling') this.state = 'partial';
      this.changed.notify();
      this.users.release();
    }
  }

  expire(forget: () => void): void {
    this.#expiry = setTimeout(forget, KEPT_MS).unref();
  }

  async *read(signal: AbortSignal, recent?: RecentChunks): AsyncGenerator<Buffer> {
    for (let position = 0; ; ) {
      const canContinue = (): boolean => position < this.#length || this.state !== 'filling';
      if (!canContinue()) await this.changed.until(canContinue, Number.POSITIVE_INFINITY, signal);
      if (position === this.#length) return;
      const chunk =
        position < this.#start.length ? this.#start.subarray(position) : await this.#fromFile(position, recent);
      position += chunk.length;
      yield chunk;
    }
  }

  #fromFile(position: number, recent: RecentChunks | undefined): Promise<Buffer> {
    const read = (most?: number): Promise<Buffer> =>
      readChunk(this.#file as FileHandle, position - this.#start.length, this.#length - position, most);
    return recent?.get(`${this.#id} ${position}`, () => read(SHARED_CHUNK_BYTES)) ?? read();
  }

  async #append(chunk: Buffer): Promise<true> {
    this.#reserved += chunk.length;
    if (!this.#file && this.#length + chunk.length <= IN_MEMORY_BYTES) {
      this.#start = Buffer.concat([this.#start, chunk]);
    } else {
      this.#file ??= await openNameless('fetch');
      await this.#file.appendFile(chunk);
    }
    this.#length += chunk.length;
    this.changed.notify();
    return true;
  }

  #dispose(): void {
    clearTimeout(this.#expiry);
    this.giveBack(this.#reserved);
    this.#file?.close().catch(ignore);
  }
}
