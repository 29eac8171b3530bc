import type { Grant } from '../access/grant.js';
import { listInScope } from '../access/listing.js';
import type { ReplicaView, RepositoryHealth, RepositoryList, RepositoryView } from '../api/types.js';
import { abortable, atMost, ignore } from '../common/async.js';
import { inventory, type Reports } from '../coordinator/cluster/inventory.js';
import { noSuchRepository } from '../coordinator/errors.js';
import type { SpoolFolder } from '../coordinator/objects/spool-folder.js';
import { type ClassifyDeps, classify } from '../coordinator/repair/classify.js';
import { type RepositoryHealthDeps, repositoryHealth } from '../coordinator/telemetry/repository-health.js';
import { recheckTrailing } from '../coordinator/telemetry/trailing.js';
import type { Lane } from '../coordinator/write/lane.js';
import { shortBranchName } from '../git/ref-name.js';
import { type Report, replicaPath, stateOf } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { type LookupDeps, lookUpRepository, notFound, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';

/** How long a view waits for lagging replicas. After a write, the last replica is usually a few milliseconds behind. */
const TRAILING_WAIT_MS = 1000;
const DEFAULT_LIMIT = 100;
const MAX_LIMIT = 1000;
/** How many repositories are examined for one page of the unhealthy. */
const EXAMINED_PER_PAGE = 1000;

export interface RepositoryViewDeps extends ClassifyDeps, LookupDeps, RepositoryHealthDeps {
  spoolFolder: Pick<SpoolFolder, 'problem'>;
}

export interface RepositoryListQuery extends PageQuery {
  prefix?: string;
  search?: string;
  deleted?: boolean;
  unhealthy?: boolean;
}

/** Describes a repository, after every replica has read its refs from disk again. */
export async function showRepository(deps: RepositoryViewDeps, repo: Repo): Promise<RepositoryView> {
  const record = await lookUpRepository(deps, repo);
  if (!record) throw notFound(repo);
  await waitForLaggingReplicas(deps, record.id);
  const request = { repo: record.id, state: stateOf(record) };
  const inspect = (node: string): Promise<Report | undefined> =>
    deps.cluster
      .node(node)
      .call('inspect', request)
      .catch(() => undefined);
  const inspected = await Promise.all(record.replicas.map(inspect));
  const reports: Reports = (_, node) => inspected[record.replicas.indexOf(node)];
  const view = await viewOf(deps, record, async (node) => reports(record, node));
  return { ...view, health: (await healthOf(deps, [record], reports)).get(record.id) };
}

/**
 * Describes a repository in the answer to a write. It does not wait long for a slow replica, which shows as offline,
 * and so it does not judge the repository's health.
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

/** With `unhealthy`, a page may be short or even empty although more follow. */
export async function listRepositories(
  deps: RepositoryViewDeps,
  { prefix = '', search, deleted = false, unhealthy, limit: asked = DEFAULT_LIMIT, cursor }: RepositoryListQuery,
  grant: Grant,
): Promise<RepositoryList> {
  const limit = Math.min(asked, MAX_LIMIT);
  const span = unhealthy ? EXAMINED_PER_PAGE : limit;
  const [name = '', id = ''] = cursor === undefined ? [] : fromCursor(cursor, /^[!-~]+ [0-9a-f]+$/).split(' ');
  const found = await listInScope(deps.store, grant, { prefix, search, deleted, after: { name, id }, limit: span + 1 });
  const examined = found.slice(0, span);
  const reports = await inventory(deps.cluster.nodes, examined);
  const health = await healthOf(deps, examined, reports);
  const isUnhealthy = (record: RepositoryRecord): boolean => (health.get(record.id)?.state ?? 'healthy') !== 'healthy';
  const matching = unhealthy ? examined.filter(isUnhealthy) : examined;
  const repos = await Promise.all(
    matching.slice(0, limit).map(async (record) => ({
      ...(await viewOf(deps, record, async (node) => reports(record, node))),
      health: health.get(record.id),
    })),
  );
  const last = matching.length > limit ? matching[limit - 1] : found.length > span ? examined.at(-1) : undefined;
  return { repos, next: last && toCursor(`${last.name} ${last.id}`) };
}

/** The health of those repositories that are not deleted, by ID. */
async function healthOf(
  deps: RepositoryViewDeps,
  records: RepositoryRecord[],
  reports: Reports,
): Promise<Map<string, RepositoryHealth>> {
  const health = new Map<string, RepositoryHealth>();
  const live = records.filter(({ deletedAt }) => deletedAt === null);
  const reported = live.map((record): [RepositoryRecord, Reports] => [record, reports]);
  for await (const [record, latest] of recheckTrailing(deps, reported)) {
    const reportOf = (node: string): Report | undefined => latest(record, node);
    health.set(record.id, { ...repositoryHealth(deps, record, reportOf), spoolProblem: deps.spoolFolder.problem });
  }
  return health;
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
  const { id, name, objectFormat, generation, checksum, createdAt, deletedAt, lfs } = record;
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
    public: record.public || undefined,
    replicas: await Promise.all(record.replicas.map(replicaOn)),
    lfs: lfs && { objects: lfs.objects, bytes: lfs.bytes, locks: lfs.locks },
    size: { git: record.gitBytes, lfs: lfs?.bytes ?? 0 },
  };
}
