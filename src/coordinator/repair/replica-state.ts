import type { ReplicaState } from '../../api/types.js';
import { isSameState, type Report, type State } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { Coordinator } from '../coordinator.js';

export const SCAN_PAGE_SIZE = 500;

export function matches(report: Report | undefined, state: State): boolean {
  return report !== undefined && report.condition !== 'damaged' && isSameState(report, state);
}

/**
 * What a node's report says about its replica. `record` is from before the report, so a replica that has gone past it
 * is judged by a new read of the store.
 */
export async function classify(
  { store, rollbackGuard }: Coordinator,
  record: RepositoryRecord,
  node: string,
  report: Report | undefined,
): Promise<ReplicaState> {
  if (!report) return 'offline';
  if (await rollbackGuard.detectRollback(record, node, report.generation)) return 'diverged';
  if (matches(report, record)) return 'current';
  if (report.condition !== 'intact') return report.condition === 'missing' ? 'missing' : 'diverged';
  if (report.generation < record.forkedAt) return 'diverged';
  const decided = report.generation === record.generation ? record : await store.roundAt(record.id, report.generation);
  if (decided && !isSameState(report, { generation: report.generation, ...decided })) return 'diverged';
  return report.generation > record.generation ? 'current' : 'behind';
}

export type Reports = (record: RepositoryRecord, node: string) => Report | undefined;

/** What the nodes have on record for these repositories, with one call to each. A node that is down reports nothing. */
export async function inventory(nodes: NodeLink[], records: RepositoryRecord[]): Promise<Reports> {
  const reports = new Map<string, Report>();
  const ask = async (node: NodeLink): Promise<void> => {
    const repos = records.filter((record) => record.replicas.includes(node.name)).map((record) => record.id);
    const answers = repos.length > 0 ? await node.call('inventory', { repos }).catch(() => []) : [];
    for (const [index, report] of answers.entries()) reports.set(`${repos[index]} ${node.name}`, report);
  };
  await Promise.all(nodes.map(ask));
  return (record, node) => reports.get(`${record.id} ${node}`);
}

/** Every repository with its replicas' reports, a page at a time. */
export async function* listReplicas({ store, cluster }: Coordinator): AsyncGenerator<[RepositoryRecord, Reports]> {
  for (let after: string | undefined = ''; after !== undefined; ) {
    const records = await store.scan(after, SCAN_PAGE_SIZE);
    const reports = await inventory(cluster.nodes, records);
    for (const record of records) yield [record, reports];
    after = records[SCAN_PAGE_SIZE - 1]?.id;
  }
}
