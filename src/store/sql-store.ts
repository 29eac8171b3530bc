import { type SelectQueryBuilder, sql } from 'kysely';
import { ignore, Semaphore } from '../common/async.js';
import { ComitiaError, messageOf } from '../common/errors.js';
import { FreshReads } from '../common/fresh-reads.js';
import { type Database, type Query, UnconfirmedCommit, UniqueViolation, WritesRefused } from '../database/database.js';
import { auditOfDecision } from './audit-decision.js';
import { auditRows } from './audit-entry.js';
import { AuditLog } from './audit-log.js';
import { Credentials, HostKeys } from './credentials.js';
import { Deliveries } from './deliveries.js';
import { Feed } from './feed.js';
import { FormerNames, formerNameRows } from './former-names.js';
import { Issuers } from './issuers.js';
import { entryTexts, selectLogBytes, selectLogPage } from './log-queries.js';
import { StoreMaintenance } from './maintenance.js';
import { Members } from './members.js';
import { REQUIRE_LFS } from './migrations.js';
import { POLICY_STAMP, Policies, toStampedRecord } from './policies.js';
import { isRepository, prepare, prepareLookup, type RepositoryKey } from './prepared.js';
import { PushMirrors } from './push-mirrors.js';
import { type Db, orUnavailable, preparatory, unavailable } from './query.js';
import { type Schema, toRecord, toRow } from './schema.js';
import type {
  Decision,
  DecisionRefusal,
  DecisionResult,
  IdempotencyRecord,
  LogHeader,
  LogRow,
  RepositoryQuery,
  RepositoryRecord,
  Store,
} from './store.js';
import { Usage } from './usage.js';
import { Webhooks } from './webhooks.js';

type Repositories = SelectQueryBuilder<Schema, 'repositories', Schema['repositories']>;

/** A decision's change to a repository's row. */
type Move = Schema['repositories'] & {
  raisedFloor: number | null;
  previousEpoch: number;
  previousGeneration: number;
  addedBytes: number;
  keepsSize: number;
};

/** The other columns never change, or are written without a decision. */
const DECIDED_COLUMNS = [
  'name',
  'head',
  'provisional_at',
  'replicas',
  'copies',
  'protections',
  'public',
  'epoch',
  'writer',
  'generation',
  'checksum',
  'round',
  'deleted_at',
  'forked_at',
  'lfs_objects',
  'lfs_bytes',
  'lfs_locks',
  'lfs_digest',
] as const;

/** The store on SQLite or on PostgreSQL. Each of its writes is one statement. */
export class SqlStore implements Store {
  readonly members: Members;
  readonly maintenance: StoreMaintenance;
  readonly formerNames: FormerNames;
  readonly usage: Usage;
  readonly audit: AuditLog;
  readonly webhooks: Webhooks;
  readonly deliveries: Deliveries;
  readonly feed: Feed;
  readonly pushMirrors: PushMirrors;
  readonly policies: Policies;
  readonly tokens: Credentials;
  readonly keys: Credentials;
  readonly hostKeys: HostKeys;
  readonly issuers: Issuers;
  readonly #db: Db;
  /** Readers of large log entries take turns, so that other queries find the database free. */
  readonly #largeReads = new Semaphore(2);
  readonly #move: (move: Move) => Query;
  readonly #byId: FreshReads<RepositoryRecord | undefined>;
  readonly #byName: FreshReads<RepositoryRecord | undefined>;

  constructor(
    readonly database: Database<Schema>,
    readonly clusterId: string,
    readonly close: () => Promise<void>,
  ) {
    this.#db = database.db;
    this.#move = prepareMove(this.#db);
    this.#byId = repositoryReads(database, 'id');
    this.#byName = repositoryReads(database, 'name');
    this.members = new Members(database);
    this.usage = new Usage(this.#db);
    this.audit = new AuditLog(database);
    this.webhooks = new Webhooks(database);
    this.deliveries = new Deliveries(database);
    this.feed = new Feed(database);
    this.pushMirrors = new PushMirrors(database);
    this.maintenance = new StoreMaintenance(database);
    this.formerNames = new FormerNames(this.#db);
    this.policies = new Policies(database);
    this.tokens = new Credentials(database, 'token');
    this.keys = new Credentials(database, 'key');
    this.issuers = new Issuers(database);
    this.hostKeys = new HostKeys(database);
  }

  get era(): number {
    return this.database.era;
  }

  get writeProblem(): string | undefined {
    return this.database.writeProblem;
  }

  get isShared(): boolean {
    return this.database.dialect === 'postgres';
  }

  async ping(): Promise<void> {
    await orUnavailable(this.#db.selectFrom('cluster').select('id').execute());
  }

  async requireWrites(): Promise<void> {
    if (this.writeProblem) await this.database.checkWrites?.();
    if (this.writeProblem) throw unavailable(new WritesRefused(this.writeProblem));
  }

  sync(): Promise<void> {
    return orUnavailable(this.database.sync());
  }

  /** Assigns a store without repositories to another cluster, from its next opening on. Returns false if it has any. */
  async handOver(clusterId: string): Promise<boolean> {
    const update = this.#db
      .updateTable('cluster')
      .set({ id: clusterId })
      .where(({ not, exists }) => not(exists(this.#db.selectFrom('repositories').select('id'))));
    return (await orUnavailable(update.executeTakeFirst())).numUpdatedRows > 0;
  }

  async byId(id: string): Promise<RepositoryRecord | undefined> {
    // PostgreSQL refuses a string that holds a NUL, and no stored ID has one.
    return id.includes('\0') ? undefined : this.#byId.get(id);
  }

  async byIds(ids: string[]): Promise<RepositoryRecord[]> {
    return ids.length === 0 ? [] : records(this.#db.selectFrom('repositories').selectAll().where('id', 'in', ids));
  }

  byName(name: string): Promise<RepositoryRecord | undefined> {
    return this.#byName.get(name);
  }

  async list({
    prefix,
    search = '',
    deleted,
    after = { name: '', id: '' },
    limit,
  }: RepositoryQuery): Promise<RepositoryRecord[]> {
    if ((prefix + search).includes('\0')) return [];
    const pattern = `%${search.toLowerCase().replace(/[!%_]/g, '!$&')}%`;
    return records(
      created(this.#db)
        .$if(search !== '', (query) => query.where(sql<boolean>`lower(name) like ${pattern} escape '!'`))
        .where('deleted_at', deleted ? 'is not' : 'is', null)
        .where('name', '>=', prefix > after.name ? prefix : after.name)
        // Names are ASCII, so this bound sorts after every name that has the prefix.
        .where('name', '<', `${prefix}\x7f`)
        .where((row) => row.or([row('name', '>', after.name), row('id', '>', after.id)]))
        .orderBy('name')
        .orderBy('id')
        .limit(limit),
    );
  }

  scan(afterId: string, limit: number): Promise<RepositoryRecord[]> {
    return records(created(this.#db).where('id', '>', afterId).orderBy('id').limit(limit));
  }

  async reserve(record: RepositoryRecord): Promise<void> {
    const insert = this.#db.insertInto('repositories').values(toRow(record));
    await preparatory(insert.onConflict((conflict) => conflict.column('id').doNothing()).execute());
  }

  async raiseEpoch(id: string, from: number, to: number, writer: string | null): Promise<RepositoryRecord | undefined> {
    const raise = this.#db.updateTable('repositories').set({ epoch: to, writer }).where('id', '=', id);
    const row = await preparatory(raise.where('epoch', '=', from).returningAll().executeTakeFirst());
    return row && toRecord(row);
  }

  async decide(decision: Decision): Promise<DecisionResult> {
    const { previous, next, era, entries, answers, formerNames = [] } = decision;
    const { id, generation, round, checksum } = next;
    const texts = await entryTexts(entries);
    const time = Date.now();
    const move = this.#move({
      ...toRow(next),
      raisedFloor: next.logFloor > previous.logFloor ? next.logFloor : null,
      previousEpoch: previous.epoch,
      previousGeneration: previous.generation,
      addedBytes: decision.addedBytes ?? 0,
      keepsSize: Number(decision.addedBytes !== undefined),
    });
    const rows = texts.map((entry, position) => ({ repo: id, generation, position, round, checksum, time, entry }));
    try {
      const inserts = [
        { table: 'log', rows },
        { table: 'answers', rows: answers.map(answerRow) },
        formerNameRows(id, formerNames),
        auditRows(auditOfDecision(decision)),
        ...(next.lfs && !previous.lfs ? [REQUIRE_LFS] : []),
      ];
      const moved = await this.database.updateThenInsert(move, inserts, era);
      // The decision stands whatever becomes of this, and the next rename trims again.
      if (moved && formerNames.length > 0) await this.formerNames.trim(id).catch(ignore);
      return { kind: moved ? 'decided' : 'fenced' };
    } catch (error) {
      if (error instanceof UnconfirmedCommit) {
        throw new ComitiaError('outcome_unknown', `the store did not confirm the decision: ${messageOf(error)}`);
      }
      return this.#refusalFor(error, answers).catch((later: unknown) => ({
        kind: 'failed',
        error: ComitiaError.from(later),
      }));
    }
  }

  /** Explains an error after which nothing has changed. */
  async #refusalFor(error: unknown, answers: IdempotencyRecord[]): Promise<DecisionRefusal> {
    if (error instanceof UniqueViolation) {
      for (const answer of answers) if (await this.answer(answer.id)) return { kind: 'duplicate', id: answer.id };
      if (/live_names|repositories\.name/.test(error.message)) return { kind: 'name_taken' };
    }
    return { kind: 'failed', error: unavailable(error) };
  }

  async confirmHead({ id, epoch, generation }: RepositoryRecord): Promise<boolean> {
    const confirm = this.#db.updateTable('repositories').set({ provisional_at: null }).where('id', '=', id);
    const unchanged = confirm.where('epoch', '=', epoch).where('generation', '=', generation);
    return (await orUnavailable(unchanged.executeTakeFirst())).numUpdatedRows > 0;
  }

  roundAt(id: string, generation: number): Promise<{ round: string; checksum: string } | undefined> {
    const entries = this.#db.selectFrom('log').where('repo', '=', id).where('generation', '=', generation);
    return orUnavailable(entries.select(['round', 'checksum']).limit(1).executeTakeFirst());
  }

  log(id: string, after: number, limit: number): Promise<LogRow[]> {
    return selectLogPage(this.#db, id, after, limit);
  }

  logBytes(id: string, entry: LogHeader, range: [start: number, length: number]): Promise<Buffer | undefined> {
    return this.#largeReads.run(() => selectLogBytes(this.database, id, entry, range));
  }

  async answer(id: string): Promise<IdempotencyRecord | undefined> {
    const row = await orUnavailable(this.#db.selectFrom('answers').selectAll().where('id', '=', id).executeTakeFirst());
    if (!row) return undefined;
    const { fingerprint, outcome, reply } = row;
    return {
      id,
      fingerprint,
      outcome: outcome ? JSON.parse(outcome) : undefined,
      reply: reply ? JSON.parse(reply) : undefined,
    };
  }

  async remember(answer: IdempotencyRecord): Promise<IdempotencyRecord> {
    const row = answerRow(answer);
    const upsert = this.#db
      .insertInto('answers')
      .values(row)
      .onConflict((conflict) =>
        conflict
          .column('id')
          .doUpdateSet({ reply: row.reply })
          .where('answers.reply', 'is', null)
          .where('answers.outcome', '=', row.outcome ?? ''),
      );
    const { numInsertedOrUpdatedRows } = await orUnavailable(upsert.executeTakeFirst());
    return numInsertedOrUpdatedRows ? answer : ((await this.answer(answer.id)) ?? answer);
  }
}

function answerRow({ id, fingerprint, outcome, reply }: IdempotencyRecord): Schema['answers'] {
  const json = (value: unknown): string | null => (value === undefined ? null : JSON.stringify(value));
  return { id, fingerprint, time: Date.now(), outcome: json(outcome), reply: json(reply) };
}

function prepareMove(db: Db): (move: Move) => Query {
  return prepare<Move>((value) =>
    db
      .updateTable('repositories')
      .set(Object.fromEntries(DECIDED_COLUMNS.map((column) => [column, value(column)])))
      .set('log_floor', sql`coalesce(${value('raisedFloor')}, log_floor)`)
      .set('git_bytes', sql`git_bytes + ${value('addedBytes')}`)
      .set('measured', sql`measured * ${value('keepsSize')}`)
      .where('id', '=', value('id'))
      .where('epoch', '=', value('previousEpoch'))
      .where('generation', '=', value('previousGeneration'))
      .where('purged', '=', sql.lit(0)),
  );
}

function repositoryReads(
  database: Database<Schema>,
  by: RepositoryKey['by'],
): FreshReads<RepositoryRecord | undefined> {
  const all = database.db.selectFrom('repositories').selectAll().select(POLICY_STAMP);
  const lookUp = prepareLookup(database, (value) => all.where(isRepository(by, value)));
  return new FreshReads(async (value) => {
    const row = await lookUp(value);
    return row && toStampedRecord(row);
  });
}

/** Literals, not parameters, let the database use its partial indexes. */
function created(db: Db): Repositories {
  return db
    .selectFrom('repositories')
    .selectAll()
    .where('generation', '>', sql.lit(0))
    .where('purged', '=', sql.lit(0));
}

async function records(query: Repositories): Promise<RepositoryRecord[]> {
  return (await orUnavailable(query.execute())).map(toRecord);
}
