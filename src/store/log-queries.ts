import { type RawBuilder, sql } from 'kysely';
import { stringifyInSlices } from '../common/json-parts.js';
import { Slices } from '../common/slices.js';
import type { Database } from '../database/database.js';
import { type Db, orUnavailable } from './query.js';
import { LOG_PAGE_BYTES, type LogEntry, type LogHeader, type LogRow } from './records.js';
import type { Schema } from './schema.js';

/** The most bytes of entries that one query returns. The entries beyond them stay unread. */
const READ_BYTES = 2 * LOG_PAGE_BYTES;
/** An entry with more updates than this is stored with their number, and with the updates last. */
const COUNTED_UPDATES = 1000;

/** Both databases know the size of a value without reading the value. */
const BYTES = sql<number>`octet_length(entry)`;

type Found = Omit<LogHeader, 'index'> & { position: number; entry: string | null };

/** The texts that the store keeps of these entries. */
export async function entryTexts(entries: LogEntry[]): Promise<string[]> {
  const slices = new Slices();
  const texts: string[] = [];
  for (const entry of entries) {
    const { updates, ...rest } = entry;
    const stored = updates.length > COUNTED_UPDATES ? { ...rest, updateCount: updates.length, updates } : entry;
    texts.push(await stringifyInSlices(stored, slices));
  }
  return texts;
}

export async function selectLogPage(db: Db, repo: string, after: number, limit: number): Promise<LogRow[]> {
  const later = db.selectFrom('log').where('repo', '=', repo).where('generation', '>', after);
  // This is one statement. With two, pruning in between could shorten a page, which would look like the last page.
  const first = later.select('generation').orderBy('generation').limit(limit).as('first');
  const last = db.selectFrom(first).select(({ fn }) => fn.max('first.generation').as('generation'));
  const sizes = later.where('generation', '<=', last).select(['generation', 'position', BYTES.as('bytes')]);
  const sums = db
    .selectFrom(sizes.as('sizes'))
    .selectAll()
    .select([
      sql<number>`sum(bytes) over (order by generation, position)`.as('through'),
      sql<number>`sum(bytes) over (order by generation) - sum(bytes) over (partition by generation)`.as('earlier'),
    ]);
  const page = db
    .selectFrom(sums.as('sums'))
    .innerJoin('log', (join) =>
      join
        .on('log.repo', '=', repo)
        .onRef('log.generation', '=', 'sums.generation')
        .onRef('log.position', '=', 'sums.position'),
    )
    .where('earlier', '<', sql.lit(LOG_PAGE_BYTES))
    .select(['sums.generation', 'sums.position', 'time', 'round', 'bytes', entryWithin(sql`through`).as('entry')]);
  return (await orUnavailable(page.orderBy('sums.generation').orderBy('sums.position').execute())).map(toLogRow);
}

export async function selectLogRow(
  db: Db,
  key: { repo: string; generation: number; position: number },
): Promise<LogRow | undefined> {
  const query = db
    .selectFrom('log')
    .where((row) => row.and(key))
    .select(['generation', 'position', 'time', 'round', BYTES.as('bytes'), entryWithin(BYTES).as('entry')]);
  const found = await orUnavailable(query.executeTakeFirst());
  return found && toLogRow(found);
}

export async function selectLogBytes(
  { db, dialect }: Database<Schema>,
  repo: string,
  { generation, index: position, round }: LogHeader,
  [start, length]: [start: number, length: number],
): Promise<Buffer | undefined> {
  const bytes = dialect === 'postgres' ? sql`convert_to(entry, 'UTF8')` : sql`cast(entry as blob)`;
  const query = db
    .selectFrom('log')
    .where((row) => row.and({ repo, generation, position, round }))
    .select(sql<ArrayBuffer>`substr(${bytes}, ${start + 1}, ${length})`.as('piece'));
  const found = await orUnavailable(query.executeTakeFirst());
  return found && Buffer.from(found.piece);
}

function entryWithin(bytes: RawBuilder<unknown>): RawBuilder<string | null> {
  return sql`case when ${bytes} <= ${sql.lit(READ_BYTES)} then entry end`;
}

function toLogRow({ position: index, entry, ...rest }: Found): LogRow {
  return entry === null ? { ...rest, index, isUnread: true } : { ...rest, index, ...JSON.parse(entry) };
}
