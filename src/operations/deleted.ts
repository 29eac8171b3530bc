/** What can still be done with a repository that has been deleted. */

import { authorizeName, isId } from '../access/authorize.js';
import type { PurgeAnswer, RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { purge } from '../coordinator/placement/purge.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import { noSuchRepository } from '../coordinator/write/leadership.js';
import type { Outcome } from '../coordinator/write/write.js';
import { notDeleted } from '../coordinator/write/writer.js';
import type { RepositoryRecord } from '../store/store.js';
import { askedAs, lookUpRepository, parseName, type Repo } from './names.js';
import { describeAfterWrite } from './repository-views.js';
import { submitAtomic } from './submit.js';

async function findDeleted(coordinator: Coordinator, repo: Repo): Promise<RepositoryRecord> {
  const asked = askedAs(repo);
  const record = await lookUpRepository(coordinator, repo);
  if (!record && !isId(asked)) {
    const advice = 'a deleted one goes by id:ID, which comitia repo list --deleted shows';
    throw new ComitiaError('not_found', `there is no repository ${asked}: ${advice}`, { reason: 'repository' });
  }
  if (!record) throw noSuchRepository(asked);
  if (record.deletedAt === null) throw notDeleted(record);
  return record;
}

/** Brings it back as it was, under its old name unless another is given. */
export function restoreRepository(
  coordinator: Coordinator,
  repo: Repo,
  newName: string | undefined,
  caller: Caller,
): Promise<RepositoryView> {
  const run = async (): Promise<Outcome> => {
    const record = await findDeleted(coordinator, repo);
    const name = newName === undefined ? record.name : parseName(newName);
    if (name !== record.name) authorizeName(caller.grant, name);
    const subtransaction = { updates: [], deleted: false, name };
    return (await submitAtomic(coordinator, record, subtransaction, { ...caller, type: 'restore' })).outcome;
  };
  return coordinator.idempotency.once(caller, run, ({ repoId }) => describeAfterWrite(coordinator, repoId));
}

export function purgeRepository(coordinator: Coordinator, repo: Repo, caller: Caller): Promise<PurgeAnswer> {
  const run = async (): Promise<PurgeAnswer> => {
    const record = await findDeleted(coordinator, repo);
    const { id, name } = record;
    await purge(coordinator, record);
    // Its own log is gone, so only this line says who did it.
    coordinator.logger.info({ repo: id, repoName: name, actor: caller.actor }, 'purged a repository');
    return { id, name };
  };
  return coordinator.idempotency.once(caller, run, (answer) => answer);
}
