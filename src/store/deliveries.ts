import { sql } from 'kysely';
import type { Database } from '../database/database.js';
import { selectLogRow } from './log-queries.js';
import { type Db, orUnavailable, preparatory } from './query.js';
import type { LogRow } from './records.js';
import type { Schema } from './schema.js';

/** A log entry that a webhook is yet to be sent. `name` is the repository's, just after that write. */
export type Delivery = Schema['deliveries'];

/** How far a repository's log has been turned into deliveries, and what it was called at that generation. */
export interface Mark {
  announced: number;
  announced_name: string | null;
}

export interface Unannounced extends Mark {
  id: string;
  name: string;
  generation: number;
  deleted_at: number | null;
}

export interface Backlog {
  pending: number;
  oldest: number;
  failure: string | null;
}

const AT_ONCE = 200;

/**
 * The queue of webhook deliveries. A decision does no extra work for it: raising the generation puts the repository
 * into the partial index `unannounced`. So the search for new log entries costs the same however many repositories are
 * idle.
 */
export class Deliveries {
  readonly #db: Db;

  constructor(readonly database: Database<Schema>) {
    this.#db = database.db;
  }

  /** A page of the repositories whose newest log entries have not been queued yet, in the order of their IDs. */
  unannounced(afterId: string): Promise<Unannounced[]> {
    return orUnavailable(this.#unannounced().where('id', '>', afterId).orderBy('id').limit(AT_ONCE).execute());
  }

  unannouncedOf(id: string): Promise<Unannounced | undefined> {
    return orUnavailable(this.#unannounced().where('id', '=', id).executeTakeFirst());
  }

  /**
   * Moves the mark and queues the deliveries atomically. If the mark is not at `from`, it does nothing and returns
   * false.
   */
  announce(id: string, from: number, to: Mark, rows: Delivery[]): Promise<boolean> {
    const move = this.#db.updateTable('repositories').set(to).where('id', '=', id).where('announced', '=', from);
    return preparatory(this.database.updateThenInsert(move.compile(), [{ table: 'deliveries', rows }]));
  }

  /** The repository whose delivery has been due the longest, leaving out the `busy` repositories. */
  async nextRepository(webhook: string, busy: string[]): Promise<string | undefined> {
    const due = this.#db.selectFrom('deliveries').where('webhook', '=', webhook).where('due', '<=', Date.now());
    const oldest = due
      .where('repo', 'not in', ['', ...busy])
      .orderBy('due')
      .orderBy('time');
    return (await orUnavailable(oldest.select('repo').limit(1).executeTakeFirst()))?.repo;
  }

  first(webhook: string, repo: string): Promise<Delivery | undefined> {
    const queue = this.#db.selectFrom('deliveries').selectAll().where('webhook', '=', webhook).where('repo', '=', repo);
    return orUnavailable(queue.orderBy('generation').orderBy('position').limit(1).executeTakeFirst());
  }

  /** Returns undefined once the entry has been pruned from the log. */
  entryOf({ repo, generation, position }: Delivery): Promise<LogRow | undefined> {
    return selectLogRow(this.#db, { repo, generation, position });
  }

  async finish({ webhook, repo, generation, position }: Delivery): Promise<void> {
    const all = this.#db.deleteFrom('deliveries');
    await orUnavailable(all.where((row) => row.and({ webhook, repo, generation, position })).execute());
  }

  async fail({ webhook, repo, generation, position, attempts }: Delivery, failure: string, due: number): Promise<void> {
    const note = this.#db.updateTable('deliveries').set({ attempts: attempts + 1, failure, due });
    await orUnavailable(note.where((row) => row.and({ webhook, repo, generation, position })).execute());
  }

  /** Delays the repository's later deliveries until this delivery is due, which keeps them in order. */
  async holdBack({ webhook, repo, due }: Delivery): Promise<void> {
    const delay = this.#db.updateTable('deliveries').set({ due }).where('due', '<', due);
    await orUnavailable(delay.where((row) => row.and({ webhook, repo })).execute());
  }

  async backlogs(): Promise<Map<string, Backlog>> {
    const sums = this.#db
      .selectFrom('deliveries')
      .select(({ fn }) => [
        'webhook',
        fn.countAll<number>().as('pending'),
        fn.min('time').as('oldest'),
        fn.max('failure').as('failure'),
      ]);
    return new Map((await orUnavailable(sums.groupBy('webhook').execute())).map((row) => [row.webhook, row]));
  }

  /** Gives up on the deliveries of entries from before this time. Returns how many it has dropped. */
  async prune(before: number): Promise<number> {
    const old = this.#db.deleteFrom('deliveries').where('time', '<', before);
    return Number((await orUnavailable(old.executeTakeFirst())).numDeletedRows);
  }

  #unannounced() {
    return this.#db
      .selectFrom('repositories')
      .select(['id', 'name', 'generation', 'deleted_at', 'announced', 'announced_name'])
      .where(sql<boolean>`announced < generation`)
      .$castTo<Unannounced>();
  }
}
