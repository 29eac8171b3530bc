/** Where nobody has chosen a default branch, HEAD is provisional: the first write that makes a branch chooses it. */

import { isZeroOid } from '../git/object-id.js';
import { BRANCH_PREFIX, defaultBranchAmong, type RefName } from '../git/ref-name.js';
import type { ReplicaMetadata, Subtransaction } from './subtransaction.js';

/** What HEAD names until then. */
export const PROVISIONAL_HEAD: RefName = `${BRANCH_PREFIX}main`;

export function hasProvisionalHead({ provisionalAt, generation }: ReplicaMetadata): boolean {
  return provisionalAt === generation;
}

/** Whether HEAD is provisional once the subtransaction has been accepted. */
export function isProvisionalAfter(was: boolean, subtransaction: Subtransaction): boolean {
  if (subtransaction.create) return subtransaction.provisionalHead === true;
  return was && !subtransaction.head && branchesOf(subtransaction).length === 0;
}

/**
 * Has the subtransaction that makes the best default branch move HEAD too, so that both happen or neither does.
 * It picks none of those in `passedOver`, and none at all if one names HEAD's branch itself.
 */
export function withChosenHead(all: Subtransaction[], passedOver: Set<Subtransaction>): Subtransaction[] {
  const candidates = all.filter((subtransaction) => !passedOver.has(subtransaction));
  const branch = defaultBranchAmong(candidates.flatMap(branchesOf));
  if (branch === undefined || candidates.some(({ head }) => head)) return all;
  const maker = candidates.find((subtransaction) => branchesOf(subtransaction).includes(branch));
  return all.map((other) => (other === maker ? { ...other, head: { new: branch } } : other));
}

/** Whether these accepted subtransactions make a branch, and leave HEAD without one. */
export function leavesHeadUnchosen(accepted: Subtransaction[]): boolean {
  return !accepted.some(({ head }) => head) && accepted.some((subtransaction) => branchesOf(subtransaction).length > 0);
}

function branchesOf({ updates }: Subtransaction): RefName[] {
  return updates.flatMap((update) =>
    update.ref.startsWith(BRANCH_PREFIX) && !isZeroOid(update.new) ? update.ref : [],
  );
}
