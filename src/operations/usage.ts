import { covers, isId } from '../access/authorize.js';
import type { Grant } from '../access/grant.js';
import type { UsageView } from '../api/types.js';
import { sumOfGlobs } from '../coordinator/policy/quotas.js';
import type { Store } from '../store/store.js';
import { addSums } from '../store/usage.js';

/** Adds up the live repositories under a prefix that the grant may read. It asks no node. */
export async function showUsage({ store }: { store: Store }, prefix: string, grant: Grant): Promise<UsageView> {
  const entries = [...new Set(grant.scopes.flatMap(({ repos }) => repos))];
  const globs = entries.filter((entry) => !isId(entry));
  let sums = await sumOfGlobs(store, globs, prefix);
  for (const record of await store.byIds(entries.filter(isId).map((entry) => entry.slice('id:'.length)))) {
    const { name, generation, deletedAt, gitBytes: git, lfs, isMeasured } = record;
    const isListed = generation > 0 && deletedAt === null && name.startsWith(prefix) && covers(grant, record);
    if (isListed && !covers({ repos: globs }, { name }))
      sums = addSums(sums, { repositories: 1, git, lfs: lfs?.bytes ?? 0, unmeasured: Number(!isMeasured) });
  }
  const { repositories, git, lfs, unmeasured } = sums;
  return { prefix, repositories, size: { git, lfs }, unmeasured: unmeasured || undefined };
}
