import { authorizeRefs } from '../access/authorize.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import type { Write, WriteResult } from '../coordinator/write/write.js';
import type { Subtransaction } from '../protocol/subtransaction.js';
import type { RepositoryRecord } from '../store/store.js';

/** Queues a write of one subtransaction, and throws if the caller's `refs` or the replicas refuse it. */
export async function submitAtomic(
  coordinator: Coordinator,
  record: RepositoryRecord,
  subtransaction: Subtransaction,
  { grant, ...write }: Omit<Write, 'subtransactions'> & Caller,
): Promise<WriteResult> {
  authorizeRefs(grant, subtransaction.updates);
  const result = await coordinator.submit(record, { ...write, subtransactions: [subtransaction] });
  const refusal = result.verdicts[0]?.refusal;
  if (refusal) throw ComitiaError.fromBody({ ...refusal, transaction: result.outcome.transaction });
  return result;
}
