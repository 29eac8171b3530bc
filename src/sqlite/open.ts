import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import {
  CompiledQuery,
  type DatabaseConnection,
  type Driver,
  Kysely,
  type QueryResult,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
} from 'kysely';
import { Semaphore } from '../common/async.js';
import type { WorkerOptions, WorkerReply } from './worker.js';

/**
 * One connection, in a thread of its own. libsql blocks while it syncs, and a process that a busy disk keeps from
 * answering its health checks would be taken for dead.
 */
class WorkerDriver implements Driver, DatabaseConnection {
  readonly #lock = new Semaphore();
  readonly #worker: Worker;

  constructor(workerData: WorkerOptions) {
    this.#worker = new Worker(new URL('./worker.js', import.meta.url), { workerData, execArgv: [] });
  }

  async init(): Promise<void> {}

  async acquireConnection(): Promise<DatabaseConnection> {
    await this.#lock.acquire();
    return this;
  }

  async releaseConnection(): Promise<void> {
    this.#lock.release();
  }

  async beginTransaction(): Promise<void> {
    await this.executeQuery(CompiledQuery.raw('begin immediate'));
  }

  async commitTransaction(): Promise<void> {
    await this.executeQuery(CompiledQuery.raw('commit'));
  }

  async rollbackTransaction(): Promise<void> {
    await this.executeQuery(CompiledQuery.raw('rollback'));
  }

  async executeQuery<Row>({ sql, parameters }: CompiledQuery): Promise<QueryResult<Row>> {
    this.#worker.postMessage({ sql, parameters });
    const [reply] = (await once(this.#worker, 'message')) as [WorkerReply];
    if ('error' in reply) throw new Error(reply.error);
    return { rows: reply.rows as Row[], numAffectedRows: BigInt(reply.changes) };
  }

  async *streamQuery<Row>(query: CompiledQuery): AsyncIterableIterator<QueryResult<Row>> {
    yield await this.executeQuery(query);
  }

  async destroy(): Promise<void> {
    // The lock is never given back: a query that comes later has no thread to answer it.
    await this.#lock.acquire();
    this.#worker.postMessage('close');
    await once(this.#worker, 'exit');
  }
}

/** Every commit is synced. With `exclusive`, no other process can open the file while this one lives. */
export function openSqlite<Schema>(options: WorkerOptions): Kysely<Schema> {
  return new Kysely<Schema>({
    dialect: {
      createDriver: () => new WorkerDriver(options),
      createAdapter: () => new SqliteAdapter(),
      createIntrospector: (db) => new SqliteIntrospector(db),
      createQueryCompiler: () => new SqliteQueryCompiler(),
    },
  });
}
