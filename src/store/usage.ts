import { sql } from 'kysely';
import { Slices } from '../common/slices.js';
import { type Db, orUnavailable } from './query.js';
import type { RepositoryRecord } from './records.js';
import { toRecord } from './schema.js';

const ROWS_AT_ONCE = 2000;

export interface Sums {
  repositories: number;
  git: number;
  lfs: number;
  unmeasured: number;
}

export const NO_USAGE: Readonly<Sums> = { repositories: 0, git: 0, lfs: 0, unmeasured: 0 };

export function addSums(one: Sums, other: Sums): Sums {
  return {
    repositories: one.repositories + other.repositories,
    git: one.git + other.git,
    lfs: one.lfs + other.lfs,
    unmeasured: one.unmeasured + other.unmeasured,
  };
}

/** The sizes of repositories, as their rows have them. */
export class Usage {
  constructor(readonly db: Db) {}

  /** Adds up the live repositories whose names have the prefix. With a `filter`, each row must be read. */
  async sum(prefix: string, filter?: (repo: { id: string; name: string }) => boolean): Promise<Sums> {
    if (prefix.includes('\0')) return NO_USAGE;
    // Names are ASCII, so the upper bound sorts after every name that has the prefix.
    const live = this.db
      .selectFrom('repositories')
      .where('generation', '>', sql.lit(0))
      .where('deleted_at', 'is', null)
      .where('name', '<', `${prefix}\x7f`);
    if (!filter) {
      const sumOf = (term: string) => sql<number>`cast(coalesce(sum(${sql.raw(term)}), 0) as bigint)`;
      const terms = { repositories: '1', git: 'git_bytes', lfs: 'lfs_bytes', unmeasured: '1 - measured' };
      const sums = live
        .where('name', '>=', prefix)
        .select(Object.entries(terms).map(([key, term]) => sumOf(term).as(key)));
      return await orUnavailable(sums.$castTo<Sums>().executeTakeFirstOrThrow());
    }
    const page = live.select(['id', 'name', 'git_bytes', 'lfs_bytes', 'measured']).orderBy('name').limit(ROWS_AT_ONCE);
    let sums = NO_USAGE;
    for (let query = page.where('name', '>=', prefix); ; ) {
      const rows = await orUnavailable(query.execute());
      await new Slices().forEach(rows, (row) => {
        if (filter(row))
          sums = addSums(sums, {
            repositories: 1,
            git: row.git_bytes,
            lfs: row.lfs_bytes,
            unmeasured: 1 - row.measured,
          });
      });
      const last = rows[ROWS_AT_ONCE - 1];
      if (!last) return sums;
      query = page.where('name', '>', last.name);
    }
  }

  /** Some of the repositories that have not been measured, in the order of their IDs. */
  async unmeasured(afterId: string, limit: number): Promise<RepositoryRecord[]> {
    const due = this.db
      .selectFrom('repositories')
      .selectAll()
      .where('measured', '=', sql.lit(0))
      .where('purged', '=', sql.lit(0));
    return (await orUnavailable(due.where('id', '>', afterId).orderBy('id').limit(limit).execute())).map(toRecord);
  }

  /**
   * Stores the size that a replica had at the record's generation, and keeps what later writes have added. If another
   * measurement has lowered the size meanwhile, that one stands.
   */
  async note({ id, gitBytes, isMeasured }: RepositoryRecord, bytes: number): Promise<void> {
    const update = this.db
      .updateTable('repositories')
      .set((column) => ({ measured: 1, git_bytes: column('git_bytes', '+', bytes - gitBytes) }))
      .where('id', '=', id)
      .where('measured', '=', Number(isMeasured))
      .where('git_bytes', '>=', gitBytes);
    await orUnavailable(update.execute());
  }
}
