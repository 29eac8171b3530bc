/** What a mirror is about to do with its download. A dry run makes the same plan, and so passes the same checks. */

import type { MirrorAnswer } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { zeroOid } from '../git/object-id.js';
import { tooManyRefs } from '../git/receive-pack.js';
import { BRANCH_PREFIX, type RefName, refField, shortBranchName } from '../git/ref-name.js';
import { changesBetween } from '../protocol/ref-table.js';
import type { Download } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { checkBranch, findRepository } from './names.js';
import { checkNames, type RefsDeps, snapshotRefs } from './refs.js';

export interface MirrorPlan {
  record: RepositoryRecord;
  /** Whether the repository is yet to be created. */
  isNew: boolean;
  refs: Download['refs'];
  /** Absent if the upstream's HEAD names no branch. */
  head: RefName | undefined;
  /**
   * Throws unless the mirror may make these updates. It is called with the final updates, which include the deletion of
   * any refs that were created during the download.
   */
  approve(updates: readonly unknown[]): void;
}

export async function planMirror(
  deps: RefsDeps,
  target: RepositoryRecord,
  { refs, objectFormat, ...download }: Download,
  allowEmpty = false,
): Promise<MirrorPlan> {
  const { limits } = deps;
  if (refs.length > limits.refs) throw tooManyRefs(limits);
  await checkNames(
    refs.map(([ref]) => ({ ref })),
    limits,
  );
  const head = download.head?.startsWith(BRANCH_PREFIX) ? checkBranch(download.head, limits) : undefined;
  const isNew = target.generation === 0;
  // The record is read again, because the pack leaves out what the downloading replica had, and that replica may have
  // moved on since the mirror began.
  const record = isNew
    ? { ...target, objectFormat, head: head ?? target.head }
    : await findRepository(deps, `id:${target.id}`);
  if (record.objectFormat !== objectFormat) {
    throw new ComitiaError('invalid', `the repository uses ${record.objectFormat}, and the upstream ${objectFormat}`);
  }
  const approve = ({ length }: readonly unknown[]): void => {
    if (refs.length > 0 || length === 0 || allowEmpty) return;
    const loss = `the upstream has no refs, so the mirror would delete ${length} ${length === 1 ? 'ref' : 'refs'}`;
    const advice = 'to empty the repository, give --allow-empty (allowEmpty in the API)';
    throw new ComitiaError('conflict', `${loss}: ${advice}`, { reason: 'empty_source' });
  };
  return { record, isNew, refs, head, approve };
}

export async function previewOf(
  deps: RefsDeps,
  { record, isNew, refs, head, approve }: MirrorPlan,
): Promise<MirrorAnswer> {
  const { generation, refs: present } = isNew ? { generation: 0, refs: [] } : await snapshotRefs(deps, record, {});
  const before = new Map(present.map(([ref, oid]) => [ref, oid]));
  const zero = zeroOid(record.objectFormat);
  const updates = changesBetween(before, new Map(refs))
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([ref, oid]) => ({ ...refField(ref), old: before.get(ref) ?? zero, new: oid ?? zero }));
  approve(updates);
  const defaultBranch = isNew || (head && head !== record.head) ? shortBranchName(head ?? record.head) : undefined;
  return { transaction: '', subtransactions: 0, generation, preview: { creates: isNew, updates, defaultBranch } };
}
