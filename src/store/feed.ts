/**
 * One order for the log entries of all repositories. As in the audit log, an entry is numbered only once it is
 * committed, by one process at a time, so a reader that has passed a number never misses a lower one.
 */

import { randomBytes } from 'node:crypto';
import { sql } from 'kysely';
import type { Database, Query } from '../database/database.js';
import { selectLogRow } from './log-queries.js';
import { type Db, orUnavailable, preparatory } from './query.js';
import type { LogRow } from './records.js';
import type { Schema } from './schema.js';

export type FeedRow = Schema['feed'];
/** A place in the feed. A store that has gone back in time gives a number out again, but with another stamp. */
export type FeedPosition = Pick<FeedRow, 'seq' | 'stamp'>;
export type NewFeedRow = Omit<FeedRow, keyof FeedPosition>;

/** A repository whose log is ahead of the feed. */
export interface Unfed {
  id: string;
  name: string;
  purged: number;
  announced: number;
  fed: number;
  fed_name: string | null;
}

/** The rows that take a repository's mark from the generation `from` to `to`. */
export interface FeedAddition {
  repo: string;
  from: number;
  to: { generation: number; name: string | null };
  rows: NewFeedRow[];
}

const REPOSITORIES_AT_ONCE = 50;
const ROWS_AT_ONCE = 500;

/**
 * The feed follows the mark `announced` of the deliveries, so a decision does no work for it. Raising that mark, which
 * release 0.1 does too, puts the repository into the partial index `unfed`.
 */
export class Feed {
  readonly #db: Db;

  constructor(readonly database: Database<Schema>) {
    this.#db = database.db;
  }

  /** Gives an empty feed its first row, which stands for everything that has been announced so far. */
  async begin(): Promise<void> {
    const isEmpty = sql`not exists (select 1 from feed)`;
    const skip = sql`update repositories set fed = announced, fed_name = announced_name where ${isEmpty}
      and id in (select id from repositories where fed < announced limit ${sql.lit(ROWS_AT_ONCE)})`;
    const origin = sql`insert into feed (seq, stamp, repo, generation, position, name, time, bytes)
      select 0, ${newStamp()}, '', 0, 0, '', 0, 0
      where ${isEmpty} and not exists (select 1 from repositories where fed < announced)`;
    while (!(await this.edge('last')))
      await preparatory(this.database.serially([skip.compile(this.#db), origin.compile(this.#db)]));
  }

  /** The first row is never read. It is the place of a reader that has missed nothing. */
  edge(which: 'first' | 'last'): Promise<FeedPosition | undefined> {
    const rows = this.#db.selectFrom('feed').select(['seq', 'stamp']);
    return orUnavailable(
      rows
        .orderBy('seq', which === 'first' ? 'asc' : 'desc')
        .limit(1)
        .executeTakeFirst(),
    );
  }

  /** A page of the repositories whose log is ahead of the feed, in the order of their IDs. */
  unfed(afterId: string): Promise<Unfed[]> {
    return orUnavailable(this.#unfed().where('id', '>', afterId).orderBy('id').limit(REPOSITORIES_AT_ONCE).execute());
  }

  unfedAmong(ids: string[]): Promise<Unfed[]> {
    return orUnavailable(this.#unfed().where('id', 'in', ids).execute());
  }

  /** Appends the rows and moves the marks atomically. An addition whose mark is not at `from` is left out. */
  append(additions: FeedAddition[]): Promise<void> {
    const stamp = newStamp();
    const moves = additions.map(({ repo, from, to }) =>
      this.#db
        .updateTable('repositories')
        .set({ fed: to.generation, fed_name: to.name })
        .where((row) => row.and({ id: repo, fed: from }))
        .compile(),
    );
    // The moves come last, because they lock rows that decisions need.
    return preparatory(this.database.serially([...additions.flatMap((each) => this.#inserts(each, stamp)), ...moves]));
  }

  /**
   * Reads, in one snapshot, the row `from` and the following rows that have a name with this prefix. It looks at `span`
   * rows at most, and the last row that it looks at is returned too, whatever its name, unless `limit` ends the list.
   */
  read(from: number, prefix: string, { span, limit }: { span: number; limit: number }): Promise<FeedRow[]> {
    const end = sql<number>`(select max(seq) from feed where seq <= ${from + span})`;
    // Names are ASCII, so this bound sorts after every name that has the prefix.
    const hasPrefix = (column: 'name' | 'previous_name') =>
      sql<boolean>`${sql.ref(column)} between ${prefix} and ${`${prefix}\x7f`}`;
    const rows = this.#db
      .selectFrom('feed')
      .selectAll()
      .where((row) => row.between('seq', from, from + span))
      .where((row) =>
        row.or([row('seq', '=', from), row('seq', '=', end), hasPrefix('name'), hasPrefix('previous_name')]),
      );
    return orUnavailable(
      rows
        .orderBy('seq')
        .limit(limit + 1)
        .execute(),
    );
  }

  /** The names that the rows of a range have, each pair once. */
  namesIn(after: number, through: number): Promise<Pick<FeedRow, 'name' | 'previous_name'>[]> {
    const rows = this.#db.selectFrom('feed').where('seq', '>', after).where('seq', '<=', through);
    return orUnavailable(rows.select(['name', 'previous_name']).distinct().execute());
  }

  /** Returns undefined once the entry has left the log. */
  entryOf({ repo, generation, position }: FeedRow): Promise<LogRow | undefined> {
    return selectLogRow(this.#db, { repo, generation, position });
  }

  /** Drops the rows at the start that are older than `before`, except the last of them, which becomes the first row. */
  async prune(before: number, signal: AbortSignal): Promise<void> {
    const oldest = this.#db.selectFrom('feed').select(['seq', 'time']).orderBy('seq').limit(ROWS_AT_ONCE);
    while (!signal.aborted) {
      const [, ...rows] = await orUnavailable(oldest.execute());
      const young = rows.findIndex(({ time }) => time >= before);
      const kept = young < 0 ? rows.at(-1) : rows[young - 1];
      if (!kept) return;
      await orUnavailable(this.#db.deleteFrom('feed').where('seq', '<', kept.seq).execute());
    }
  }

  #inserts({ repo, from, rows }: FeedAddition, stamp: string): Query[] {
    const number = (value: number) => sql`cast(${value} as bigint)`;
    const inserts: Query[] = [];
    for (let start = 0; start < rows.length; start += ROWS_AT_ONCE) {
      const values = rows.slice(start, start + ROWS_AT_ONCE).map((row, index) => {
        const numbers = [index + 1, row.generation, row.position, row.time, row.bytes].map(number);
        return sql`(${sql.join(numbers)}, ${row.name}, ${row.previous_name})`;
      });
      const insert = sql`insert into feed (seq, generation, position, time, bytes, name, previous_name, repo, stamp)
        select (select max(seq) from feed) + column1, column2, column3, column4, column5, column6, column7, ${repo}, ${stamp}
        from (values ${sql.join(values)}) as added
        where exists (select 1 from repositories where id = ${repo} and fed = ${from})`;
      inserts.push(insert.compile(this.#db));
    }
    return inserts;
  }

  #unfed() {
    return this.#db
      .selectFrom('repositories')
      .select(['id', 'name', 'purged', 'announced', 'fed', 'fed_name'])
      .where(sql<boolean>`fed < announced`)
      .$castTo<Unfed>();
  }
}

function newStamp(): string {
  return randomBytes(6).toString('hex');
}
