/**
 * Replays the answer to a request with an idempotency key whose repository is out of the token's reach, as it may be
 * after the request's own rename or deletion. Such a request has not been authorized, so this module never runs a
 * handler. It only reads the recorded answer.
 */

import { covers } from '../access/authorize.js';
import type { Grant } from '../access/grant.js';
import type { RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Idempotency } from '../coordinator/write/idempotency.js';
import type { Outcome } from '../coordinator/write/write.js';
import { describeAfterWrite, type RepositoryViewDeps } from '../operations/repository-views.js';
import type { IdempotencyKey } from '../store/store.js';
import type { Route } from './route.js';
import { repositoryView, withUrl } from './routes/repositories.js';

export interface ReplayDeps extends RepositoryViewDeps {
  idempotency: Idempotency;
}

interface Repeated {
  claim: IdempotencyKey;
  body: unknown;
  baseUrl: string;
}

/** Returns the recorded answer, or undefined if the key has none. `schema` is the schema of the route's answer. */
export async function replay(
  deps: ReplayDeps,
  schema: Route['answer'],
  { claim, body, baseUrl }: Repeated,
): Promise<unknown> {
  const { idempotency } = deps;
  if ('media' in schema) return undefined;
  if (schema === repositoryView) {
    const view = await idempotency.repeat(claim, ({ repoId }: Outcome) => describeAfterWrite(deps, repoId));
    return view && withUrl({ baseUrl }, view);
  }
  // Every other answer consists of fields of the request and of the outcome, and its schema picks them.
  return idempotency.repeat(claim, (outcome: Outcome) => schema.parse({ ...Object(body), ...outcome }));
}

/**
 * Throws if a replayed answer describes a repository that the grant does not cover. A write that was decided but never
 * answered is described with the repository's present state, which may be out of the token's reach.
 */
export function checkInReach(schema: Route['answer'], answer: unknown, grant: Grant): void {
  if (schema !== repositoryView) return;
  const { name, id } = answer as RepositoryView;
  if (covers(grant, { name, id })) return;
  throw new ComitiaError('outcome_unknown', "the write has ended, but the repository has left this token's reach");
}
