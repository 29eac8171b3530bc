import { ComitiaError } from '../common/errors.js';
import { type Cluster, describeProblems } from '../coordinator/cluster/cluster.js';
import type { SpoolFolder } from '../coordinator/objects/spool-folder.js';
import { storeProblemOf } from '../coordinator/telemetry/own-problems.js';
import type { Store } from '../store/store.js';

export interface AvailabilityDeps {
  store: Store;
  cluster: Cluster;
  spoolFolder: Pick<SpoolFolder, 'problem'>;
}

export interface Availability {
  /** True if the store and at least one node answer. */
  readable: boolean;
  /** True if the store answers, and `requireWritable` passes. */
  writable: boolean;
  /** The oldest Git version among the nodes that have ever answered. */
  gitVersion: string | undefined;
}

/** Unlike `describeCluster`, it looks at no repository, and so is cheap enough to poll. */
export async function checkAvailability(deps: AvailabilityDeps): Promise<Availability> {
  const { cluster, store } = deps;
  const [hasStore] = await Promise.all([
    store.ping().then(
      () => true,
      () => false,
    ),
    cluster.probeAgain(cluster.nodes.map((node) => node.name)),
  ]);
  const versions = cluster.nodes.flatMap((node) => node.status?.gitVersion ?? []);
  return {
    readable: hasStore && cluster.nodes.some((node) => node.healthy),
    writable: hasStore && writeProblems(deps).length === 0,
    gitVersion: versions.sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))[0],
  };
}

/** Throws if this coordinator knows of a reason why pushes fail, whichever repository they are for. */
export function requireWritable(deps: AvailabilityDeps): void {
  const problems = writeProblems(deps);
  if (problems.length > 0) throw new ComitiaError('unavailable', `writes fail: ${problems.join('; ')}`);
}

function writeProblems({ store, cluster, spoolFolder }: AvailabilityDeps): string[] {
  const unable = new Map(
    cluster.nodes.flatMap(({ name, writeProblem }) => (writeProblem ? [[name, writeProblem]] : [])),
  );
  const needed = cluster.threshold(cluster.replicationFactor);
  const problems = [
    storeProblemOf(store),
    spoolFolder.problem && `this coordinator takes no large packs, because ${spoolFolder.problem}`,
    cluster.nodes.length - unable.size < needed &&
      `a write needs ${needed} nodes, and these cannot take part: ${describeProblems(unable)}`,
  ];
  return problems.flatMap((problem) => problem || []);
}
