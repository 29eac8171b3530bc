/** Says in one line whether the cluster takes reads and writes, and why not. */

import type { CoordinatorView, ServiceView } from '../api/cluster.js';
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

export function describeWrites(cluster: Cluster, summary: HealthSummary, coordinators: CoordinatorView[]): ServiceView {
  const causes = [...causesInCoordinators(coordinators)];
  // This coordinator's trouble with the store makes every repository unavailable, which would say nothing new.
  if (!coordinators.some(({ self, storeProblem }) => self && storeProblem))
    causes.unshift(...causesInNodes(cluster, summary));
  if (causes.length === 0) return { state: 'ok' };
  const state = causes.some(({ isTotal }) => isTotal) ? 'refused' : 'partial';
  return { state, why: causes.map(({ why }) => why).join('; ') };
}

interface Cause {
  why: string;
  /** Whether it stops every write. */
  isTotal: boolean;
}

function* causesInCoordinators(coordinators: CoordinatorView[]): Generator<Cause> {
  const storeProblems = new Set(coordinators.map(({ storeProblem }) => storeProblem));
  const isTotal = !storeProblems.has(undefined);
  if (isTotal) yield { why: [...storeProblems].join('; '), isTotal };
  for (const { address, storeProblem, spoolProblem } of coordinators) {
    const name = address === null ? 'the coordinator' : `the coordinator ${address}`;
    if (storeProblem && !isTotal) yield { why: `for ${name}, ${storeProblem}`, isTotal };
    if (spoolProblem) yield { why: `${name} takes no large packs, because ${spoolProblem}`, isTotal: false };
  }
}

function* causesInNodes(cluster: Cluster, { total, deleted, health }: HealthSummary): Generator<Cause> {
  const needed = cluster.threshold(cluster.replicationFactor);
  const canCreate = cluster.nodes.filter((node) => node.state === 'active' && !node.writeProblem).length >= needed;
  if (canCreate && health.unavailable === 0) return;
  const unable = problemsOf(cluster, (node) => node.writeProblem);
  const why = [
    health.unavailable > 0 && `${health.unavailable} of ${total - deleted} repositories take no writes`,
    !canCreate && `a new repository needs ${needed} nodes`,
    unable && `these nodes cannot take part: ${unable}`,
  ];
  yield { why: why.filter(Boolean).join('; '), isTotal: !canCreate && health.unavailable === total - deleted };
}

function problemsOf(cluster: Cluster, problemOf: (node: NodeLink) => Error | undefined): string {
  return describeProblems(new Map(cluster.nodes.filter(problemOf).map((node) => [node.name, problemOf(node)])));
}
