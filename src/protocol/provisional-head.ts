/** Where nobody has chosen a default branch, HEAD is provisional: the first write that makes a branch chooses it. */

import { isZeroOid } from '../git/object-id.js';
import { BRANCH_PREFIX, defaultBranchAmong, type RefName } from '../git/ref-name.js';
import type { RefUpdate, ReplicaMetadata, Subtransaction } from './subtransaction.js';

/** The branch that HEAD names while it is provisional. */
export const PROVISIONAL_HEAD: RefName = `${BRANCH_PREFIX}main`;

export function hasProvisionalHead({ provisionalAt, generation }: ReplicaMetadata): boolean {
  return provisionalAt === generation;
}

/** Whether HEAD is provisional once the subtransaction has been accepted. */
export function isProvisionalAfter(was: boolean, subtransaction: Subtransaction): boolean {
  if (subtransaction.create) return subtransaction.provisionalHead === true;
  return was && !subtransaction.head && !subtransaction.updates.some(setsBranch);
}

/**
 * Adds a move of HEAD to the subtransaction that creates the best default branch, so that both happen or neither does.
 * It ignores the subtransactions in `passedOver`, and changes nothing if a subtransaction sets HEAD itself.
 */
export function withChosenHead(all: Subtransaction[], passedOver: Set<Subtransaction>): Subtransaction[] {
  const candidates = all.filter((subtransaction) => !passedOver.has(subtransaction));
  const branches: RefName[] = [];
  for (const { updates } of candidates) for (const update of updates) if (setsBranch(update)) branches.push(update.ref);
  const branch = defaultBranchAmong(branches);
  if (branch === undefined || candidates.some(({ head }) => head)) return all;
  const maker = candidates.find(({ updates }) => updates.some((update) => update.ref === branch && setsBranch(update)));
  return all.map((other) => (other === maker ? { ...other, head: { new: branch } } : other));
}

/** Whether these accepted subtransactions create a branch without pointing HEAD at any branch. */
export function leavesHeadUnchosen(accepted: Subtransaction[]): boolean {
  return !accepted.some(({ head }) => head) && accepted.some(({ updates }) => updates.some(setsBranch));
}

function setsBranch(update: RefUpdate): boolean {
  return update.ref.startsWith(BRANCH_PREFIX) && !isZeroOid(update.new);
}
