import { Condition } from '../../common/async.js';
import type { Store } from '../../store/store.js';

const READ_AT_ONCE = 500;

interface Waiter {
  repo: string;
  after: number;
  grew: Condition;
}

/**
 * The long polls that wait for a repository's log to grow. They share their queries of the store, and a poll is woken
 * only when its own repository has a new generation.
 */
export class LogWatch {
  readonly #waiters = new Set<Waiter>();

  /** Resolves once the repository may be past the generation `after`, and at the latest after `ms`. */
  async wait(repo: string, after: number, ms: number, signal: AbortSignal): Promise<void> {
    const waiter = { repo, after, grew: new Condition() };
    this.#waiters.add(waiter);
    await waiter.grew.wait(ms, signal);
    this.#waiters.delete(waiter);
  }

  wakeAll(): void {
    for (const { grew } of this.#waiters) grew.notify();
  }

  async poll(store: Store): Promise<void> {
    const repos = [...new Set(Array.from(this.#waiters, (waiter) => waiter.repo))];
    const generations = new Map<string, number>();
    try {
      while (repos.length > 0)
        for (const { id, generation } of await store.byIds(repos.splice(-READ_AT_ONCE)))
          generations.set(id, generation);
    } catch {
      // Each reader then queries the store itself, and reports the failure to its own client.
      return this.wakeAll();
    }
    for (const { repo, after, grew } of this.#waiters) if ((generations.get(repo) ?? 0) > after) grew.notify();
  }
}
