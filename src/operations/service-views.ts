/** Says in one line whether the cluster takes reads and writes, and why not. */

import type { ServiceView } from '../api/cluster.js';
import { type Cluster, describeProblems } from '../coordinator/cluster/cluster.js';
import type { NodeLink } from '../coordinator/cluster/node-link.js';
import type { HealthSummary } from '../coordinator/telemetry/health-summary.js';

export function describeReads(cluster: Cluster, { total, deleted, unreadable }: HealthSummary): ServiceView {
  const down = problemsOf(cluster, (node) => node.problem);
  if (!cluster.nodes.some((node) => node.healthy)) return { state: 'refused', why: `no node answers: ${down}` };
  if (unreadable === 0) return { state: 'ok' };
  const why = `${unreadable} of ${total - deleted} repositories cannot be read`;
  return {
    state: unreadable === total - deleted ? 'refused' : 'partial',
    why: down ? `${why}, and these nodes are down: ${down}` : why,
  };
}

export function describeWrites(cluster: Cluster, { total, deleted, health }: HealthSummary): ServiceView {
  const needed = cluster.threshold(cluster.replicationFactor);
  const canCreate = cluster.nodes.filter((node) => node.state === 'active' && !node.writeProblem).length >= needed;
  if (canCreate && health.unavailable === 0) return { state: 'ok' };
  const unable = problemsOf(cluster, (node) => node.writeProblem);
  const why = [
    health.unavailable > 0 && `${health.unavailable} of ${total - deleted} repositories take no writes`,
    !canCreate && `a new repository needs ${needed} nodes`,
    unable && `these nodes cannot take part: ${unable}`,
  ];
  const isTotal = !canCreate && health.unavailable === total - deleted;
  return { state: isTotal ? 'refused' : 'partial', why: why.filter(Boolean).join('; ') };
}

function problemsOf(cluster: Cluster, problemOf: (node: NodeLink) => Error | undefined): string {
  return describeProblems(new Map(cluster.nodes.filter(problemOf).map((node) => [node.name, problemOf(node)])));
}
