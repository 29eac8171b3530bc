/**
 * Queues a webhook delivery for each new log entry. Several coordinators may do this at the same time, and each entry
 * is still queued only once.
 */

import { watches } from '../../access/webhooks.js';
import { Semaphore } from '../../common/async.js';
import { Slices } from '../../common/slices.js';
import type { Delivery, Mark, Unannounced } from '../../store/deliveries.js';
import type { Store } from '../../store/store.js';
import type { Webhook } from '../../store/webhooks.js';
import { type NamedEntry, type Position, readNamedEntries } from './named-entries.js';
import { mayWant } from './webhook-filter.js';

/** Kept low, so that most of the store's connections stay free for writes. */
export const REPOSITORIES_AT_ONCE = 3;

/** Queues the deliveries for every write that was decided before the call. Returns whether there was such a write. */
export async function announceAll(store: Store, signal: AbortSignal): Promise<boolean> {
  const slots = new Semaphore(REPOSITORIES_AT_ONCE);
  for (let after = ''; ; ) {
    const repositories = await store.deliveries.unannounced(after);
    const last = repositories.at(-1);
    if (!last) return after !== '';
    // The webhooks are read after the repositories, so the list has every webhook that is older than these writes.
    const webhooks = await store.webhooks.all();
    await Promise.all(repositories.map((repository) => slots.run(() => announce(store, repository, webhooks), signal)));
    after = last.id;
  }
}

async function announce(store: Store, repository: Unannounced, webhooks: Webhook[]): Promise<void> {
  const { id, name, generation: target } = repository;
  let mark: Mark | undefined = repository;
  while (mark && mark.announced < target) {
    const start: Position = { generation: mark.announced, name: mark.announced_name };
    const { entries, end } =
      webhooks.length > 0
        ? await readNamedEntries(store, repository, start, target)
        : { entries: [], end: { generation: target, name } };
    const rows: Delivery[] = [];
    await new Slices().forEach(webhooks, (webhook) => rows.push(...deliveriesOf(webhook, repository, entries)));
    const next: Mark = { announced: end.generation, announced_name: end.name };
    const moved: boolean = await store.deliveries.announce(id, mark.announced, next, rows);
    mark = moved ? next : await store.deliveries.unannouncedOf(id);
  }
}

function deliveriesOf(webhook: Webhook, { id, deleted_at: deletedAt }: Unannounced, entries: NamedEntry[]): Delivery[] {
  const names = new Set(entries.flatMap(({ name, previousName = name }) => [name, previousName]));
  const watched = new Set([...names].filter((name) => watches(webhook, { id, name, deletedAt })));
  return entries.flatMap((entry) => {
    // A rename is delivered to the webhooks that watch either the old or the new name.
    const known = [entry.name, entry.previousName].find((name) => name !== undefined && watched.has(name));
    if (known === undefined || !mayWant(webhook, entry)) return [];
    // A tenant is not told a name outside its reach.
    const name = webhook.owner === undefined ? entry.name : known;
    const { generation, index: position, time } = entry.row;
    return { webhook: webhook.id, repo: id, generation, position, name, time, due: 0, attempts: 0, failure: null };
  });
}
