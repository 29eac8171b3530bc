import type { RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { describeProblems } from '../coordinator/cluster.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { Caller } from '../coordinator/idempotency.js';
import { fence } from '../coordinator/settlement.js';
import { findRepository, type Repo } from './names.js';
import { describeAfterWrite } from './repository-views.js';

/** Packs every replica now. With `dropUnreachable`, not even the log keeps an object that no ref reaches. */
export function optimizeRepository(
  coordinator: Coordinator,
  repo: Repo,
  dropUnreachable: boolean,
  caller: Caller,
): Promise<RepositoryView> {
  const { housekeeping, store, logger } = coordinator;
  const run = async (): Promise<string> => {
    const record = await findRepository(coordinator, repo);
    const problems = await housekeeping.optimize(record, { force: true, keep: dropUnreachable ? 'none' : 'logged' });
    const now = await findRepository(coordinator, `id:${record.id}`);
    if (dropUnreachable) {
      // A new epoch ends the use of answers that any coordinator has cached for fetches.
      await fence(store, now);
      logger.warn({ repo: record.id, actor: caller.actor }, 'unreachable objects were dropped on request');
    }
    for (const node of now.replicas) if (!record.replicas.includes(node)) problems.set(node, 'its replica is new');
    if (problems.size === 0) return record.id;
    const left = dropUnreachable ? 'may still have the unreachable objects' : 'were not packed';
    throw new ComitiaError('unavailable', `the replicas on these ${left}: ${describeProblems(problems)}`, {
      nodes: [...problems.keys()].sort(),
    });
  };
  return coordinator.idempotency.once(caller, run, (id) => describeAfterWrite(coordinator, id));
}
