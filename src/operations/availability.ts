import type { Cluster } from '../coordinator/cluster/cluster.js';
import type { Store } from '../store/store.js';

export interface AvailabilityDeps {
  store: Store;
  cluster: Cluster;
}

export interface Availability {
  /** True if the store and at least one node answer. */
  readable: boolean;
  /** True if the store answers, and enough nodes answer to create a repository. */
  writable: boolean;
  /** The oldest Git version among the nodes that have ever answered. */
  gitVersion: string | undefined;
}

/** Unlike `describeCluster`, it looks at no repository, and so is cheap enough to poll. */
export async function checkAvailability({ cluster, store }: AvailabilityDeps): Promise<Availability> {
  const [hasStore] = await Promise.all([
    store.ping().then(
      () => true,
      () => false,
    ),
    cluster.probeAgain(cluster.nodes.map((node) => node.name)),
  ]);
  const healthy = cluster.nodes.filter((node) => node.healthy).length;
  const versions = cluster.nodes.flatMap((node) => node.status?.gitVersion ?? []);
  return {
    readable: hasStore && healthy > 0,
    writable: hasStore && healthy >= cluster.threshold(cluster.replicationFactor),
    gitVersion: versions.sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))[0],
  };
}
