import pg from 'pg';
import { deferred } from '../../common/async.js';

export interface Statement {
  sql: string;
  parameters?: readonly unknown[];
}

export interface Result {
  rows: Record<string, unknown>[];
  /** The number of rows that the statement returned or changed. */
  count: number;
}

/** What became of a pipeline. */
export interface Reply {
  /** The results of the statements that completed. */
  results: Result[];
  /** Why the next statement has no result. */
  error?: Error;
  /** A warning that the server gave during the last statement. */
  warning?: string;
}

const TYPES = new pg.TypeOverrides();
TYPES.setTypeParser(pg.types.builtins.INT8, Number);

/**
 * Statements that travel in one message and are answered in one. node-postgres would wait for each statement, and a
 * process that froze between two of them would hold its locks. The client calls the `handle` methods.
 */
export class Pipeline implements pg.Submittable {
  readonly #ended = deferred<Reply>();
  readonly #reply: Reply = { results: [] };
  #columns: { name: string; parse(text: string): unknown }[] = [];
  #rows: Result['rows'] = [];

  constructor(readonly statements: Statement[]) {}

  /** It never rejects. */
  get reply(): Promise<Reply> {
    return this.#ended.promise;
  }

  submit(connection: pg.Connection): void {
    connection.stream.cork();
    for (const { sql, parameters = [] } of this.statements) {
      const values = parameters.map((value) => (value == null || Buffer.isBuffer(value) ? value : String(value)));
      connection.parse({ name: '', text: sql, types: [] }, true);
      connection.bind({ values }, true);
      connection.describe({ type: 'P' }, true);
      connection.execute({}, true);
    }
    connection.sync();
    connection.stream.uncork();
  }

  handleRowDescription({ fields }: { fields: pg.FieldDef[] }): void {
    this.#columns = fields.map(({ name, dataTypeID }) => ({ name, parse: TYPES.getTypeParser(dataTypeID) as never }));
  }

  handleDataRow({ fields }: { fields: (string | null)[] }): void {
    const row: Record<string, unknown> = {};
    for (const [index, { name, parse }] of this.#columns.entries()) {
      const text = fields[index] ?? null;
      row[name] = text === null ? null : parse(text);
    }
    this.#rows.push(row);
  }

  handleCommandComplete({ text }: { text: string }): void {
    this.#reply.results.push({ rows: this.#rows, count: Number(/\d+$/.exec(text)?.[0] ?? 0) });
    this.#rows = [];
  }

  handleNotice({ code, message }: { code?: string; message?: string }): void {
    const isInLast = this.#reply.results.length === this.statements.length - 1;
    // The class 00 is mere information.
    if (isInLast && !code?.startsWith('00')) this.#reply.warning = message;
  }

  handleError(error: Error): void {
    this.#ended.resolve({ results: [...this.#reply.results], error });
  }

  handleReadyForQuery(): void {
    this.#ended.resolve(this.#reply);
  }
}
