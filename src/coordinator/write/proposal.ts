/**
 * A batch with the writer's additions: former names, or a choice of HEAD. They are added just before the vote, because
 * only the writer knows the state that the batch builds on.
 */

import { type FormerName, newestNames } from '../../protocol/former-names.js';
import { withChosenHead } from '../../protocol/provisional-head.js';
import type { Subtransaction } from '../../protocol/subtransaction.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Batch } from './batch.js';

export interface Proposed {
  /** The batch's subtransactions, in the same order. */
  subtransactions: Subtransaction[];
  /** The former names that the decision adds to the store. */
  formerNames?: FormerName[];
}

export async function propose(store: Store, record: RepositoryRecord, batch: Batch): Promise<Proposed> {
  const { subtransactions } = batch;
  // A write that creates, renames or deletes has a round to itself.
  const [first] = subtransactions;
  if (first?.create) return { subtransactions, formerNames: first.formerNames };
  if (first && givesUpName(record, first)) {
    const { id, name } = record;
    const [known, last] = await Promise.all([store.formerNames.of([id]), store.formerNames.lastHolder(name)]);
    const earlier = known.get(id) ?? [];
    const left = { name, time: Math.max(Date.now(), ...[...earlier, last].map((former) => (former?.time ?? 0) + 1)) };
    return { subtransactions: [{ ...first, formerNames: newestNames([...earlier, left]) }], formerNames: [left] };
  }
  return {
    subtransactions: record.provisionalHead ? withChosenHead(subtransactions, batch.refused()) : subtransactions,
  };
}

/** Whether the subtransaction frees the repository's name. A deleted repository freed its name when it was deleted. */
function givesUpName(record: RepositoryRecord, { name = record.name, deleted }: Subtransaction): boolean {
  return record.deletedAt === null && (deleted === true || name !== record.name);
}
