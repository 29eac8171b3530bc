import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../../common/async.js';
import type { Report } from '../../rpc/contract.js';
import { digestOf } from '../../rpc/state-digest.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster } from './cluster.js';
import type { NodeLink } from './node-link.js';

/** How many repositories are read from the store at a time. */
export const SCAN_PAGE_SIZE = 500;
/** No request waits for the nodes to look for their folders, so that work rests after each page that is in order. */
const REST_MS = 50;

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

/**
 * Moves a cursor past the pages of repositories in which each node has committed exactly the states that the store
 * assigns to it, and no others. It compares digests, so such a page costs next to nothing. With `ifIntact`, a missing or
 * damaged replica is a difference too, and so is any failure of a node to answer. Returns undefined after the last page.
 */
export async function skipEqualPages(
  store: Store,
  nodes: NodeLink[],
  from: string | undefined,
  ifIntact: boolean,
): Promise<string | undefined> {
  const names = nodes.map(({ name }) => name);
  let after = from;
  while (after !== undefined) {
    const { through, lines } = await store.maintenance.statePage(after, SCAN_PAGE_SIZE, names);
    const request = { after, through, limit: SCAN_PAGE_SIZE, ifIntact };
    const digests = await Promise.all(nodes.map((node) => node.call('digest', request).catch(ignore)));
    if (lines.some((text, index) => digestOf(text) !== digests[index])) break;
    after = through;
    if (ifIntact && after !== undefined) await sleep(REST_MS);
  }
  return after;
}

/**
 * Yields every repository with its replicas' reports, reading a page of repositories at a time. With `skipsCurrent`, it
 * leaves out the pages in which every replica on a healthy node is current.
 */
export async function* listReplicas(
  { store, cluster }: InventoryDeps,
  skipsCurrent = false,
): AsyncGenerator<[RepositoryRecord, Reports]> {
  for (let after: string | undefined = ''; ; ) {
    const healthy = cluster.nodes.filter((node) => node.healthy);
    if (skipsCurrent) after = await skipEqualPages(store, healthy, after, true);
    if (after === undefined) return;
    const records = await store.scan(after, SCAN_PAGE_SIZE);
    const reports = await inventory(cluster.nodes, records);
    for (const record of records) yield [record, reports];
    after = records[SCAN_PAGE_SIZE - 1]?.id;
  }
}
