import { messageOf } from '../common/errors.js';
import { formatAddress } from '../common/network.js';
import { describeLocation, openStore } from '../store/open.js';
import type { CoordinatorOptions } from './coordinator.js';
import { discover } from './repair/scans.js';
import { identify, startCoordinator } from './start.js';

const COUNTED_AT_ONCE = 1000;

export interface Rebuilt {
  clusterId: string;
  /** How many live repositories the store has after the rebuild. */
  repositories: number;
  deleted: number;
  failures: { id: string; message: string }[];
}

/** Adds to the store every repository that the nodes hold. It is safe to repeat, and loses nothing on either side. */
export async function rebuildStore(options: CoordinatorOptions): Promise<Rebuilt> {
  const clusterId = await clusterOfNodes(options);
  await assignStoreToCluster(options.store, clusterId);
  const coordinator = await startCoordinator(options, clusterId);
  try {
    const { store, cluster } = coordinator;
    const found = await Promise.all(cluster.nodes.map((node) => discover(coordinator, node)));
    const failed = new Map(found.flatMap((failures) => [...failures]));
    const failures = Array.from(failed, ([id, error]) => ({ id, message: messageOf(error) }));
    const rebuilt = { clusterId, repositories: 0, deleted: 0, failures };
    for (let after: string | undefined = ''; after !== undefined; ) {
      const records = await store.scan(after, COUNTED_AT_ONCE);
      for (const { deletedAt } of records) rebuilt[deletedAt === null ? 'repositories' : 'deleted']++;
      after = records[COUNTED_AT_ONCE - 1]?.id;
    }
    return rebuilt;
  } finally {
    await coordinator.stop();
  }
}

/**
 * Returns the ID of the nodes' cluster. Every node must answer, because a node that does not may hold the newest
 * writes, or the only copy of a repository.
 */
async function clusterOfNodes(options: CoordinatorOptions): Promise<string> {
  const clusters = await identify(options.nodes, options);
  const silent = options.nodes.filter(({ name }) => !clusters.has(name));
  if (silent.length > 0) {
    const names = silent.map(({ name, address }) => `${name} at ${formatAddress(address)}`).join(', ');
    throw new Error(
      `a rebuild must hear every node, and these do not answer, or have another cluster secret: ${names}. ` +
        'Start one whose disk is lost on an empty folder',
    );
  }
  const joined = [...clusters].filter(([, id]) => id !== '').sort();
  const [, clusterId] = joined[0] ?? [];
  if (!clusterId) throw new Error('there is nothing to rebuild from: every node is empty');
  if (joined.some(([, id]) => id !== clusterId)) {
    throw new Error(`the nodes belong to several clusters: ${joined.map((pair) => pair.join(' to ')).join(', ')}`);
  }
  return clusterId;
}

/**
 * Makes the store belong to the nodes' cluster. A coordinator that found its store missing may have created an empty
 * store under a new cluster ID.
 */
async function assignStoreToCluster(location: string, clusterId: string): Promise<void> {
  const store = await openStore(location, clusterId);
  try {
    if (store.clusterId === clusterId || (await store.handOver(clusterId))) return;
    throw new Error(`the store ${describeLocation(location)} has the repositories of another cluster`);
  } finally {
    await store.close();
  }
}
