import { isId } from './authorize.js';
import type { Grant } from './grant.js';

const PARTS = /\*+|[^*]/g;

/**
 * Whether the glob `outer` matches everything that `inner` matches. It runs `outer` against the parts of `inner`, and a
 * wildcard in `inner` is matched only by a wildcard that is at least as wide. It wrongly says no for a few exotic
 * pairs, which can refuse a token but never widens one.
 */
export function containsGlob(outer: string, inner: string): boolean {
  const parts = inner.match(PARTS) ?? [];
  let reached = [true, ...parts.map(() => false)];
  for (const pattern of outer.match(PARTS) ?? []) {
    if (pattern[0] === '*') {
      for (const [index, part] of parts.entries()) {
        if (reached[index] && (pattern.length > 1 || (part !== '/' && part.length === 1))) reached[index + 1] = true;
      }
    } else {
      reached = [false, ...parts.map((part, index) => reached[index] === true && part === pattern)];
      if (!reached.includes(true)) return false;
    }
  }
  return reached[parts.length] === true;
}

function isAmong(globs: string[], inner: string): boolean {
  return globs.some((glob) => containsGlob(glob, inner));
}

/** The first entry in the inner grant's `repos` that reaches beyond the outer grant. */
export function widerRepo(outer: Grant, inner: Grant): string | undefined {
  if (outer.repos.includes('**')) return undefined;
  const globs = outer.repos.filter((entry) => !isId(entry));
  return inner.repos.find((entry) => {
    if (!isId(entry)) return !isAmong(globs, entry);
    const held = outer.repos.includes(entry) ? (outer.bounds?.[entry] ?? ['**']) : [];
    return !(inner.bounds?.[entry] ?? ['**']).every((bound) => isAmong([...globs, ...held], bound));
  });
}

/** Says how `inner` is wider or longer-lived than `outer`, if it is. `outer` must have the admin role. */
export function excessOver(outer: Grant, inner: Grant): string | undefined {
  const repo = widerRepo(outer, inner);
  if (repo !== undefined) return `${repo} is outside its repositories`;
  if (inner.create && !outer.create) return 'it may not create repositories';
  if (outer.refs && inner.role !== 'read') {
    const { refs } = outer;
    const ref = (inner.refs ?? ['refs/**']).find((glob) => !isAmong(refs, glob));
    if (ref !== undefined) return `${ref} is outside its refs`;
  }
  if (outer.expiresAt !== null && (inner.expiresAt === null || inner.expiresAt > outer.expiresAt))
    return `it expires at ${new Date(outer.expiresAt).toISOString()}`;
  return undefined;
}
