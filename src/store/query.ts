import type { Kysely } from 'kysely';
import { ComitiaError, messageOf } from '../common/errors.js';
import type { Schema } from './schema.js';

export type Db = Kysely<Schema>;

/** Any failure of the query becomes `unavailable`. */
export function orUnavailable<T>(query: Promise<T>): Promise<T> {
  return query.catch((error: unknown) => Promise.reject(unavailable(error)));
}

export function unavailable(error: unknown): ComitiaError {
  return new ComitiaError('unavailable', `the store does not answer: ${messageOf(error)}`);
}
