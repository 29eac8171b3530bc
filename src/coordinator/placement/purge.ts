import { ComitiaError } from '../../common/errors.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import { type Cluster, majorityOf } from '../cluster/cluster.js';
import { inventory } from '../cluster/inventory.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';

export interface PurgeDeps {
  store: Store;
  cluster: Cluster;
  reconciler: ReplicaChecks;
  rollbackGuard: StoreRollbackGuard;
}

/** Forgets a deleted repository, and deletes its copies. A node that is down deletes its own when it returns. */
export async function purge(deps: PurgeDeps, record: RepositoryRecord): Promise<void> {
  const { store, cluster, rollbackGuard, reconciler } = deps;
  const { id, replicas } = record;
  // The store may have lost the write that brought it back.
  const reports = await inventory(cluster.nodes, [record]);
  const heard = replicas.filter((name) => reports(record, name));
  for (const name of heard) await rollbackGuard.detectRollback(record, name, reports(record, name)?.generation ?? 0);
  await rollbackGuard.recover(id);
  if (heard.length < majorityOf(replicas.length)) {
    const unheard = replicas.filter((name) => !heard.includes(name));
    throw cluster.noQuorum(replicas, new Map(unheard.map((name) => [name, cluster.node(name).problem])));
  }
  if (!(await store.maintenance.purge(record)))
    throw new ComitiaError('conflict', 'the repository has changed meanwhile');
  await Promise.all(heard.map((name) => reconciler.check(id, name)));
}
