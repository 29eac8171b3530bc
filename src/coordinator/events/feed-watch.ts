import { Condition } from '../../common/async.js';
import type { Store } from '../../store/store.js';

/** After more new rows than this, every reader looks for itself. */
const MAX_ROWS = 5000;

interface Waiter {
  prefix: string;
  /** No row up to this number is news to the reader. */
  seen: number;
  grew: Condition;
}

/** The long polls that wait for the feed. They share their queries, and a poll is woken only for its own prefix. */
export class FeedWatch {
  readonly #waiters = new Set<Waiter>();

  constructor(readonly updateFeed: () => Promise<void>) {}

  /** Resolves once a row after the number `seen` may have this prefix, and at the latest after `ms`. */
  async wait(prefix: string, seen: number, ms: number, signal: AbortSignal): Promise<void> {
    const waiter = { prefix, seen, grew: new Condition() };
    this.#waiters.add(waiter);
    await waiter.grew.wait(ms, signal);
    this.#waiters.delete(waiter);
  }

  wakeAll(): void {
    for (const { grew } of this.#waiters) grew.notify();
  }

  async poll({ feed }: Store): Promise<void> {
    const waiters = [...this.#waiters];
    if (waiters.length === 0) return;
    try {
      await this.updateFeed();
      const last = (await feed.edge('last'))?.seq ?? -1;
      const after = waiters.reduce((least, { seen }) => Math.min(least, seen), last);
      if (last - after > MAX_ROWS) return this.wakeAll();
      const rows = after < last ? await feed.namesIn(after, last) : [];
      const names = rows.flatMap(({ name, previous_name }) => [name, previous_name ?? name]);
      for (const waiter of waiters) {
        const { prefix, seen, grew } = waiter;
        // A feed that has become shorter belongs to a store that has gone back in time.
        if (seen > last || (seen < last && names.some((name) => name.startsWith(prefix)))) grew.notify();
        waiter.seen = last;
      }
    } catch {
      // Each reader then queries the store itself, and reports the failure to its own client.
      this.wakeAll();
    }
  }
}
