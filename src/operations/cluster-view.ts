import type { ClusterView } from '../api/types.js';
import { formatAddress } from '../common/network.js';
import { VERSION } from '../common/version.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { survey } from '../coordinator/replica-state.js';

export async function describeCluster(coordinator: Coordinator): Promise<ClusterView> {
  const { cluster, store, repairs } = coordinator;
  await cluster.lookAgain(cluster.nodes.map((node) => node.name));
  const needed = new Set<string>();
  const weigh = (replicas: string[], current: string[], assigned: number): void => {
    for (const name of replicas)
      if (current.filter((other) => other !== name).length < cluster.threshold(assigned)) needed.add(name);
  };
  // New repositories need a quorum too.
  const healthy = cluster.nodes.filter((node) => node.healthy).map((node) => node.name);
  weigh(
    cluster.nodes.map((node) => node.name),
    healthy,
    cluster.replicationFactor,
  );

  let repositories = 0;
  for await (const [record, reports] of survey(coordinator)) {
    if (record.deletedAt !== null) continue;
    repositories++;
    const lanes = coordinator.writers.get(record.id)?.lanes ?? [];
    const isCurrent = (name: string): boolean => {
      const report = reports(record, name);
      const trails = lanes.some((lane) => lane.node.name === name && lane.isOpen && lane.isBusy);
      return report?.condition === 'intact' && (report.generation >= record.generation || trails);
    };
    weigh(record.replicas, record.replicas.filter(isCurrent), record.replicas.length);
  }

  return {
    id: store.clusterId,
    version: VERSION,
    quorum: cluster.quorum,
    replicationFactor: cluster.replicationFactor,
    repositories,
    repairs: { running: repairs.running, completed: repairs.completed },
    nodes: cluster.nodes.map(({ name, peer, healthy, problem, status }) => ({
      name,
      address: formatAddress(peer.address),
      healthy,
      problem: problem?.message,
      version: status?.version ?? null,
      gitVersion: status?.gitVersion ?? null,
      safeToStop: !needed.has(name),
    })),
  };
}
