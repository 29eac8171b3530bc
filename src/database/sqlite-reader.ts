import Database from 'libsql';
import type { Query } from './database.js';

/**
 * A second connection to an SQLite file, on the calling thread. Finding one row takes less time than a message to
 * another thread does, and never waits for that thread's syncs. It sees a commit only once the commit is synced.
 */
export class SqliteReader {
  readonly #database: Database.Database;
  readonly #statements = new Map<string, { statement: Database.Statement; columns: string[] }>();

  constructor(path: string) {
    this.#database = new Database(path);
    this.#database.exec('pragma busy_timeout = 0; pragma query_only = on');
  }

  /** It throws rather than wait for a lock. */
  lookUp<Row>({ sql, parameters }: Query): Row | undefined {
    let prepared = this.#statements.get(sql);
    if (!prepared) {
      // libsql takes twice as long to return a row as an object.
      const statement = this.#database.prepare(sql).raw();
      prepared = { statement, columns: statement.columns().map(({ name }) => name) };
      this.#statements.set(sql, prepared);
    }
    const values = prepared.statement.get(parameters) as unknown[] | undefined;
    if (!values) return undefined;
    const row: Record<string, unknown> = {};
    for (const [index, column] of prepared.columns.entries()) row[column] = values[index];
    return row as Row;
  }

  /** libsql keeps the connection open until its statements have been collected as garbage. */
  close(): void {
    this.#database.close();
  }
}
