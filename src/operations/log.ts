import type { LogPage } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { entryView } from '../coordinator/events/entry-view.js';
import type { Events } from '../coordinator/events/events.js';
import { type LookupDeps, lookUpRepository, notFound, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';

const DEFAULT_LIMIT = 100;
const MAX_LIMIT = 1000;
const MAX_WAIT_SECONDS = 300;

export interface LogDeps extends LookupDeps {
  readonly draining: boolean;
  events: Events;
}

/**
 * Reads a page of the log. With `wait`, an empty page is held back until there is an entry or that many seconds pass.
 */
export async function readLog(
  deps: LogDeps,
  repo: Repo,
  query: PageQuery & { after?: number; wait?: number },
  signal: AbortSignal,
): Promise<LogPage> {
  const { store, events } = deps;
  const found = await lookUpRepository(deps, repo);
  if (!found) throw notFound(repo);
  const { id } = found;
  const after =
    query.cursor === undefined ? (query.after ?? found.logFloor) : Number(fromCursor(query.cursor, /^\d{1,15}$/));
  const deadline = performance.now() + Math.min(query.wait ?? 0, MAX_WAIT_SECONDS) * 1000;
  for (;;) {
    const entries = await store.log(id, after, Math.min(query.limit ?? DEFAULT_LIMIT, MAX_LIMIT));
    // The record is read after the entries, so `logFloor` shows any pruning that has removed some of them.
    const { logFloor, generation, deletedAt } = (await store.byId(id)) ?? found;
    if (after < logFloor) {
      throw new ComitiaError(
        'log_gap',
        `the log begins after generation ${logFloor}: older entries have expired (--retention)`,
        {
          oldest: logFloor + 1,
        },
      );
    }
    const last = entries.at(-1)?.generation ?? after;
    const left = deadline - performance.now();
    if (entries.length > 0 || left <= 0 || deletedAt !== null || deps.draining || signal.aborted) {
      return {
        entries: entries.map((entry) => entryView(id, entry)),
        next: last < generation ? toCursor(String(last)) : undefined,
      };
    }
    if (last >= generation) await events.watch.wait(id, generation, left, signal);
  }
}
