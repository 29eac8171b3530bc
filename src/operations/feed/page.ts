/** Finds the next events of the feed that a reader may see. */

import { seesEvent } from '../../access/feed.js';
import type { Grant } from '../../access/grant.js';
import { ComitiaError } from '../../common/errors.js';
import { countThatFills } from '../../common/page-size.js';
import { Slices } from '../../common/slices.js';
import { SYSTEM } from '../../coordinator/write/write.js';
import type { FeedPosition, FeedRow } from '../../store/feed.js';
import type { LogRow, RepositoryRecord, Store } from '../../store/store.js';

/** One query looks at no more rows than this, however few of them have the prefix. */
const SPAN = 5000;

export interface Selection {
  prefix: string;
  grant: Grant;
  limit: number;
  /** The reader has no cursor yet, so it has missed nothing if old entries have expired. */
  isNew: boolean;
}

export interface Found {
  repoId: string;
  entry: LogRow;
  repo: string;
  previousName?: string;
  purged?: true;
}

export interface Page {
  found: Found[];
  end: FeedPosition;
  hasMore: boolean;
}

/** A row that the reader may see, with those of its names that the reader may know. */
interface Visible extends Pick<Found, 'repo' | 'previousName'> {
  row: FeedRow;
  record: RepositoryRecord;
}

export async function readPage(store: Store, start: FeedPosition, selection: Selection): Promise<Page> {
  const { prefix, limit, isNew } = selection;
  const [first, ...rows] = await store.feed.read(start.seq, prefix, { span: SPAN, limit });
  if (first?.seq !== start.seq || first.stamp !== start.stamp) {
    const oldest = await store.feed.edge('first');
    if (isNew && oldest) return { found: [], end: oldest, hasMore: true };
    throw feedGap(oldest && start.seq < oldest.seq ? 'expired' : 'rolled_back');
  }
  const visible = await visibleOf(store, rows, selection);
  const page = visible.slice(0, countThatFills(visible.map(({ row }) => row)));
  const entries = await Promise.all(page.map(({ row }) => store.feed.entryOf(row)));
  const found = page.flatMap(({ row, record, ...names }, index): Found[] => {
    const entry = entries[index];
    if (entry) return [{ repoId: row.repo, entry, ...names }];
    if (record.purged)
      return isLastOf(record, row)
        ? [{ repoId: row.repo, entry: deletionOf(record), repo: names.repo, purged: true }]
        : [];
    if (isNew) return [];
    throw feedGap('expired');
  });
  const isCut = page.length < visible.length;
  const end = (isCut ? page.at(-1)?.row : rows.at(-1)) ?? start;
  return { found, end, hasMore: isCut || end.seq < ((await store.feed.edge('last'))?.seq ?? 0) };
}

async function visibleOf(store: Store, rows: FeedRow[], { prefix, grant }: Selection): Promise<Visible[]> {
  const ids = [...new Set(rows.map(({ repo }) => repo))];
  const records = new Map((await store.byIds(ids)).map((record) => [record.id, record]));
  const visible: Visible[] = [];
  await new Slices().forEach(rows, (row) => {
    const record = records.get(row.repo);
    if (!record) return;
    const known = (name: string | null): string | undefined =>
      name && seesEvent(grant, record, name, row.time || Date.now()) ? name : undefined;
    const [name, previousName] = [known(row.name), known(row.previous_name)];
    const repo = name ?? previousName;
    if (repo?.startsWith(prefix) || previousName?.startsWith(prefix))
      visible.push({ row, record, repo: repo as string, previousName });
  });
  return visible;
}

function isLastOf({ generation }: RepositoryRecord, row: FeedRow): boolean {
  return row.generation === generation && row.position === 0;
}

/** What is left to say of a repository whose log has been purged. */
function deletionOf({ generation, round, deletedAt }: RepositoryRecord): LogRow {
  return { type: 'delete', actor: SYSTEM, updates: [], generation, index: 0, time: deletedAt ?? 0, round, bytes: 0 };
}

function feedGap(reason: 'expired' | 'rolled_back'): ComitiaError {
  const why =
    reason === 'expired'
      ? 'events after this cursor have expired (--retention)'
      : 'the store has gone back in time since it gave out this cursor, or the cursor is from another cluster';
  return new ComitiaError('feed_gap', `${why}: take a new cursor with from=now, and then list the repositories`, {
    reason,
  });
}
