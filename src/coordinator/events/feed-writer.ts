/** Appends new log entries to the feed. Several coordinators may do this at once, and each entry is added only once. */

import { Semaphore } from '../../common/async.js';
import type { FeedAddition, NewFeedRow, Unfed } from '../../store/feed.js';
import type { Store } from '../../store/store.js';
import { REPOSITORIES_AT_ONCE } from './announce.js';
import { readNamedEntries } from './named-entries.js';

/** Appends every entry that was announced before the call. */
export async function feedAll(store: Store, signal: AbortSignal): Promise<void> {
  const slots = new Semaphore(REPOSITORIES_AT_ONCE);
  for (let after = ''; ; ) {
    let behind = await store.feed.unfed(after);
    const last = behind.at(-1);
    if (!last) return;
    // A repository that is written to all the time must not keep the others waiting.
    const targets = new Map(behind.map(({ id, announced }) => [id, announced]));
    while (behind.length > 0) {
      await store.feed.append(
        await Promise.all(behind.map((repo) => slots.run(() => additionOf(store, repo), signal))),
      );
      behind = (await store.feed.unfedAmong([...targets.keys()])).filter(({ id, fed }) => fed < (targets.get(id) ?? 0));
    }
    after = last.id;
  }
}

async function additionOf(store: Store, repository: Unfed): Promise<FeedAddition> {
  const { id: repo, fed: from, fed_name: name, announced } = repository;
  const { entries, end, hasGap } = await readNamedEntries(store, repository, { generation: from, name }, announced);
  const rows = entries.map(
    ({ row: { generation, index: position, time, bytes }, name, previousName = null }): NewFeedRow => ({
      repo,
      generation,
      position,
      name,
      previous_name: previousName,
      time,
      bytes,
    }),
  );
  if (!hasGap) return { repo, from, to: end, rows };
  // A row without an entry tells readers of the loss. For expired entries it is expired too, and soon pruned.
  const generation = (rows[0]?.generation ?? announced + 1) - 1;
  const lastName = repository.name || name || '';
  const previousName = lastName === name ? null : name;
  const time = repository.purged ? Date.now() : 0;
  const gap = { repo, generation, position: 0, name: lastName, previous_name: previousName, time, bytes: 0 };
  return { repo, from, to: end, rows: [gap, ...rows] };
}
