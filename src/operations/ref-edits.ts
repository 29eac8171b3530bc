/** Further ways to change refs, which Gitaly's methods need in addition to `writeRefs`. Each is one atomic write. */

import { ComitiaError, hasReason } from '../common/errors.js';
import { Slices } from '../common/slices.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import { isOid, isZeroOid, zeroOid } from '../git/object-id.js';
import { tooManyRefs } from '../git/receive-pack.js';
import { type RefName, refField, refToText } from '../git/ref-name.js';
import type { RefUpdate } from '../protocol/subtransaction.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository } from './names.js';
import { refPages } from './ref-pages.js';
import { checkNames, type RefsDeps, resolveRevisions } from './refs.js';

/**
 * Writes one ref. The old and new values may be any revisions, as bytes, and are resolved before the write is queued. A
 * revision that names no object is refused with the reason `unresolved`, and `which` says whether it was `new` or
 * `old`.
 */
export async function writeRefByRevision(
  deps: RefsDeps,
  repo: string,
  update: RefUpdate,
  caller: Caller,
  signal?: AbortSignal,
): Promise<void> {
  await checkNames([update], deps.limits);
  const record = await findRepository(deps, repo);
  const unresolved = (which: 'new' | 'old', revision: string): ComitiaError =>
    new ComitiaError('not_found', `the revision ${refToText(revision)} names no object`, {
      reason: 'unresolved',
      which,
    });
  const lookUp = async (which: 'new' | 'old', revision: string): Promise<string> => {
    const [oid] = await resolveRevisions(deps, record, [revision], signal);
    if (!oid) throw unresolved(which, revision);
    return oid;
  };
  // A full object ID is not looked up here, which saves a Git process. The replicas check it when they vote.
  const resolve = async (which: 'new' | 'old', revision: string): Promise<string> => {
    if (isZeroOid(revision)) return zeroOid(record.objectFormat);
    return isOid(revision, record.objectFormat) ? revision : lookUp(which, revision);
  };

  const next = await resolve('new', update.new);
  const old = update.old === undefined ? undefined : await resolve('old', update.old);
  signal?.throwIfAborted();
  try {
    await submit(deps, record, [{ ref: update.ref, new: next, old }], caller);
  } catch (error) {
    if (hasReason(error, 'missing_object')) throw unresolved('new', update.new);
    if (hasReason(error, 'stale') && old !== undefined && old === update.old && !isZeroOid(old))
      await lookUp('old', old);
    throw error;
  }
}

/** Every value must be a full object ID in the repository's format, so that none is ever taken for a branch name. */
export async function writeRefsById(deps: RefsDeps, repo: string, updates: RefUpdate[], caller: Caller): Promise<void> {
  if (updates.length === 0) throw new ComitiaError('invalid', 'there are no updates');
  await checkNames(updates, deps.limits);
  const record = await findRepository(deps, repo);
  const checked = (ref: RefName, which: string, value: string): string => {
    const oid = value.toLowerCase();
    if (isOid(oid, record.objectFormat)) return oid;
    const message = `${refToText(ref)}: the ${which} value must be a full ${record.objectFormat} object ID`;
    throw new ComitiaError('invalid', message, refField(ref));
  };
  const exact = await new Slices().map(updates, ({ ref, old, new: next }) => ({
    ref,
    old: old === undefined ? undefined : checked(ref, 'old', old),
    new: checked(ref, 'new', next),
  }));
  await submit(deps, record, exact, caller);
}

/**
 * Deletes refs, and ignores those that do not exist. With `exceptPrefixes`, it deletes every ref that exists when it
 * begins and has none of the prefixes.
 */
export async function deleteRefs(
  deps: RefsDeps,
  repo: string,
  which: { refs: RefName[] } | { exceptPrefixes: string[] },
  caller: Caller,
  signal?: AbortSignal,
): Promise<void> {
  const record = await findRepository(deps, repo);
  const others = async (prefixes: string[]): Promise<RefName[]> => {
    const found: RefName[] = [];
    for await (const { refs } of refPages(deps, record, {}, signal)) {
      await new Slices(signal).forEach(
        refs,
        ([ref]) => prefixes.some((prefix) => ref.startsWith(prefix)) || found.push(ref),
      );
    }
    return found;
  };
  const refs = 'refs' in which ? [...new Set(which.refs)] : await others(which.exceptPrefixes);
  const updates = await new Slices(signal).map(refs, (ref) => ({ ref, new: zeroOid(record.objectFormat) }));
  if ('refs' in which) await checkNames(updates, deps.limits);
  signal?.throwIfAborted();
  if (updates.length > 0) await submit(deps, record, updates, caller);
}

async function submit(deps: RefsDeps, record: RepositoryRecord, updates: RefUpdate[], caller: Caller): Promise<void> {
  const { limits } = deps;
  if (updates.length > limits.refs) throw tooManyRefs(limits);
  await deps.admission.submitAtomic(record, { updates }, { ...caller, type: 'refs' });
}
