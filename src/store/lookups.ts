/** The queries with which nearly every request begins. Each is compiled once. */

import { type Compilable, type Expression, type SqlBool, sql } from 'kysely';
import type { Database } from '../database/database.js';
import { orUnavailable } from './query.js';
import type { Schema } from './schema.js';

/** Names a live repository, or any repository by its ID. */
export interface RepositoryKey {
  by: 'name' | 'id';
  value: string;
}

/** Stands for the `index`th argument of a prepared lookup. */
class Argument {
  constructor(readonly index: number) {}
}

/** Compiles the query that `build` returns, and returns a function that runs it with other values. */
export function prepareLookup<Row>(
  database: Database<Schema>,
  build: (first: Expression<string>, second: Expression<string>) => Compilable<Row>,
): (...values: string[]) => Promise<Row | undefined> {
  const query = build(sql`${new Argument(0)}`, sql`${new Argument(1)}`).compile();
  return (...values) => {
    const parameters = query.parameters.map((given) => (given instanceof Argument ? values[given.index] : given));
    return orUnavailable(database.lookUp<Row>({ sql: query.sql, parameters }));
  };
}

/** The condition for the row that a key names. Literals, not parameters, let the database use its partial indexes. */
export function isRepository(by: RepositoryKey['by'], value: Expression<string>): Expression<SqlBool> {
  return by === 'id'
    ? sql`repositories.id = ${value}`
    : sql`repositories.name = ${value} and generation > 0 and purged = 0 and deleted_at is null`;
}
