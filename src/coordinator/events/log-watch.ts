import { Condition } from '../../common/async.js';
import type { Store } from '../../store/store.js';

const READ_AT_ONCE = 500;

interface Waiter {
  repo: string;
  after: number;
  news: Condition;
}

/** The readers that wait for a log to grow. They share their looks at the store, and only those with news wake. */
export class LogWatch {
  readonly #waiters = new Set<Waiter>();

  /** Resolves once the repository may be past the generation `after`, and at the latest after `ms`. */
  async wait(repo: string, after: number, ms: number, signal: AbortSignal): Promise<void> {
    const waiter = { repo, after, news: new Condition() };
    this.#waiters.add(waiter);
    await waiter.news.wait(ms, signal);
    this.#waiters.delete(waiter);
  }

  wakeAll(): void {
    for (const { news } of this.#waiters) news.notify();
  }

  async look(store: Store): Promise<void> {
    const repos = [...new Set(Array.from(this.#waiters, (waiter) => waiter.repo))];
    const generations = new Map<string, number>();
    try {
      while (repos.length > 0)
        for (const { id, generation } of await store.byIds(repos.splice(-READ_AT_ONCE)))
          generations.set(id, generation);
    } catch {
      // Each then reports the store's failure to its own client.
      return this.wakeAll();
    }
    for (const { repo, after, news } of this.#waiters) if ((generations.get(repo) ?? 0) > after) news.notify();
  }
}
