import type { Limits } from '../common/limits.js';
import type { Quotas } from '../coordinator/policy/quotas.js';
import { EMPTY_PACK_BYTES } from '../git/pack.js';
import type { RepositoryRecord } from '../store/store.js';

export interface PackLimit {
  maxBytes: number;
  /** Replaces the error for `--max-pack-size`. */
  refusal?: Error;
}

/** Lowers a limit to the room that the quotas leave, so that a pack is cut off at its first byte too many. */
export async function packLimitFor(
  { limits, quotas }: { limits: Limits; quotas: Quotas },
  record: RepositoryRecord,
  limit: PackLimit = { maxBytes: limits.packBytes },
): Promise<PackLimit> {
  const room = await quotas.room(record);
  if (!room || room.bytes >= limit.maxBytes) return limit;
  return { maxBytes: Math.max(room.bytes, EMPTY_PACK_BYTES), refusal: room.refusal };
}
