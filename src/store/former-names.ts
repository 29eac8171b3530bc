import { sql } from 'kysely';
import type { Rows } from '../database/database.js';
import { type FormerName, MAX_FORMER_NAMES, newestNames } from '../protocol/former-names.js';
import { type Db, orUnavailable } from './query.js';

/**
 * Records, for each name that has been given up, the repository that had it last. A decision writes the row when a
 * rename or a deletion frees the name. While another repository has the name, the row is ignored. It is replaced when
 * that repository gives the name up in turn.
 */
export class FormerNames {
  constructor(readonly db: Db) {}

  lastHolder(name: string): Promise<{ repo: string; time: number } | undefined> {
    return orUnavailable(
      this.db.selectFrom('former_names').select(['repo', 'time']).where('name', '=', name).executeTakeFirst(),
    );
  }

  /**
   * For each repository, the names that it was the last to have and that are free now. Without any, it has no entry.
   */
  async of(ids: string[]): Promise<Map<string, FormerName[]>> {
    const found = new Map<string, FormerName[]>();
    if (ids.length === 0) return found;
    const holders = this.db
      .selectFrom('repositories')
      .select('id')
      .where(sql<boolean>`repositories.name = former_names.name and generation > 0 and deleted_at is null`);
    const all = this.db.selectFrom('former_names').selectAll().where('repo', 'in', ids);
    for (const { repo, ...former } of await orUnavailable(
      all.where(({ not, exists }) => not(exists(holders))).execute(),
    )) {
      found.set(repo, newestNames([...(found.get(repo) ?? []), former]));
    }
    return found;
  }

  /** Forgets a repository's oldest former names, beyond the limit. */
  async trim(repo: string): Promise<void> {
    const newestFirst = this.db.selectFrom('former_names').where('repo', '=', repo).orderBy('time', 'desc');
    const oldestKept = newestFirst
      .select('time')
      .limit(1)
      .offset(MAX_FORMER_NAMES - 1);
    await orUnavailable(
      this.db.deleteFrom('former_names').where('repo', '=', repo).where('time', '<', oldestKept).execute(),
    );
  }
}

const LATER_WINS =
  '(name) do update set repo = excluded.repo, time = excluded.time where former_names.time < excluded.time';

/** The later holder wins, so a rebuild or a restore may bring the repositories back in any order. */
export function formerNameRows(repo: string, names: FormerName[]): Rows {
  return { table: 'former_names', rows: names.map(({ name, time }) => ({ name, repo, time })), onConflict: LATER_WINS };
}
