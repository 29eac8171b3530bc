import type { RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { describeProblems, type Problems } from '../coordinator/cluster/cluster.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { dropUnreachable } from '../coordinator/housekeeping/drops.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository, type Repo } from './names.js';
import { describeAfterWrite } from './repository-views.js';

/** Packs every replica now. With `drop`, not even the log keeps an object that no ref reaches. */
export function optimizeRepository(
  coordinator: Coordinator,
  repo: Repo,
  drop: boolean,
  caller: Caller,
): Promise<RepositoryView> {
  const pack = async (record: RepositoryRecord): Promise<Problems> => {
    const problems = await coordinator.housekeeping.optimize(record, { force: true, keep: 'logged' });
    const now = await findRepository(coordinator, `id:${record.id}`);
    for (const node of now.replicas) if (!record.replicas.includes(node)) problems.set(node, 'its replica is new');
    return problems;
  };
  const run = async (): Promise<string> => {
    const record = await findRepository(coordinator, repo);
    if (drop)
      coordinator.logger.warn({ repo: record.id, actor: caller.actor }, 'dropping unreachable objects on request');
    const problems = await (drop ? dropUnreachable(coordinator, record) : pack(record));
    if (problems.size === 0) return record.id;
    const left = drop ? 'may still have the unreachable objects, so repeat the command later' : 'were not packed';
    throw new ComitiaError('unavailable', `the replicas on these nodes ${left}: ${describeProblems(problems)}`, {
      nodes: [...problems.keys()].sort(),
    });
  };
  return coordinator.idempotency.once(caller, run, (id) => describeAfterWrite(coordinator, id));
}
