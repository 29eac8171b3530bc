import type { Report } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster } from './cluster.js';
import type { NodeLink } from './node-link.js';

/** How many repositories are read from the store at a time. */
export const SCAN_PAGE_SIZE = 500;

export interface InventoryDeps {
  store: Store;
  cluster: Cluster;
}

/** Looks up what a node has reported for a repository. */
export type Reports = (record: RepositoryRecord, node: string) => Report | undefined;

/**
 * Asks the nodes for their recorded state of these repositories, with one call to each node. A node that is down
 * reports nothing.
 */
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

/** Yields every repository with its replicas' reports, reading a page of repositories at a time. */
export async function* listReplicas({ store, cluster }: InventoryDeps): AsyncGenerator<[RepositoryRecord, Reports]> {
  for (let after: string | undefined = ''; after !== undefined; ) {
    const records = await store.scan(after, SCAN_PAGE_SIZE);
    const reports = await inventory(cluster.nodes, records);
    for (const record of records) yield [record, reports];
    after = records[SCAN_PAGE_SIZE - 1]?.id;
  }
}
