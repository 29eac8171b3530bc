import type { Role } from '../api/access.js';
import { ComitiaError } from '../common/errors.js';
import { matchesGlob } from '../common/glob.js';
import { type RefName, refField, refFromText, refToText } from '../git/ref-name.js';
import type { Grant } from './grant.js';

/** What a request requires: a role, the right to create a repository, or the rights of a cluster admin. */
export type Need = Role | 'create' | 'cluster';

/** The repository that a request is about. A free name has no `id`, and an unknown ID has no `name`. */
export interface Subject {
  name?: string;
  id?: string;
  deletedAt?: number | null;
  /** The name or ID as the client gave it. A refusal repeats only this, so that it reveals nothing else. */
  asked: string;
}

const RANKS: Record<Role, number> = { read: 0, write: 1, admin: 2 };

export function isClusterAdmin({ role, repos }: { role?: Role; repos: string[] }): boolean {
  return role === 'admin' && repos.includes('**');
}

export function isId(repo: string): boolean {
  return repo.startsWith('id:');
}

/**
 * Whether the repository is within the grant's `repos`. Once a repository is deleted, its name may get a new owner. A
 * glob therefore covers a deleted repository only if the grant is older than the deletion, or is a cluster admin's.
 */
export function covers(
  { role, repos, bounds, since = Number.POSITIVE_INFINITY }: Pick<Grant, 'repos'> & Partial<Grant>,
  { name, id, deletedAt }: Omit<Subject, 'asked'>,
): boolean {
  const matches = (glob: string): boolean => glob === '**' || (name !== undefined && matchesGlob(glob, name));
  const globsCount = !deletedAt || since < deletedAt || isClusterAdmin({ role, repos });
  return repos.some((entry) =>
    isId(entry)
      ? id !== undefined && entry === `id:${id}` && (bounds?.[entry]?.some(matches) ?? true)
      : globsCount && matches(entry),
  );
}

/**
 * Throws unless the grant meets the need. Every front door decides access through this function. A repository that is
 * out of scope is refused exactly like a repository that does not exist.
 */
export function authorize(grant: Grant, need: Need, subject?: Subject): void {
  const forbid = (why: string): never => {
    throw new ComitiaError('forbidden', why);
  };
  const isCovered = !subject || covers(grant, subject);
  if (need === 'create') {
    if (!grant.create) forbid('this token or key may not create repositories');
    if (!isCovered) forbid(`the name ${subject.asked} is outside the repositories of this token or key`);
  } else if (!isCovered) {
    throw new ComitiaError('not_found', `there is no repository ${subject.asked}`, { reason: 'repository' });
  } else if (need === 'cluster') {
    if (!isClusterAdmin(grant)) forbid('this needs a cluster admin: a token with the admin role on **');
  } else if (RANKS[grant.role] < RANKS[need]) {
    forbid(`this needs the ${need} role, and this token or key has the ${grant.role} role`);
  }
}

/**
 * Throws unless a new name matches one of the grant's globs. An `id:ID` entry is not enough, or its holder could rename
 * the repository into anyone's namespace.
 */
export function authorizeName(grant: Grant, name: string): void {
  if (!covers(grant, { name }))
    throw new ComitiaError('forbidden', `the name ${name} is outside the repositories of this token`);
}

/** Why the grant may not change the ref, if it may not. */
export function refRefusal({ refs }: Grant, ref: RefName): ComitiaError | undefined {
  if (!refs || refs.some((glob) => matchesGlob(refFromText(glob), ref))) return undefined;
  return new ComitiaError('forbidden', `${refToText(ref)} is outside the refs of this token or key`, refField(ref));
}

/**
 * Throws unless the grant may change all these refs. `Admission` calls it for every write, and an operation may call it
 * sooner to avoid costly work.
 */
export function authorizeRefs(grant: Grant, updates: readonly { ref: RefName }[]): void {
  for (const { ref } of updates) {
    const refusal = refRefusal(grant, ref);
    if (refusal) throw refusal;
  }
}
