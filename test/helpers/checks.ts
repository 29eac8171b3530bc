import { expect } from 'vitest';
import type { ClusterView } from '../../dist/api/types.js';
import type { Cluster } from './cluster.js';
import type { Refs } from './git.js';
import { until } from './wait.js';

/** Once the cluster has settled, Git finds exactly these refs, and no fault, on the disk of every running node. */
export async function expectOnEveryDisk(cluster: Cluster, name: string, refs: Refs): Promise<void> {
  const replicas = await cluster.settled(name);
  expect(replicas).toHaveLength(cluster.nodes.length);
  for (const [index, replica] of replicas.entries()) {
    if (!cluster.nodes[index]?.isRunning) continue;
    expect(await replica.refs()).toEqual(refs);
    const { code, stderr } = await replica.fsck('--strict');
    expect(code, stderr).toBe(0);
  }
  expect(await cluster.refs(name)).toEqual(refs);
}

/** Starts whatever a test has left dead, and waits until the coordinator sees every node. */
export async function revive(cluster: Cluster): Promise<void> {
  const servers = [...cluster.nodes, cluster.coordinator];
  await Promise.all(servers.filter((server) => !server.isRunning).map((server) => server.start()));
  await until('every node is healthy', async () =>
    (await cluster.ok<ClusterView>('GET', '/cluster')).nodes.every((node) => node.healthy),
  );
}
