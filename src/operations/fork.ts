/** Creates a repository that begins with the refs of another. One round makes it, so it appears whole or not at all. */

import { authorize } from '../access/authorize.js';
import type { NewFork, RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { Slices } from '../common/slices.js';
import { requireUpgradedNodes } from '../coordinator/cluster/upgrade.js';
import { StagedFork } from '../coordinator/objects/staged-fork.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import type { Outcome } from '../coordinator/write/write.js';
import { zeroOid } from '../git/object-id.js';
import type { ForkContents } from '../rpc/forks.js';
import type { RepositoryRecord } from '../store/store.js';
import { openStream } from './content/stream.js';
import { type LfsStateDeps, requireLfsWrites } from './lfs/changes.js';
import { findRepository, parseName, type Repo } from './names.js';
import { createPlanned, planRepository, type RepositoryDeps, requireCreatable } from './repositories.js';
import { describeAfterWrite } from './repository-views.js';

/** The descriptions that are kept, and the most refs and LFS objects that one of them may have. */
const KEPT = { count: 32, items: 10_000 };

export interface ForkDeps extends RepositoryDeps, LfsStateDeps {}

/** A search for LFS pointers reads the whole history, so the forks of one state of a template share its result. */
const descriptions = new WeakMap<ForkDeps, Map<string, Promise<ForkContents>>>();

export function forkRepository(deps: ForkDeps, repo: Repo, wanted: NewFork, caller: Caller): Promise<RepositoryView> {
  return deps.idempotency.once(
    caller,
    () => fork(deps, repo, wanted, caller),
    ({ repoId }) => describeAfterWrite(deps, repoId),
  );
}

export async function fork(
  deps: ForkDeps,
  repo: Repo,
  { name, refs: globs }: NewFork,
  caller: Caller,
): Promise<Outcome> {
  authorize(caller.grant, 'create', { name: parseName(name), asked: parseName(name) });
  requireUpgradedNodes(deps.cluster, 'a fork');
  const source = await findRepository(deps, repo);
  const { objectFormat } = source;
  const empty = planRepository(deps, { name, objectFormat });
  await requireCreatable(deps, empty, caller);
  const { generation, head, provisionalHead, refs, tips, lfs, shared } = await describe(deps, source, globs);
  if (globs && refs.length === 0)
    throw new ComitiaError('invalid', `no ref of ${source.name} matches ${globs.join(' or ')}`);
  const planned = { ...empty, head, provisionalHead };
  // The size of the Git objects is known only once they are packed.
  await deps.quotas.require(planned, { bytes: lfs.reduce((sum, { size }) => sum + size, Math.min(1, refs.length)) });
  if (lfs.length > 0) await requireLfsWrites(deps, source);

  const zero = zeroOid(objectFormat);
  const updates = await new Slices().map(refs, ([ref, oid]) => ({ ref, old: zero, new: oid }));
  // The replica that has described the source may be ahead of the record.
  const reached = generation > source.generation ? ((await deps.store.byId(source.id)) ?? source) : source;
  const staged =
    tips.length > 0
      ? new StagedFork(deps, planned, reached, { tips, lfs, shared, requestId: caller.requestId })
      : undefined;
  try {
    await staged?.stage();
    const lfsObjects = lfs.length > 0 ? { objects: lfs, time: Date.now() } : undefined;
    const contents = {
      subtransaction: { updates, quarantine: staged?.id, lfsObjects },
      write: { attachment: staged, forkOf: { id: source.id, name: source.name, generation } },
    };
    return await createPlanned(deps, planned, caller, { contents });
  } finally {
    staged?.release();
  }
}

/** A description of a later generation than the record's is as good: that one was decided while this request ran. */
function describe(deps: ForkDeps, source: RepositoryRecord, globs: string[] | undefined): Promise<ForkContents> {
  const kept = descriptions.get(deps) ?? new Map<string, Promise<ForkContents>>();
  descriptions.set(deps, kept);
  const key = JSON.stringify([deps.store.era, source.id, source.round, globs]);
  const known = kept.get(key);
  if (known) return known;
  const description = askSource(deps, source, globs);
  const [oldest = key] = kept.set(key, description).keys();
  if (kept.size > KEPT.count) kept.delete(oldest);
  description.then(
    ({ refs, lfs }) => refs.length + lfs.length > KEPT.items && kept.delete(key),
    () => kept.delete(key),
  );
  return description;
}

async function askSource(deps: ForkDeps, source: RepositoryRecord, globs: string[] | undefined): Promise<ForkContents> {
  const { body, close } = await openStream(deps, source, undefined, (node, read, stop) =>
    node.stream('describeFork', { ...read, globs, maxRefs: deps.limits.refs }, [], stop),
  );
  try {
    for await (const contents of body as AsyncIterable<unknown> as AsyncIterable<ForkContents>) return contents;
    throw new ComitiaError('unavailable', 'a node ended its description of the source early');
  } finally {
    close();
  }
}
