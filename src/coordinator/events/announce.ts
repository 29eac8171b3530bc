/** Turns new log entries into deliveries. Any number of coordinators may do it at once: each entry is queued once. */

import { covers } from '../../access/authorize.js';
import { Semaphore } from '../../common/async.js';
import type { Delivery, Mark, Unannounced } from '../../store/deliveries.js';
import type { Store, StoredLogEntry } from '../../store/store.js';
import type { Webhook } from '../../store/webhooks.js';

const ENTRIES_AT_ONCE = 100;
/** Leaves most of the store's connections to writes. */
const REPOSITORIES_AT_ONCE = 3;

/** Covers every write that was decided before it began. Returns whether there was any. */
export async function announceAll(store: Store, signal: AbortSignal): Promise<boolean> {
  const slots = new Semaphore(REPOSITORIES_AT_ONCE);
  for (let after = ''; ; ) {
    const repositories = await store.deliveries.unannounced(after);
    const last = repositories.at(-1);
    if (!last) return after !== '';
    // Read second, so that it has every webhook that is older than one of these writes.
    const webhooks = await store.webhooks.all();
    await Promise.all(repositories.map((news) => slots.run(() => announce(store, news, webhooks), signal)));
    after = last.id;
  }
}

export async function announceOne(store: Store, id: string): Promise<void> {
  const news = await store.deliveries.unannouncedOf(id);
  if (news) await announce(store, news, await store.webhooks.all());
}

async function announce(store: Store, news: Unannounced, webhooks: Webhook[]): Promise<void> {
  const { id: repo, generation: target } = news;
  const isFor = (webhook: Webhook, name: string | null): boolean =>
    name !== null && covers(webhook, { id: repo, name });
  let mark: Mark | undefined = news;
  while (mark && mark.announced < target) {
    const read: StoredLogEntry[] = webhooks.length > 0 ? await store.log(repo, mark.announced, ENTRIES_AT_ONCE) : [];
    const entries = read.filter((entry) => entry.generation <= target);
    const rows: Delivery[] = [];
    let before: string | null = mark.announced_name;
    for (const { generation, index: position, time, name: given } of entries) {
      const name: string = given ?? before ?? news.name;
      // A rename is news to those who watch either name.
      for (const { id: webhook } of webhooks.filter((each) => isFor(each, name) || isFor(each, before)))
        rows.push({ webhook, repo, generation, position, name, time, due: 0, attempts: 0, failure: null });
      before = name;
    }
    const last = entries.at(-1);
    const next: Mark = { announced: last?.generation ?? target, announced_name: last ? before : news.name };
    const moved: boolean = await store.deliveries.announce(repo, mark.announced, next, rows);
    mark = moved ? next : await store.deliveries.unannouncedOf(repo);
  }
}
