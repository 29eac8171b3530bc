import { randomUUID } from 'node:crypto';
import type { FileHandle } from 'node:fs/promises';
import { Condition, deferred, ignore, onAbort, RefCount } from '../../common/async.js';
import { openNameless, readChunk } from '../../common/unlinked-file.js';

const MAX_ANSWERS = 64;
const KEPT_MS = 120_000;
/** A client that waits for another's answer is sent nothing meanwhile, so this is well under any idle limit. */
const WAIT_MS = 20_000;
const RECENT_CHUNKS = 32;

type Fetch = (signal: AbortSignal) => AsyncGenerator<Buffer>;

/**
 * Lets identical fetches share one run of Git. The first is served while its answer is written to a file, and the
 * others once that is whole. Whatever fails, or does not fit, is fetched by each for itself.
 */
export class FetchCache {
  /** The oldest comes first. */
  readonly #answers = new Map<string, Answer>();
  readonly #recent = new RecentChunks();
  #bytes = 0;

  constructor(readonly maxBytes: number) {}

  /** `key` must cover the request, and the state of the repository. */
  async *serve(key: string, fetch: Fetch, signal: AbortSignal): AsyncGenerator<Buffer> {
    const known = this.#answers.get(key);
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
    const answer = new Answer((bytes) => {
      this.#bytes -= bytes;
    });
    const forget = (): void => {
      if (this.#answers.get(key) === answer) this.#evict(key);
    };
    const [oldest] = this.#answers.keys();
    if (oldest && this.#answers.size >= MAX_ANSWERS) this.#evict(oldest);
    answer.users.retain();
    this.#answers.set(key, answer);
    const source = fetch(answer.abandoned);
    const filling = answer.fill(source, (bytes) => this.#reserve(bytes));
    filling.then((rest) => (rest ? forget() : answer.expire(forget)), forget);
    const left = deferred();
    const stopListening = onAbort(signal, left.resolve);
    void left.promise.then(() => answer.listeners.release());
    try {
      yield* answer.read(signal);
      const rest = await filling;
      if (!rest) return;
      yield rest;
      yield* source;
    } finally {
      stopListening();
      left.resolve();
      answer.users.release();
      void filling.finally(() => source.return(undefined)).catch(ignore);
    }
  }

  #reserve(bytes: number): boolean {
    for (const [key, { state }] of this.#answers) {
      if (this.#bytes + bytes <= this.maxBytes) break;
      if (state === 'whole') this.#evict(key);
    }
    if (this.#bytes + bytes > this.maxBytes) return false;
    this.#bytes += bytes;
    return true;
  }

  #evict(key: string): void {
    this.#answers.get(key)?.users.release();
    this.#answers.delete(key);
  }
}

/** Lets clients that come together share one read of each chunk. */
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

/** Git's answer to one fetch, or its beginning. */
class Answer {
  state: 'filling' | 'whole' | 'partial' = 'filling';
  readonly changed = new Condition();
  /** The clients. Git is stopped when the last has left. */
  readonly listeners = new RefCount(() => this.#stop.abort());
  /** Whatever needs the file. */
  readonly users = new RefCount(() => this.#dispose());
  readonly #id = randomUUID();
  readonly #stop = new AbortController();
  #file?: FileHandle;
  #length = 0;
  #reserved = 0;
  #expiry?: NodeJS.Timeout;

  constructor(readonly giveBack: (bytes: number) => void) {}

  get abandoned(): AbortSignal {
    return this.#stop.signal;
  }

  /** Returns the first chunk for which there was no room, if there is one. */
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
      const hasNews = (): boolean => position < this.#length || this.state !== 'filling';
      await this.changed.until(hasNews, Number.POSITIVE_INFINITY, signal);
      if (!this.#file || position === this.#length) return;
      const file = this.#file;
      const fromFile = (): Promise<Buffer> => readChunk(file, position, this.#length - position);
      const chunk = await (recent?.get(`${this.#id} ${position}`, fromFile) ?? fromFile());
      position += chunk.length;
      yield chunk;
    }
  }

  async #append(chunk: Buffer): Promise<true> {
    this.#reserved += chunk.length;
    this.#file ??= await openNameless('fetch');
    await this.#file.appendFile(chunk);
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
