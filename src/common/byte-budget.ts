import { type Deferred, deferred, onAbort } from './async.js';

interface Waiter {
  bytes: number;
  turn: Deferred<void>;
}

/**
 * Bounds the bytes that tasks hold at once. No owner holds more than `share`, so an owner whose tasks are stuck leaves
 * room for the others. Owners take turns, and each owner's tasks start in order of arrival.
 */
export class ByteBudget {
  #free: number;
  readonly #held = new Map<string, number>();
  /** The owner whose turn is next comes first. */
  readonly #waiting = new Map<string, Set<Waiter>>();

  constructor(
    total: number,
    readonly share: number,
  ) {
    this.#free = total;
  }

  /** Resolves to the function that gives the bytes back. A task that is larger than the share counts as the share. */
  async acquire(owner: string, size: number, signal?: AbortSignal): Promise<() => void> {
    signal?.throwIfAborted();
    const waiter = { bytes: Math.min(size, this.share), turn: deferred() };
    const queue = this.#waiting.get(owner) ?? new Set();
    this.#waiting.set(owner, queue.add(waiter));
    const forget = onAbort(signal, () => {
      if (!queue.delete(waiter)) return;
      if (queue.size === 0) this.#waiting.delete(owner);
      waiter.turn.reject(signal?.reason);
      this.#admit();
    });
    this.#admit();
    await waiter.turn.promise.finally(forget);
    return () => {
      this.#count(owner, -waiter.bytes);
      this.#admit();
    };
  }

  #admit(): void {
    for (const [owner, queue] of this.#waiting) {
      const [first] = queue as Iterable<Waiter> as [Waiter];
      if ((this.#held.get(owner) ?? 0) + first.bytes > this.share) continue;
      // Smaller tasks may not pass this one, or it could wait for ever.
      if (first.bytes > this.#free) return;
      this.#count(owner, first.bytes);
      first.turn.resolve();
      queue.delete(first);
      this.#waiting.delete(owner);
      if (queue.size > 0) this.#waiting.set(owner, queue);
    }
  }

  #count(owner: string, bytes: number): void {
    this.#free -= bytes;
    const held = (this.#held.get(owner) ?? 0) + bytes;
    if (held === 0) this.#held.delete(owner);
    else this.#held.set(owner, held);
  }
}
