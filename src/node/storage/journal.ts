import { ComitiaError, messageOf } from '../../common/errors.js';
import { parseInSlices, stringifyInSlices } from '../../common/json-parts.js';
import { type Migration, migrate } from '../../database/migrate.js';
import { Sqlite } from '../../database/sqlite.js';
import type { RefChange } from '../../protocol/ref-table.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { IdRange } from '../../rpc/state-digest.js';

/** All that is needed to finish a round after a crash. */
export interface JournalRecord {
  epoch: number;
  sequence: number;
  metadata: ReplicaMetadata;
  changes: RefChange[];
  /** Values that refs had only in the middle of the round. The log names them too, so their objects must be kept. */
  passed?: string[];
  /** The round's new objects, unless they are in the replica's packs already. The pack may be thin. */
  pack?: Buffer;
}

export interface History {
  /** The replica's metadata after its last committed round. */
  metadata?: ReplicaMetadata;
  /** The committed rounds that Git's files may not have yet, oldest first. */
  unsynced: JournalRecord[];
  precommitted?: JournalRecord;
  epoch: number;
}

interface Schema {
  identity: { name: string; cluster_id: string | null };
  fences: { repo: string; epoch: number };
  /**
   * `facts` is a `ReplicaMetadata` as JSON, and `body` is the rest of the `JournalRecord`. A checkpoint keeps only a
   * replica's newest committed record, and clears its `body`.
   */
  records: { repo: string; generation: number; committed: number; facts: string; body: string | null };
  /** A record's pack has a row of its own, so that committing the record does not write the pack again. */
  packs: { repo: string; generation: number; pack: Uint8Array };
}

const MIGRATIONS: Migration[] = [
  [
    'create table identity (name text not null, cluster_id text)',
    'create table fences (repo text primary key, epoch integer not null) without rowid',
    `create table records (
       repo text not null, generation integer not null, committed integer not null, facts text not null, body text,
       primary key (repo, generation))`,
    'create index precommitted on records (repo) where committed = 0',
  ],
  [
    `create table packs (
       repo text not null, generation integer not null, pack blob not null, primary key (repo, generation))`,
  ],
];

/**
 * The node's write-ahead log: each replica's epoch, and its precommitted and committed rounds. Every write is synced.
 */
export class Journal {
  readonly #sqlite: Sqlite<Schema>;
  readonly #db: Sqlite<Schema>['db'];
  #clusterId: string | null = null;

  private constructor(path: string) {
    this.#sqlite = new Sqlite({ path, exclusive: true });
    this.#db = this.#sqlite.db;
  }

  static async open(path: string, name: string): Promise<Journal> {
    const journal = new Journal(path);
    const db = journal.#db;
    try {
      await migrate(journal.#sqlite, MIGRATIONS);
      const identity = await db.selectFrom('identity').selectAll().executeTakeFirst();
      if (!identity) await db.insertInto('identity').values({ name }).execute();
      else if (identity.name !== name) throw new Error(`it belongs to the node ${identity.name}, not to ${name}`);
      journal.#clusterId = identity?.cluster_id ?? null;
      return journal;
    } catch (error) {
      await db.destroy();
      const why = messageOf(error).replace('database is locked', 'another node is using it');
      throw new Error(`cannot open the journal ${path}: ${why}`);
    }
  }

  get clusterId(): string {
    return this.#clusterId ?? '';
  }

  /** A node belongs to the first cluster that calls it. */
  async join(clusterId: string): Promise<void> {
    if (this.#clusterId === null) {
      await this.#db.updateTable('identity').set({ cluster_id: clusterId }).where('cluster_id', 'is', null).execute();
      this.#clusterId = (await this.#db.selectFrom('identity').selectAll().executeTakeFirstOrThrow()).cluster_id;
    }
    if (this.#clusterId !== clusterId) {
      const message = `it belongs to the cluster ${this.#clusterId}, and the store to ${clusterId}`;
      throw new ComitiaError('unavailable', message, { reason: 'foreign' });
    }
  }

  async history(repo: string): Promise<History> {
    const fence = await this.#db.selectFrom('fences').select('epoch').where('repo', '=', repo).executeTakeFirst();
    const history: History = { unsynced: [], epoch: fence?.epoch ?? 0 };
    const rows = await this.#db
      .selectFrom('records')
      .leftJoin('packs', (on) =>
        on.onRef('packs.repo', '=', 'records.repo').onRef('packs.generation', '=', 'records.generation'),
      )
      .select(['committed', 'facts', 'body', 'pack'])
      .where('records.repo', '=', repo)
      .orderBy('records.generation')
      .execute();
    for (const { committed, facts, body, pack } of rows) {
      if (committed) history.metadata = JSON.parse(facts);
      if (body === null) continue;
      const record: JournalRecord = { ...(await parseInSlices<JournalRecord>(body)), metadata: JSON.parse(facts) };
      if (pack) record.pack = Buffer.from(pack);
      if (committed) history.unsynced.push(record);
      else history.precommitted = record;
    }
    return history;
  }

  async summaries(repos: string[]): Promise<Map<string, { metadata?: ReplicaMetadata; precommitted?: number }>> {
    const rows = await this.#db
      .selectFrom('records')
      .select(['repo', 'generation', 'committed', 'facts'])
      .where('repo', 'in', repos)
      .orderBy('generation')
      .execute();
    const summaries = new Map<string, { metadata?: ReplicaMetadata; precommitted?: number }>();
    for (const { repo, generation, committed, facts } of rows) {
      const news = committed ? { metadata: JSON.parse(facts) } : { precommitted: generation };
      summaries.set(repo, { ...summaries.get(repo), ...news });
    }
    return summaries;
  }

  /** The repositories that have a precommitted round. */
  async unresolved(): Promise<string[]> {
    const rows = await this.#db.selectFrom('records').select('repo').where('committed', '=', 0).execute();
    return rows.map((row) => row.repo);
  }

  /** The repositories with committed rounds that Git's files may not have yet. */
  async uncheckpointed(): Promise<string[]> {
    const committed = this.#db.selectFrom('records').where('committed', '=', 1).where('body', 'is not', null);
    return (await committed.select('repo').distinct().orderBy('repo').execute()).map((row) => row.repo);
  }

  /** A page of the repositories that have a committed round, in the order of their IDs. */
  listRepositories(after: string, limit: number): Promise<{ repo: string; generation: number }[]> {
    const held = this.#db.selectFrom('records').where('committed', '=', 1).where('repo', '>', after).groupBy('repo');
    const columns = held.select(({ fn }) => ['repo' as const, fn.max('generation').as('generation')]);
    return columns.orderBy('repo').limit(limit).execute();
  }

  /** The newest committed state of each repository in the range, as the text that `digestOf` takes. */
  async stateLines({ after, through = '~', limit }: IdRange): Promise<string> {
    // Beside `max`, SQLite takes a bare column from the row that has the maximum.
    const newest = `select repo, max(generation) as generation, facts from records
      where committed = 1 and repo > ? and repo <= ? group by repo order by repo limit ?`;
    const line = "repo || ' ' || generation || ' ' || (facts ->> 'checksum') || ' ' || (facts ->> 'round') || ';'";
    const sql = `select string_agg(${line}, '' order by repo) as lines from (${newest})`;
    const { rows } = await this.#sqlite.run([{ sql, parameters: [after, through, limit] }]);
    return (rows[0] as { lines: string | null }).lines ?? '';
  }

  async fence(repo: string, epoch: number): Promise<void> {
    await this.#db.replaceInto('fences').values({ repo, epoch }).execute();
  }

  async precommit(repo: string, record: JournalRecord): Promise<void> {
    await this.#sqlite.run(await insertion(repo, record, 0));
  }

  async commit(repo: string, generation: number): Promise<void> {
    const sql = 'update records set committed = 1 where repo = ? and generation = ?';
    await this.#sqlite.run([{ sql, parameters: [repo, generation] }]);
  }

  async abort(repo: string): Promise<void> {
    await this.#sqlite.run(abortion(repo));
  }

  /** Commits a state that came without a round, such as a copy from a peer. It supersedes a precommitted round. */
  async install(repo: string, record: JournalRecord): Promise<void> {
    await this.#sqlite.run([...abortion(repo), ...(await insertion(repo, record, 1))]);
  }

  /** Drops the records up to `generation`, the newest committed generation. Git's files must be synced first. */
  async checkpoint(repo: string, generation: number): Promise<void> {
    const parameters = [repo, generation];
    await this.#sqlite.run([
      { sql: 'delete from packs where repo = ? and generation <= ?', parameters },
      { sql: 'delete from records where repo = ? and generation < ?', parameters },
      { sql: 'update records set body = null where repo = ? and generation = ?', parameters },
    ]);
  }

  /** Deletes the records of a replica that is gone from the disk. Its epoch stays, so old writers remain fenced. */
  async forget(repo: string): Promise<void> {
    await this.#sqlite.run(
      ['packs', 'records'].map((table) => ({ sql: `delete from ${table} where repo = ?`, parameters: [repo] })),
    );
  }

  /** Rewrites the journal's files, so that nothing is left in them of the packs that have been deleted. */
  async scrub(): Promise<void> {
    await this.#sqlite.run([{ sql: 'vacuum', parameters: [] }]);
  }

  close(): Promise<void> {
    return this.#db.destroy();
  }
}

type Statement = { sql: string; parameters: unknown[] };

async function insertion(
  repo: string,
  { metadata, pack, ...body }: JournalRecord,
  committed: number,
): Promise<Statement[]> {
  const { generation } = metadata;
  const parameters = [repo, generation, committed, JSON.stringify(metadata), await stringifyInSlices(body)];
  const record = { sql: 'insert into records values (?, ?, ?, ?, ?)', parameters };
  if (!pack) return [record];
  // The pack may be a view of a far larger buffer, all of which would be copied to SQLite's thread.
  return [record, { sql: 'insert into packs values (?, ?, ?)', parameters: [repo, generation, new Uint8Array(pack)] }];
}

function abortion(repo: string): Statement[] {
  const held = 'from records where repo = ? and committed = 0';
  return [
    { sql: `delete from packs where repo = ? and generation in (select generation ${held})`, parameters: [repo, repo] },
    { sql: `delete ${held}`, parameters: [repo] },
  ];
}
