import Database from 'libsql';
import type { Lookup } from './database.js';

/**
 * A second connection to an SQLite file, on the calling thread. Finding one row takes less time than a message to
 * another thread does, and never waits for that thread's syncs. It sees a commit only once the commit is synced.
 */
export class SqliteReader {
  readonly #database: Database.Database;
  readonly #statements = new Map<string, Database.Statement>();

  constructor(path: string) {
    this.#database = new Database(path);
    this.#database.exec('pragma busy_timeout = 0; pragma query_only = on');
  }

  /** It throws rather than wait for a lock. */
  lookUp<Row>({ sql, parameters }: Lookup): Row | undefined {
    const statement = this.#statements.get(sql) ?? this.#database.prepare(sql);
    this.#statements.set(sql, statement);
    return statement.get(parameters) as Row | undefined;
  }

  /** libsql keeps the connection open until its statements have been collected as garbage. */
  close(): void {
    this.#database.close();
  }
}
