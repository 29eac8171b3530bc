import type { Grant } from '../../access/grant.js';
import { ComitiaError } from '../../common/errors.js';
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
