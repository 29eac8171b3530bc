import { stateOf } from '../../rpc/contract.js';
import type { Source } from '../../rpc/forks.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';

/** Tells the node `reader` where to read a repository: from itself if it can, and from a silent node last. */
export function sourceFor(cluster: Cluster, record: RepositoryRecord, reader: string): Source {
  const nodes = record.replicas.map((name) => cluster.node(name));
  const rankOf = ({ name, healthy, isSilent }: (typeof nodes)[number]): number =>
    name === reader ? 0 : healthy && !isSilent ? 1 : 2;
  const peers = nodes.sort((a, b) => rankOf(a) - rankOf(b)).map(({ peer }) => peer);
  return { repo: record.id, state: stateOf(record), peers };
}
