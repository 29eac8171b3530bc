import { Condition } from './async.js';

/** Lets any number of tasks run together, or one task alone. A task that waits to run alone holds back later tasks. */
export class SharedLock {
  readonly #changed = new Condition();
  #sharers = 0;
  #isClaimed = false;

  async shared<T>(task: () => Promise<T>): Promise<T> {
    while (this.#isClaimed) await this.#changed.wait(Number.POSITIVE_INFINITY);
    this.#sharers++;
    try {
      return await task();
    } finally {
      if (--this.#sharers === 0) this.#changed.notify();
    }
  }

  async exclusive<T>(task: () => Promise<T>): Promise<T> {
    while (this.#isClaimed) await this.#changed.wait(Number.POSITIVE_INFINITY);
    this.#isClaimed = true;
    try {
      while (this.#sharers > 0) await this.#changed.wait(Number.POSITIVE_INFINITY);
      return await task();
    } finally {
      this.#isClaimed = false;
      this.#changed.notify();
    }
  }
}
