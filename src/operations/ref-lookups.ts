import { ComitiaError } from '../common/errors.js';
import { isOid } from '../git/object-id.js';
import { BRANCH_PREFIX, type RefName } from '../git/ref-name.js';
import type { RefSearch, RefSnapshot } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository } from './names.js';
import { refPages } from './ref-pages.js';
import { type RefsDeps, snapshotRefs } from './refs.js';

/** Search terms become arguments of Git, and the operating system limits the size of a command line. */
const MAX_TERMS = 4096;
const MAX_PATTERN_BYTES = 256 * 1024;

export async function hasRef(
  deps: RefsDeps,
  record: RepositoryRecord,
  ref: RefName,
  signal?: AbortSignal,
): Promise<boolean> {
  // A name sorts before every longer name that starts with it, so only the first match matters.
  const { refs } = await snapshotRefs(deps, record, { prefixes: [ref], limit: 1 }, signal);
  return refs[0]?.[0] === ref;
}

/** Returns HEAD's branch if it exists, or else `main`, `master` or the first branch by name, in that order. */
export async function findDefaultBranch(
  deps: RefsDeps,
  record: RepositoryRecord,
  signal?: AbortSignal,
): Promise<RefName | undefined> {
  const query = { prefixes: ['HEAD', BRANCH_PREFIX], withHead: true, limit: 1 };
  const { head, refs } = await snapshotRefs(deps, record, query, signal);
  const first = refs[0]?.[0];
  if (first === undefined) return undefined;
  if (first === 'HEAD') return head;
  for (const usual of [`${BRANCH_PREFIX}main`, `${BRANCH_PREFIX}master`]) {
    if (await hasRef(deps, record, usual, signal)) return usual;
  }
  return first;
}

/** Validates a client's search for refs, and runs it on the refs of one generation. */
export async function* findRefs(
  deps: RefsDeps,
  repo: string,
  search: RefSearch,
  signal?: AbortSignal,
): AsyncGenerator<RefSnapshot> {
  const { limits } = deps;
  const { patterns, pointsAt = [] } = search;
  if (patterns.length === 0) throw new ComitiaError('invalid', 'at least one pattern is needed');
  if (patterns.some((pattern) => pattern.includes('\0') || pattern.length > limits.refNameBytes))
    throw new ComitiaError('invalid', `a pattern has at most ${limits.refNameBytes} bytes, and no NUL`);
  if (patterns.length + pointsAt.length > MAX_TERMS || patterns.join('').length > MAX_PATTERN_BYTES) {
    const most = `${MAX_TERMS} patterns and object IDs, and ${MAX_PATTERN_BYTES} bytes of patterns`;
    throw new ComitiaError('too_large', `a search takes at most ${most}`);
  }
  const record = await findRepository(deps, repo);
  if (!pointsAt.every((oid) => isOid(oid.toLowerCase(), record.objectFormat)))
    throw new ComitiaError('invalid', `refs can be searched only by full ${record.objectFormat} object IDs`);
  yield* refPages(deps, record, search, signal);
}
