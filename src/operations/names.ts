import { authorize, isId, type Need } from '../access/authorize.js';
import type { Grant } from '../access/grant.js';
import { ComitiaError } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { noSuchRepository } from '../coordinator/leadership.js';
import { BRANCH_PREFIX, type RefName, refFromText, refNameError } from '../git/ref-name.js';
import type { RepositoryRecord } from '../store/store.js';

const MAX_NAME_BYTES = 255;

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

/** A name or `id:ID` that has been looked up. A request keeps to it, so that no rename can redirect the request. */
export interface Target {
  asked: string;
  record: RepositoryRecord | undefined;
  /** What a push creates under a free name, where the client has said so. */
  planned?: RepositoryRecord;
}

/** A name or `id:ID`, or what `reachRepository` made of one. Only an ID finds a deleted repository. */
export type Repo = string | Target;

export function askedAs(repo: Repo): string {
  return typeof repo === 'string' ? repo : repo.asked;
}

/** Where a front door starts: the request's one read of the repository, and the decision on its access. */
export async function reachRepository(
  coordinator: Coordinator,
  grant: Grant,
  need: Need,
  asked: string,
): Promise<Target> {
  const record = await readRecord(coordinator, asked);
  const name = record?.name ?? (isId(asked) ? undefined : parseName(asked));
  authorize(grant, need, { asked, name, id: record?.id });
  return { asked, record };
}

/** As `reachRepository`, for Git's own protocols. `notice` is for the person at the client. */
export function reachForGit(
  coordinator: Coordinator,
  grant: Grant,
  need: 'read' | 'write',
  asked: string,
): Promise<Target & { notice?: string }> {
  return reachRepository(coordinator, grant, need, asked);
}

async function readRecord({ store, upkeep }: Coordinator, repo: string): Promise<RepositoryRecord | undefined> {
  const id = /^id:([0-9a-f]+)(\.git)?$/.exec(repo)?.[1];
  if (isId(repo) && !id) return undefined;
  const read = async (): Promise<RepositoryRecord | undefined> => {
    const record = await (id ? store.byId(id) : store.byName(parseName(repo)));
    return record?.generation === 0 || record?.purged ? undefined : record;
  };
  return (await read()) ?? ((await upkeep.awaitDiscovery()) ? read() : undefined);
}

export async function lookUpRepository(coordinator: Coordinator, repo: Repo): Promise<RepositoryRecord | undefined> {
  const record = typeof repo === 'string' ? await readRecord(coordinator, repo) : repo.record;
  return record && coordinator.vetting.check(record);
}

/** Throws unless there is such a live repository. */
export async function findRepository(coordinator: Coordinator, repo: Repo): Promise<RepositoryRecord> {
  const record = await lookUpRepository(coordinator, repo);
  if (!record || record.deletedAt !== null) throw noSuchRepository(askedAs(repo));
  return record;
}

/** Returns nothing for a name that is free, which a push or a mirror may then take. */
export function findOrFree(coordinator: Coordinator, repo: Repo): Promise<RepositoryRecord | undefined> {
  return isId(askedAs(repo)) ? findRepository(coordinator, repo) : lookUpRepository(coordinator, repo);
}
