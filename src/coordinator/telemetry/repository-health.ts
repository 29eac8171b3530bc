import type { RepositoryHealth, Trouble } from '../../api/cluster.js';
import type { Report } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import { hasCommitted, replicaStatus } from '../cluster/replica-status.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';
import type { WriterControls } from '../write/writer-controls.js';
import { storeProblemOf } from './own-problems.js';

export interface RepositoryHealthDeps {
  store: Store;
  cluster: Cluster;
  rollbackGuard: StoreRollbackGuard;
  writers: WriterControls;
}

/** Looks up what a node has reported for its replica. A node that is down reports nothing. */
export type ReportOf = (node: string) => Report | undefined;

/** The health of a repository that is not deleted. The reports must have been asked for after the record was read. */
export function repositoryHealth(
  deps: RepositoryHealthDeps,
  record: RepositoryRecord,
  reportOf: ReportOf,
): RepositoryHealth {
  const { store, cluster, rollbackGuard, writers } = deps;
  const { id, replicas, copies, fault } = record;
  const current = replicas.filter((node) => isUpToDate(reportOf(node), record)).length;
  const voters = votersOf(cluster, record, reportOf);
  const threshold = cluster.threshold(replicas.length);

  const why = replicas
    .filter((node) => !voters.includes(node))
    .map((node) => `${node} ${describeReplica(cluster.node(node), record, reportOf(node))}`);
  let trouble: Trouble | undefined = voters.length < copies ? 'underReplicated' : undefined;
  if (fault !== null || replicas.some((node) => reportOf(node)?.condition === 'damaged')) trouble = 'damaged';
  if (fault !== null) why.push(`no replica is sound: ${fault}`);
  if (replicas.length < copies) why.push(`it is assigned only ${replicas.length} of ${copies} replicas`);

  let unreadable: string | undefined;
  if (rollbackGuard.isStoreBehind(id)) unreadable = 'the store is behind its replicas';
  else if (current === 0) unreadable = 'no current replica can be read';
  let unwritable = unreadable ?? storeProblemOf(store);
  if (writers.get(id)?.isHalted) unwritable ??= "a broken invariant has halted this coordinator's writer";
  if (voters.length < threshold) unwritable ??= `it can be read, but a write needs ${threshold} replicas`;
  if (unwritable) why.unshift(unwritable);

  const state = unwritable ? 'unavailable' : (trouble ?? 'healthy');
  return {
    state,
    readable: !unreadable,
    writable: !unwritable,
    current,
    copies,
    why: state === 'healthy' ? undefined : why.join('; '),
  };
}

/** The nodes whose replicas could take part in a write now. */
export function votersOf(cluster: Cluster, record: RepositoryRecord, reportOf: ReportOf): string[] {
  return record.replicas.filter((node) => isUpToDate(reportOf(node), record) && !cluster.node(node).writeProblem);
}

/** The report is newer than the record, so a replica that is ahead is healthy too. */
export function isUpToDate(report: Report | undefined, record: RepositoryRecord): boolean {
  return hasCommitted(replicaStatus(report, record));
}

function describeReplica(node: NodeLink, record: RepositoryRecord, report: Report | undefined): string {
  switch (replicaStatus(report, record)) {
    case 'offline':
      return node.state === 'removed' ? 'has been removed' : 'is offline';
    case 'current':
    case 'ahead':
      return `cannot write (${node.writeProblem?.message})`;
    case 'missing':
      return 'has no copy';
    case 'damaged':
      return 'has a damaged copy';
    case 'diverged':
      return 'has diverged';
    case 'behind':
    case 'precommitted':
      return `is at generation ${report?.generation} of ${record.generation}`;
  }
}
