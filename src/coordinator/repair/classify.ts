import type { ReplicaState } from '../../api/types.js';
import type { Report } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import { isCurrent, replicaStatus } from '../cluster/replica-status.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';

export interface ClassifyDeps {
  store: Store;
  rollbackGuard: StoreRollbackGuard;
}

/**
 * Returns a replica's state as operators see it. A report alone cannot show whether a replica that is behind or ahead
 * belongs to the store's history, so the replica's generation is looked up in the log.
 */
export async function classify(
  { store, rollbackGuard }: ClassifyDeps,
  record: RepositoryRecord,
  node: string,
  report: Report | undefined,
): Promise<ReplicaState> {
  if (!report) return 'offline';
  if (await rollbackGuard.detectRollback(record, node, report.generation)) return 'diverged';
  const status = replicaStatus(report, record);
  if (status === 'current' || status === 'missing') return status;
  if (status === 'damaged' || status === 'diverged') return 'diverged';
  const decided = await store.roundAt(record.id, report.generation);
  if (decided && !isCurrent(report, { generation: report.generation, ...decided })) return 'diverged';
  return status === 'ahead' ? 'current' : 'behind';
}
