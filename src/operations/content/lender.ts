import type { Grant } from '../../access/grant.js';
import { ComitiaError } from '../../common/errors.js';
import type { Cluster } from '../../coordinator/cluster/cluster.js';
import type { Lender } from '../../rpc/content.js';
import { stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import { findRepository, type LookupDeps, reachRepository } from '../names.js';

/** Finds the repository that `fromRepo` names, if the grant may read it. Returns nothing if that is `record` itself. */
export async function findLender(
  deps: LookupDeps,
  grant: Grant,
  record: RepositoryRecord,
  fromRepo: string | undefined,
): Promise<RepositoryRecord | undefined> {
  if (fromRepo === undefined) return undefined;
  const other = await findRepository(deps, await reachRepository(deps, grant, 'public', fromRepo));
  if (other.objectFormat !== record.objectFormat)
    throw new ComitiaError(
      'invalid',
      `${fromRepo} uses ${other.objectFormat}, and this repository uses ${record.objectFormat}`,
    );
  return other.id === record.id ? undefined : other;
}

/** Tells the node `reader` where to read a repository: from itself if it can, and from a silent node last. */
export function lenderFor(cluster: Cluster, record: RepositoryRecord, reader: string): Lender {
  const nodes = record.replicas.map((name) => cluster.node(name));
  const rankOf = ({ name, healthy, isSilent }: (typeof nodes)[number]): number =>
    name === reader ? 0 : healthy && !isSilent ? 1 : 2;
  const peers = nodes.sort((a, b) => rankOf(a) - rankOf(b)).map(({ peer }) => peer);
  return { repo: record.id, state: stateOf(record), peers };
}
