import { authorize, covers, isId, type Need } from '../access/authorize.js';
import type { Grant } from '../access/grant.js';
import { ComitiaError } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import type { ReplicaChecks } from '../coordinator/cluster/replica-checks.js';
import { noSuchRepository } from '../coordinator/errors.js';
import type { StoreRollbackGuard } from '../coordinator/recovery/rollback-guard.js';
import { BRANCH_PREFIX, type RefName, refFromText, refNameError } from '../git/ref-name.js';
import type { FormerName } from '../protocol/former-names.js';
import type { RepositoryRecord, Store } from '../store/store.js';

const MAX_NAME_BYTES = 255;

export interface LookupDeps {
  store: Store;
  reconciler: ReplicaChecks;
  rollbackGuard: StoreRollbackGuard;
}

/** Drops a trailing `.git`, and throws unless the rest is a repository's name. */
export function parseName(text: string): string {
  const name = text.replace(/\.git$/, '');
  const refuse = (why: string): ComitiaError =>
    new ComitiaError('invalid', `${JSON.stringify(text.slice(0, 300))} is not a repository name: ${why}`);
  if (name.length > MAX_NAME_BYTES) throw refuse(`it is over the limit of ${MAX_NAME_BYTES} bytes`);
  if (name.startsWith('api/v1/')) throw refuse('names under api/v1/ are reserved');
  for (const segment of name.split('/')) {
    if (!/^[\w.@+-]+$/.test(segment)) throw refuse('use segments of letters, digits and ._@+- joined by /');
    if (/^\.\.?$|^-|\.git$/.test(segment)) throw refuse('no segment may be . or .., start with - or end in .git');
  }
  return name;
}

/** Takes a short name, or a full one. */
export function parseBranch(text: string, limits: Limits): RefName {
  return checkBranch(refFromText(text.startsWith(BRANCH_PREFIX) ? text : BRANCH_PREFIX + text), limits);
}

/** Throws unless HEAD may name this ref. */
export function checkBranch(ref: RefName, limits: Limits): RefName {
  if (!ref.startsWith(BRANCH_PREFIX))
    throw new ComitiaError('invalid', `HEAD must name a branch, under ${BRANCH_PREFIX}`);
  const error = refNameError(ref, limits);
  if (error) throw error;
  return ref;
}

/** A repository that is yet to be created. */
export interface PlannedRepository extends RepositoryRecord {
  formerNames?: FormerName[];
}

/** A name or `id:ID` that has been looked up. A request keeps to it, so that no rename can redirect the request. */
export interface Target {
  asked: string;
  record: RepositoryRecord | undefined;
  /** What a push creates under a free name, where the client has said so. */
  planned?: PlannedRepository;
  /** The answer for a former name, where the caller may know more than that there is no such repository. */
  renameError?: ComitiaError;
}

export interface GitTarget extends Target {
  /** Tells the person at the client that a rename was followed. */
  notice?: string;
}

/** A name or `id:ID`, or what `reachRepository` made of one. Only an ID finds a deleted repository. */
export type Repo = string | Target;

export function askedAs(repo: Repo): string {
  return typeof repo === 'string' ? repo : repo.asked;
}

export function plannedFor(repo: Repo): PlannedRepository | undefined {
  return typeof repo === 'string' ? undefined : repo.planned;
}

/** Where a front door starts: the request's one read of the repository, and the decision on its access. */
export async function reachRepository(deps: LookupDeps, grant: Grant, need: Need, asked: string): Promise<Target> {
  const target = admit(grant, need, { asked, record: await readRecord(deps, asked) });
  if (target.record || isId(asked)) return target;
  const name = parseName(asked);
  const renamed = await renamedFrom(deps, name);
  if (renamed && isInReach(grant, renamed)) return { ...target, renameError: renamedAway(name, renamed.name) };
  // Whoever may create under the name would learn as much by pushing to it.
  return renamed && grant.create ? { ...target, renameError: renamedAway(name) } : target;
}

/**
 * As `reachRepository`, for Git's own protocols, which follow a rename.
 * To a grant that does not cover the renamed repository, its former name is one that does not exist.
 */
export async function reachForGit(
  deps: LookupDeps,
  grant: Grant,
  need: 'read' | 'write',
  asked: string,
): Promise<GitTarget> {
  const record = await readRecord(deps, asked);
  if (record || isId(asked)) return admit(grant, need, { asked, record });
  const name = parseName(asked);
  const renamed = await renamedFrom(deps, name);
  if (!renamed || !isInReach(grant, renamed)) return admit(grant, need, { asked, record });
  const notice = `The repository ${name} has been renamed to ${renamed.name}. Please update your remote's URL.`;
  return { ...admit(grant, need, { asked, record: renamed }), notice };
}

function admit(grant: Grant, need: Need, target: Target): Target {
  const { asked, record } = target;
  const name = record?.name ?? (isId(asked) ? undefined : parseName(asked));
  authorize(grant, need, { asked, name, id: record?.id, deletedAt: record?.deletedAt });
  return target;
}

function isInReach(grant: Grant, record: RepositoryRecord): boolean {
  return record.deletedAt === null && covers(grant, record);
}

/** The repository, live or deleted, that had this free name last and goes by another since. */
async function renamedFrom({ store }: LookupDeps, name: string): Promise<RepositoryRecord | undefined> {
  const last = await store.formerNames.lastHolder(name);
  const record = last && (await store.byId(last.repo));
  return record && !record.purged && record.name !== name ? record : undefined;
}

/** Throws if a free name is a renamed repository's. Whoever still uses it means that one, and not a new one. */
export async function refuseFormerName(deps: LookupDeps, name: string): Promise<void> {
  if (await renamedFrom(deps, name)) throw renamedAway(name);
}

function renamedAway(name: string, renamedTo?: string): ComitiaError {
  const why = renamedTo
    ? `it has been renamed to ${renamedTo}`
    : 'it has been renamed, so ask an admin for its new name. Only comitia repo create reuses the old name';
  return new ComitiaError('not_found', `there is no repository ${name}: ${why}`, {
    reason: 'repository',
    renamed: true,
    renamedTo,
  });
}

function renameErrorOf(repo: Repo): ComitiaError | undefined {
  return typeof repo === 'string' ? undefined : repo.renameError;
}

export function notFound(repo: Repo): ComitiaError {
  return renameErrorOf(repo) ?? noSuchRepository(askedAs(repo));
}

async function readRecord({ store, reconciler }: LookupDeps, repo: string): Promise<RepositoryRecord | undefined> {
  const id = /^id:([0-9a-f]+)(\.git)?$/.exec(repo)?.[1];
  if (isId(repo) && !id) return undefined;
  const read = async (): Promise<RepositoryRecord | undefined> => {
    const record = await (id ? store.byId(id) : store.byName(parseName(repo)));
    return record?.generation === 0 || record?.purged ? undefined : record;
  };
  return (await read()) ?? ((await reconciler.awaitDiscovery()) ? read() : undefined);
}

export async function lookUpRepository(deps: LookupDeps, repo: Repo): Promise<RepositoryRecord | undefined> {
  const record = typeof repo === 'string' ? await readRecord(deps, repo) : repo.record;
  return record && deps.rollbackGuard.check(record);
}

/** Throws unless there is such a live repository. */
export async function findRepository(deps: LookupDeps, repo: Repo): Promise<RepositoryRecord> {
  const record = await lookUpRepository(deps, repo);
  if (!record || record.deletedAt !== null) throw notFound(repo);
  return record;
}

/** Returns nothing for a name that is free, which a push or a mirror may then take. */
export async function findOrFree(deps: LookupDeps, repo: Repo): Promise<RepositoryRecord | undefined> {
  const asked = askedAs(repo);
  if (isId(asked)) return findRepository(deps, repo);
  const record = await lookUpRepository(deps, repo);
  if (record || plannedFor(repo)) return record;
  const renameError = renameErrorOf(repo);
  if (renameError) throw renameError;
  await refuseFormerName(deps, parseName(asked));
  return undefined;
}
