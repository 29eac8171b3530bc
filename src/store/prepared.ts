/** The queries that nearly every request makes. Building a query costs more than running it, so each is built once. */

import { type Compilable, type Expression, type SqlBool, sql } from 'kysely';
import type { Database, Query } from '../database/database.js';
import { orUnavailable } from './query.js';
import type { Schema } from './schema.js';

/** Names a live repository, or any repository by its ID. */
export interface RepositoryKey {
  by: 'name' | 'id';
  value: string;
}

/** Stands in a query for the value with this key. */
export type Placeholder<Values> = <Key extends keyof Values>(key: Key) => Expression<Values[Key]>;

class Slot<Values> {
  constructor(readonly key: keyof Values) {}
}

/** Compiles the query that `build` returns, and returns a function that fills its placeholders in. */
export function prepare<Values>(build: (value: Placeholder<Values>) => Compilable): (values: Values) => Query {
  const { sql: text, parameters } = build((key) => sql`${new Slot<Values>(key)}`).compile();
  return (values) => ({
    sql: text,
    parameters: parameters.map((given) => (given instanceof Slot ? values[given.key as keyof Values] : given)),
  });
}

/** Prepares a query that finds at most one small row through an index, and returns a function that runs it. */
export function prepareLookup<Row>(
  database: Database<Schema>,
  build: (first: Expression<string>, second: Expression<string>) => Compilable<Row>,
): (...values: string[]) => Promise<Row | undefined> {
  const queryFor = prepare<string[]>((value) => build(value(0), value(1)));
  return (...values) => orUnavailable(database.lookUp<Row>(queryFor(values)));
}

/** The condition for the row that a key names. Literals, not parameters, let the database use its partial indexes. */
export function isRepository(by: RepositoryKey['by'], value: Expression<string>): Expression<SqlBool> {
  return by === 'id'
    ? sql`repositories.id = ${value}`
    : sql`repositories.name = ${value} and generation > 0 and purged = 0 and deleted_at is null`;
}
