import { ComitiaError } from './errors.js';

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** For a rejection that is reported somewhere else, or that changes nothing. */
export function ignore(): void {}

/** A promise with its `resolve` and `reject`. Rejecting it before anyone waits is not an unhandled rejection. */
export function deferred<T = void>(): Deferred<T> {
  const result = {} as Deferred<T>;
  result.promise = new Promise<T>((resolve, reject) => Object.assign(result, { resolve, reject }));
  result.promise.catch(ignore);
  return result;
}

/** Runs `action` when the signal aborts, or at once if it already has. Returns a function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, action: () => void): () => void {
  if (signal?.aborted) action();
  else signal?.addEventListener('abort', action, { once: true });
  return () => signal?.removeEventListener('abort', action);
}

export function untilAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, resolve));
}

/** Stops waiting when the signal aborts. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const forget = onAbort(signal, () => reject(signal?.reason));
    void work.then(resolve, reject).finally(forget);
  });
}

/** Waits until `work` has ended in any way, but no longer than `ms`. */
export function atMost(ms: number, work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      resolve();
    };
    const timer = setTimeout(done, ms);
    work.then(done, done);
  });
}

/** Lets tasks sleep until something has changed. */
export class Condition {
  readonly #sleepers = new Set<() => void>();

  notify(): void {
    for (const wake of this.#sleepers) wake();
  }

  /** Resolves on the next `notify`, after `ms`, or when the signal aborts. */
  wait(ms: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const wake = (): void => {
        clearTimeout(timer);
        this.#sleepers.delete(wake);
        signal?.removeEventListener('abort', wake);
        resolve();
      };
      const timer = Number.isFinite(ms) ? setTimeout(wake, ms) : undefined;
      this.#sleepers.add(wake);
      signal?.addEventListener('abort', wake);
    });
  }

  /** Whether `holds` became true within `ms`. */
  async until(holds: () => boolean, ms: number, signal?: AbortSignal): Promise<boolean> {
    const deadline = performance.now() + ms;
    while (!holds()) {
      signal?.throwIfAborted();
      const left = deadline - performance.now();
      if (left <= 0) return false;
      await this.wait(left, signal);
    }
    return true;
  }
}

/** Runs a bounded number of tasks at once, and queues the others in order of arrival. With one slot it is a lock. */
export class Semaphore {
  #free: number;
  readonly #waiting = new Set<Deferred<void>>();

  constructor(
    readonly slots = 1,
    readonly queue?: { limit: number; refusal: string },
  ) {
    this.#free = slots;
  }

  get running(): number {
    return this.slots - this.#free;
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  async acquire(signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    if (this.#free > 0) {
      this.#free--;
      return;
    }
    if (this.queue && this.#waiting.size >= this.queue.limit) throw new ComitiaError('overloaded', this.queue.refusal);
    const turn = deferred();
    this.#waiting.add(turn);
    const forget = onAbort(signal, () => {
      if (this.#waiting.delete(turn)) turn.reject(signal?.reason);
    });
    await turn.promise.finally(forget);
  }

  release(): void {
    const [next] = this.#waiting;
    if (next) {
      this.#waiting.delete(next);
      next.resolve();
    } else {
      this.#free++;
    }
  }

  async run<T>(task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    await this.acquire(signal);
    try {
      return await task();
    } finally {
      this.release();
    }
  }
}

/** Disposes of something once its creator and everyone who has retained it have let go. */
export class RefCount {
  #holders = 1;

  constructor(readonly dispose: () => void) {}

  retain(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders === 0) this.dispose();
  }
}

/** Runs `task` for each item, in order, with at most `atOnce` running together. It starts no more after a failure. */
export async function forEachAtOnce<T>(
  items: readonly T[],
  atOnce: number,
  task: (item: T) => Promise<unknown>,
  signal?: AbortSignal,
): Promise<void> {
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < items.length) {
      signal?.throwIfAborted();
      await task(items[next++] as T).catch((error: unknown) => {
        next = items.length;
        throw error;
      });
    }
  };
  await Promise.all(Array.from({ length: Math.min(atOnce, items.length) }, work));
}

/** Runs `task` with a signal that aborts when either of the two signals does. */
export async function withEither<T>(
  signals: [AbortSignal, AbortSignal],
  task: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const either = new AbortController();
  const listeners = signals.map((signal) => onAbort(signal, () => either.abort(signal.reason)));
  try {
    return await task(either.signal);
  } finally {
    for (const forget of listeners) forget();
  }
}
