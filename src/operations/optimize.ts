import type { Logger } from 'pino';
import type { RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { describeProblems, type NodeProblems } from '../coordinator/cluster/cluster.js';
import { type DropDeps, dropUnreachable } from '../coordinator/housekeeping/drops.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository, type Repo } from './names.js';
import { describeAfterWrite, type RepositoryViewDeps } from './repository-views.js';

export interface OptimizeDeps extends DropDeps, RepositoryViewDeps {
  logger: Logger;
  idempotency: Idempotency;
}

/** Packs every replica now. With `drop`, it removes every unreachable object, even if the log refers to it. */
export function optimizeRepository(
  deps: OptimizeDeps,
  repo: Repo,
  drop: boolean,
  caller: Caller,
): Promise<RepositoryView> {
  const pack = async (record: RepositoryRecord): Promise<NodeProblems> => {
    const problems = await deps.housekeeping.optimize(record, { force: true, keep: 'logged' });
    const now = await findRepository(deps, `id:${record.id}`);
    for (const node of now.replicas) if (!record.replicas.includes(node)) problems.set(node, 'its replica is new');
    return problems;
  };
  const run = async (): Promise<string> => {
    const record = await findRepository(deps, repo);
    if (drop) deps.logger.warn({ repo: record.id, actor: caller.actor }, 'dropping unreachable objects on request');
    const problems = await (drop ? dropUnreachable(deps, record) : pack(record));
    if (problems.size === 0) return record.id;
    const left = drop ? 'may still have the unreachable objects, so repeat the command later' : 'were not packed';
    throw new ComitiaError('unavailable', `the replicas on these nodes ${left}: ${describeProblems(problems)}`, {
      nodes: [...problems.keys()].sort(),
    });
  };
  return deps.idempotency.once(caller, run, (id) => describeAfterWrite(deps, id));
}
