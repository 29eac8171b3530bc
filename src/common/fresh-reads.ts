import { ignore } from './async.js';

/**
 * Lets many callers share one read, but never gives a caller a read that began before its call. A caller that arrives
 * while a read is under way waits for the next read.
 */
export class FreshReads<T> {
  readonly #reads = new Map<string, { running: Promise<unknown>; next?: Promise<T> }>();

  constructor(readonly read: (key: string) => Promise<T>) {}

  get(key: string): Promise<T> {
    const entry = this.#reads.get(key);
    if (!entry) return this.#start(key);
    entry.next ??= entry.running.then(() => this.#start(key));
    return entry.next;
  }

  #start(key: string): Promise<T> {
    const result = this.read(key);
    const entry: { running: Promise<unknown>; next?: Promise<T> } = {
      running: result.then(ignore, ignore).then(() => {
        if (!entry.next) this.#reads.delete(key);
      }),
    };
    this.#reads.set(key, entry);
    return result;
  }
}
