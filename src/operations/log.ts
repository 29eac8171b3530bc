import type { LogEntryView } from '../api/types.js';
import { stringifyFragments } from '../common/json-parts.js';
import { entryView } from '../coordinator/events/entry-view.js';
import type { Events } from '../coordinator/events/events.js';
import { entryExpired, fragmentsOf, type LogFragment } from '../store/log-reader.js';
import { LOG_PAGE_BYTES, type LogRow, type RepositoryRecord } from '../store/store.js';
import { type LookupDeps, lookUpRepository, notFound, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';

const DEFAULT_LIMIT = 100;
const MAX_LIMIT = 1000;
const MAX_WAIT_SECONDS = 300;
/** A generation. A cursor into one entry also has the entry's index, and the number of its updates to skip. */
const POSITION = /^\d{1,15}( \d{1,9} \d{1,9})?$/;

export interface LogDeps extends LookupDeps {
  readonly draining: boolean;
  events: Events;
}

export interface LogQuery extends PageQuery {
  after?: number;
  wait?: number;
  /** The most updates to show of each entry. */
  preview?: number;
}

/**
 * Yields the JSON text of a page of the log. A page ends only between generations, and a generation can be of any size,
 * so the text is never held whole. With `wait`, an empty page is held back until there is an entry or that many seconds
 * pass.
 */
export async function* readLog(
  deps: LogDeps,
  repo: Repo,
  query: LogQuery,
  signal: AbortSignal,
): AsyncGenerator<string> {
  const found = await lookUpRepository(deps, repo);
  if (!found) throw notFound(repo);
  const position = query.cursor === undefined ? [] : fromCursor(query.cursor, POSITION).split(' ').map(Number);
  const [after = query.after ?? found.logFloor, index, skip] = position;
  const preview = query.preview === undefined ? undefined : Math.min(query.preview, MAX_LIMIT);
  const textOf = (row: LogRow): AsyncGenerator<string> =>
    stringifyFragments(
      preview === undefined && skip === undefined
        ? entryView(found.id, row, fragmentsOf(deps.store, found.id, row))
        : previewOf(deps, found.id, row, skip ?? 0, preview ?? DEFAULT_LIMIT),
    );

  yield '{"entries":[';
  if (index !== undefined) {
    const row = (await readRows(deps, found, after, 1)).rows.find((each) => each.index === index);
    if (row) yield* textOf(row);
    return yield ']}';
  }

  const limit = Math.min(query.limit ?? DEFAULT_LIMIT, MAX_LIMIT);
  let page = await awaitRows(deps, found, after, limit, Math.min(query.wait ?? 0, MAX_WAIT_SECONDS) * 1000, signal);
  let [last, count, length] = [after, 0, 0];
  for (;;) {
    for (const row of page.rows) {
      if (count++ > 0) yield ',';
      for await (const text of textOf(row)) {
        length += text.length;
        yield text;
      }
      last = row.generation;
    }
    if (last >= page.record.generation) return yield ']}';
    // A preview is smaller than what the store has read, so it goes on until its own page is full.
    if (preview === undefined || page.rows.length === 0 || count >= limit || length >= LOG_PAGE_BYTES) break;
    signal.throwIfAborted();
    page = await readRows(deps, found, last, limit - count);
  }
  yield `],"next":"${toCursor(String(last))}"}`;
}

interface Rows {
  rows: LogRow[];
  /** The repository as it was just after the rows were read. */
  record: RepositoryRecord;
}

async function readRows({ store }: LogDeps, found: RepositoryRecord, after: number, limit: number): Promise<Rows> {
  const rows = await store.log(found.id, after, limit);
  // The record is read after the entries, so `logFloor` shows any pruning that has removed some of them.
  const record = (await store.byId(found.id)) ?? found;
  if (after < record.logFloor) throw entryExpired(record.logFloor);
  return { rows, record };
}

async function awaitRows(
  deps: LogDeps,
  found: RepositoryRecord,
  after: number,
  limit: number,
  waitMs: number,
  signal: AbortSignal,
): Promise<Rows> {
  for (const deadline = performance.now() + waitMs; ; ) {
    const page = await readRows(deps, found, after, limit);
    const { generation, deletedAt } = page.record;
    const left = deadline - performance.now();
    if (page.rows.length > 0 || left <= 0 || deletedAt !== null || deps.draining || signal.aborted) return page;
    if (after >= generation) await deps.events.watch.wait(found.id, generation, left, signal);
  }
}

/** Yields an entry with at most `most` of its updates, after the first `skip`. */
async function* previewOf(
  { store }: LogDeps,
  repoId: string,
  row: LogRow,
  skip: number,
  most: number,
): AsyncGenerator<Partial<LogEntryView>> {
  const end = skip + most;
  let seen = 0;
  let stated: number | undefined;
  async function* shown(): AsyncGenerator<LogFragment> {
    for await (const fragment of fragmentsOf(store, repoId, row)) {
      const { updates } = fragment;
      stated ??= fragment.updateCount;
      yield { ...fragment, updates: updates?.slice(Math.max(0, skip - seen), Math.max(0, end - seen)) };
      seen += updates?.length ?? 0;
      // An entry that states its number of updates has nothing after them.
      if (stated !== undefined && updates && seen >= end) return;
    }
  }
  yield* entryView(repoId, row, shown());
  const updateCount = stated ?? seen;
  const moreUpdates = updateCount > end ? toCursor(`${row.generation - 1} ${row.index} ${end}`) : undefined;
  yield { updateCount, moreUpdates, transaction: row.round };
}
