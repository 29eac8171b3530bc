import type { RepositoryInfo } from '../api/types.js';
import { shortBranchName } from '../git/ref-name.js';
import { findRepository, type LookupDeps, type Repo } from './names.js';

/** Reads only the store, and tells nothing about the cluster, so it suits the visitors of a public repository. */
export async function readRepositoryInfo(
  deps: LookupDeps,
  repo: Repo,
): Promise<Omit<RepositoryInfo, 'url' | 'sshUrl'>> {
  const record = await findRepository(deps, repo);
  return {
    id: record.id,
    name: record.name,
    defaultBranch: shortBranchName(record.head),
    generation: record.generation,
    public: record.public ? true : undefined,
  };
}
