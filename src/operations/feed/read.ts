import type { Grant } from '../../access/grant.js';
import type { FeedEvent, FeedQuery } from '../../api/events.js';
import { ComitiaError } from '../../common/errors.js';
import { stringifyFragments } from '../../common/json-parts.js';
import { eventView } from '../../coordinator/events/entry-view.js';
import type { Events } from '../../coordinator/events/events.js';
import type { FeedPosition } from '../../store/feed.js';
import { fragmentsOf } from '../../store/log-reader.js';
import type { Store } from '../../store/store.js';
import type { PageQuery } from '../paging.js';
import { openCursor } from './cursor.js';
import { type Found, type Page, readPage, type Selection } from './page.js';

const DEFAULT_LIMIT = 100;
const MAX_LIMIT = 1000;
const MAX_WAIT_SECONDS = 300;
/** A search that takes longer answers with an empty page, and with a cursor to go on. */
const SEARCH_MS = 1000;

export interface FeedDeps {
  readonly draining: boolean;
  store: Store;
  events: Events;
}

/**
 * Yields the JSON text of a page of the feed, which is never held whole because an entry can be of any size. With
 * `wait`, an empty page is held back until there is an event or that many seconds pass.
 */
export async function* readFeed(
  deps: FeedDeps,
  query: FeedQuery & PageQuery & { wait?: number },
  callerGrant: Grant,
  signal: AbortSignal,
): AsyncGenerator<string> {
  const { store, events } = deps;
  const { prefix = '', from = 'oldest', limit = DEFAULT_LIMIT, wait = 0 } = query;
  const { position, grant, cursorAt } = await openCursor(store, query.cursor, callerGrant);
  await events.updateFeed();
  const start = position ?? (await store.feed.edge(from === 'now' ? 'last' : 'first'));
  if (!start) throw new ComitiaError('unavailable', 'the store has just lost its feed');
  const selection = { prefix, grant, limit: Math.min(limit, MAX_LIMIT), isNew: !position && from === 'oldest' };
  const { found, end, hasMore } = await awaitPage(
    deps,
    start,
    selection,
    Math.min(wait, MAX_WAIT_SECONDS) * 1000,
    signal,
  );

  yield '{"events":[';
  for (const [index, event] of found.entries()) {
    if (index > 0) yield ',';
    yield* stringifyFragments(viewOf(store, event));
  }
  const resume = cursorAt(end);
  yield `],${hasMore ? `"next":"${resume}",` : ''}"resume":"${resume}"}`;
}

async function awaitPage(
  deps: FeedDeps,
  start: FeedPosition,
  selection: Selection,
  waitMs: number,
  signal: AbortSignal,
): Promise<Page> {
  const began = performance.now();
  for (let position = start; ; ) {
    const page = await readPage(deps.store, position, selection);
    const left = began + (page.hasMore ? Math.max(waitMs, SEARCH_MS) : waitMs) - performance.now();
    if (page.found.length > 0 || left <= 0 || deps.draining || signal.aborted) return page;
    position = page.end;
    if (!page.hasMore) await deps.events.feedWatch.wait(selection.prefix, position.seq, left, signal);
  }
}

async function* viewOf(store: Store, { repoId, entry, repo, ...more }: Found): AsyncGenerator<Partial<FeedEvent>> {
  yield* eventView(repoId, repo, entry, fragmentsOf(store, repoId, entry));
  yield more;
}
