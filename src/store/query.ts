import type { Kysely } from 'kysely';
import { ComitiaError, messageOf } from '../common/errors.js';
import { UnconfirmedCommit, WritesRefused } from '../database/database.js';
import type { Schema } from './schema.js';

export type Db = Kysely<Schema>;

/** A failure of the query becomes `unavailable`, or `outcome_unknown` if it is a write that may have been committed. */
export function orUnavailable<T>(query: Promise<T>): Promise<T> {
  return query.catch((error: unknown) => {
    if (!(error instanceof UnconfirmedCommit)) throw unavailable(error);
    throw new ComitiaError('outcome_unknown', `the store did not confirm the write: ${error.message}`);
  });
}

/**
 * For a write that only prepares what a client has asked for, such as raising an epoch. Any failure becomes
 * `unavailable`, because the client's own write has not been applied, whatever becomes of this one.
 */
export function preparatory<T>(write: Promise<T>): Promise<T> {
  return write.catch((error: unknown) => Promise.reject(unavailable(error)));
}

export function unavailable(error: unknown): ComitiaError {
  const what =
    error instanceof WritesRefused || error instanceof UnconfirmedCommit ? 'takes no writes' : 'does not answer';
  return new ComitiaError('unavailable', `the store ${what}: ${messageOf(error)}`);
}
