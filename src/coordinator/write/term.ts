import type { Base } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';

/** Epochs grow by random steps, so that a store that was rolled back does not hand out the same epoch twice. */
const MAX_EPOCH_STEP = 2 ** 20;

/** What a repository's writer knows for as long as its epoch lasts. */
export interface Term {
  record: RepositoryRecord;
  /** The state that the next round builds on. */
  base: Base;
  /** The store's era in which the epoch was raised. */
  era: number;
}

/** Thrown when another coordinator is the repository's writer, and is alive. */
export class Redirect extends Error {
  constructor(readonly record: RepositoryRecord) {
    super(`the coordinator ${record.writer} is the repository's writer`);
  }
}

export function epochAbove(...epochs: number[]): number {
  return Math.max(...epochs) + 1 + Math.floor(Math.random() * MAX_EPOCH_STEP);
}

export function baseOf({ epoch, generation, checksum, round }: RepositoryRecord, sequence = 0): Base {
  return { epoch, sequence, generation, checksum, round };
}

/**
 * Ends the record's epoch, so that the store decides no more rounds of that epoch. Returns the record as it is
 * afterwards.
 */
export async function fence(store: Store, { id, epoch }: RepositoryRecord): Promise<RepositoryRecord | undefined> {
  return (await store.raiseEpoch(id, epoch, epoch + 1, null)) ?? (await store.byId(id));
}
