import type { Grant } from '../access/grant.js';
import { listInScope } from '../access/listing.js';
import type { ReplicaView, RepositoryList, RepositoryView } from '../api/types.js';
import { abortable, atMost, ignore } from '../common/async.js';
import type { Cluster } from '../coordinator/cluster/cluster.js';
import { inventory } from '../coordinator/cluster/inventory.js';
import { noSuchRepository } from '../coordinator/errors.js';
import { type ClassifyDeps, classify } from '../coordinator/repair/classify.js';
import type { Lane } from '../coordinator/write/lane.js';
import type { WriterControls } from '../coordinator/write/writer-controls.js';
import { shortBranchName } from '../git/ref-name.js';
import { type Report, replicaPath, stateOf } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { type LookupDeps, lookUpRepository, notFound, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';

/** How long a view waits for lagging replicas. After a write, the last replica is usually a few milliseconds behind. */
const TRAILING_WAIT_MS = 1000;
const DEFAULT_LIMIT = 100;
const MAX_LIMIT = 1000;

export interface RepositoryViewDeps extends ClassifyDeps, LookupDeps {
  cluster: Cluster;
  writers: WriterControls;
}

/** Describes a repository, after every replica has read its refs from disk again. */
export async function showRepository(deps: RepositoryViewDeps, repo: Repo): Promise<RepositoryView> {
  const record = await lookUpRepository(deps, repo);
  if (!record) throw notFound(repo);
  await waitForLaggingReplicas(deps, record.id);
  const request = { repo: record.id, state: stateOf(record) };
  return viewOf(deps, record, (node) =>
    deps.cluster
      .node(node)
      .call('inspect', request)
      .catch(() => undefined),
  );
}

/**
 * Describes a repository in the answer to a write. It does not wait long for a slow replica, which shows as offline.
 */
export async function describeAfterWrite(deps: RepositoryViewDeps, id: string): Promise<RepositoryView> {
  const record = await deps.store.byId(id);
  if (!record) throw noSuchRepository(`id:${id}`);
  await waitForLaggingReplicas(deps, id);
  return viewOf(deps, record, async (name) => {
    const node = deps.cluster.node(name);
    const asking = node.abortIfUnresponsive((signal) => node.call('inventory', { repos: [id] }, signal));
    return (await asking.catch(ignore))?.[0];
  });
}

export async function listRepositories(
  deps: RepositoryViewDeps,
  {
    prefix = '',
    search,
    deleted = false,
    limit: asked = DEFAULT_LIMIT,
    cursor,
  }: PageQuery & { prefix?: string; search?: string; deleted?: boolean },
  grant: Grant,
): Promise<RepositoryList> {
  const limit = Math.min(asked, MAX_LIMIT);
  const [name = '', id = ''] = cursor === undefined ? [] : fromCursor(cursor, /^[!-~]+ [0-9a-f]+$/).split(' ');
  const query = { prefix, search, deleted, after: { name, id }, limit: limit + 1 };
  const found = await listInScope(deps.store, grant, query);
  const records = found.slice(0, limit);
  const reports = await inventory(deps.cluster.nodes, records);
  const repos = await Promise.all(records.map((record) => viewOf(deps, record, async (node) => reports(record, node))));
  const last = records.at(-1);
  return { repos, next: last && found.length > limit ? toCursor(`${last.name} ${last.id}`) : undefined };
}

function waitForLaggingReplicas({ writers }: RepositoryViewDeps, id: string): Promise<void> {
  const drained = (lane: Lane): Promise<void> =>
    lane.node.abortIfUnresponsive((signal) => abortable(lane.drained(), signal));
  return atMost(TRAILING_WAIT_MS, Promise.allSettled(writers.get(id)?.lanes.map(drained) ?? []));
}

async function viewOf(
  deps: RepositoryViewDeps,
  record: RepositoryRecord,
  reportOf: (node: string) => Promise<Report | undefined>,
): Promise<RepositoryView> {
  const { id, name, objectFormat, generation, checksum, createdAt, deletedAt } = record;
  const replicaOn = async (node: string): Promise<ReplicaView> => {
    const report = await reportOf(node);
    const state = await classify(deps, record, node, report);
    if (state !== 'current' && state !== 'offline') void deps.reconciler.check(id, node);
    const known = report?.condition === 'missing' ? undefined : report;
    return {
      node,
      state,
      generation: known?.generation ?? null,
      checksum: known?.checksum ?? null,
      path: replicaPath(id),
    };
  };
  return {
    id,
    name,
    defaultBranch: shortBranchName(record.head),
    objectFormat,
    generation,
    checksum,
    createdAt: new Date(createdAt).toISOString(),
    deletedAt: deletedAt === null ? undefined : new Date(deletedAt).toISOString(),
    replicas: await Promise.all(record.replicas.map(replicaOn)),
  };
}
