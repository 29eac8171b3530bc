import { type Compilable, Kysely, PostgresDialect } from 'kysely';
import pg from 'pg';
import { ignore } from '../common/async.js';
import { messageOf } from '../common/errors.js';
import { type Database, type Rows, UnconfirmedCommit, UniqueViolation } from './database.js';

const CONNECTIONS = 8;
/** How long to wait for a server that accepts connections but does not answer. */
const QUERY_TIMEOUT_MS = 10_000;
const CONNECT_MS = 3000;

/**
 * Runs on each new connection. It turns `synchronous_commit` on whatever the server's default is, since a commit could
 * otherwise be lost. It also reads the server's start time, which reveals a restart or a failover.
 */
const SESSION_SETUP = `select pg_postmaster_start_time()::text as started, pg_is_in_recovery() as standby,
  set_config('synchronous_commit', case current_setting('synchronous_commit')
    when 'remote_apply' then 'remote_apply' else 'on' end, false),
  set_config('default_transaction_isolation', 'read committed', false),
  set_config('idle_in_transaction_session_timeout', '${QUERY_TIMEOUT_MS}', false)`;

/** A pool that replaces broken connections, so the server may restart at any time. */
export class Postgres<Schema> implements Database<Schema> {
  readonly dialect = 'postgres';
  readonly db: Kysely<Schema>;
  era = 0;
  /** A query that must return a row on every new connection, and the error message if it does not. */
  guard?: { sql: string; parameters: unknown[]; refusal: string };
  readonly #pool: pg.Pool;
  readonly #initialized = new WeakSet<pg.PoolClient>();
  #started?: string;

  constructor(connectionString: string) {
    const types = new pg.TypeOverrides();
    types.setTypeParser(pg.types.builtins.INT8, Number);
    this.#pool = new pg.Pool({
      connectionString,
      types,
      max: CONNECTIONS,
      application_name: 'comitia',
      keepAlive: true,
      connectionTimeoutMillis: CONNECT_MS,
      query_timeout: QUERY_TIMEOUT_MS,
      idleTimeoutMillis: 300_000,
    });
    this.#pool.on('error', ignore);
    const pool = { connect: () => this.#connect(), end: () => this.#pool.end() };
    this.db = new Kysely<Schema>({ dialect: new PostgresDialect({ pool: pool as never }) });
  }

  async updateThenInsert(update: Compilable, inserts: Rows[], era?: number): Promise<boolean> {
    const { sql, parameters } = update.compile();
    const values = [...parameters];
    const steps = inserts.flatMap(({ table, rows, onConflict }, index) => {
      if (rows.length === 0) return [];
      const source = `json_populate_recordset(null::${table}, $${values.push(JSON.stringify(rows))})`;
      const upsert = onConflict ? ` on conflict ${onConflict}` : '';
      return `, step${index} as (insert into ${table} select * from ${source} where exists (select from gate)${upsert})`;
    });
    const client = await this.#connect();
    try {
      // A restart is noticed only when a connection is opened, so the era can be checked only now.
      if (era !== undefined && era !== this.era) return false;
      const { rows } = await client.query(
        `with gate as (${sql} returning 1)${steps.join('')} select from gate`,
        values,
      );
      return rows.length > 0;
    } catch (error) {
      const code = error instanceof pg.DatabaseError ? (error.code ?? '') : '';
      if (code === '23505') throw new UniqueViolation(messageOf(error));
      // These SQLSTATE classes mean that the statement was refused. Any other error may have come after its commit.
      throw /^(22|23|25|40|42)/.test(code) ? error : new UnconfirmedCommit(messageOf(error));
    } finally {
      client.release();
    }
  }

  /** A connection on which a query has failed is not used again, since it may still be busy with that query. */
  async #connect(): Promise<{ query(sql: string, values?: unknown[]): Promise<pg.QueryResult>; release(): void }> {
    const client = await this.#pool.connect();
    let failed = false;
    const connection = {
      query: (sql: string, values?: unknown[]): Promise<pg.QueryResult> =>
        client.query(sql, values).catch((error: unknown) => {
          failed = true;
          throw error;
        }),
      release: (): void => client.release(failed),
    };
    if (this.#initialized.has(client)) return connection;
    client.on('error', ignore);
    try {
      await this.#initialize(client);
    } catch (error) {
      client.release(true);
      throw error;
    }
    return connection;
  }

  async #initialize(client: pg.PoolClient): Promise<void> {
    const [{ started, standby }] = (await client.query(SESSION_SETUP)).rows;
    if (standby) throw new Error('it is a standby, which may be behind');
    if (this.guard && (await client.query(this.guard.sql, this.guard.parameters)).rows.length === 0) {
      throw new Error(this.guard.refusal);
    }
    if (this.#started !== undefined && started !== this.#started) this.era++;
    this.#started = started;
    this.#initialized.add(client);
  }
}
