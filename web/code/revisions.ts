import type { RefList } from '../../src/api/types.js';
import { refName } from '../format.js';

export const PREFIXES = { branches: 'refs/heads/', tags: 'refs/tags/' };

export interface NamedRevision {
  /** The short name, for people. */
  name: string;
  /** What the API takes. */
  rev: string;
  oid: string;
}

/** The API takes a revision only as text, so a ref whose name is not UTF-8 is reached by its object ID. */
export function revisionOf(ref: RefList['refs'][number]): NamedRevision {
  const name = shortName(refName(ref));
  const { oid } = ref;
  if (!('ref' in ref)) return { name, rev: oid, oid };
  return { name, rev: ref.ref.startsWith(PREFIXES.branches) ? branchRevision(name) : ref.ref, oid };
}

/** A branch goes by its short name, unless that could be taken for something else. */
export function branchRevision(name: string): string {
  return /^(HEAD$|refs\/|[0-9a-f]{4,}$)/i.test(name) ? PREFIXES.branches + name : name;
}

export function shortName(rev: string): string {
  return /^([0-9a-f]{40}|[0-9a-f]{64})$/.test(rev) ? rev.slice(0, 10) : rev.replace(/^refs\/(heads|tags)\//, '');
}
