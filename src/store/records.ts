/** What the store keeps about a repository: its row, its log, and the idempotency keys of its writes. */

import type { LfsLogChange } from '../api/lfs-objects.js';
import type { Actor, Protection, WriteType } from '../api/types.js';
import type { ErrorBody } from '../common/errors.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { LfsSummary } from '../protocol/lfs-table.js';
import { NO_CHECKSUM } from '../protocol/ref-table.js';

/** At generation 0 a repository is invisible: its row exists only so that there is an epoch to fence. */
export interface RepositoryRecord {
  id: string;
  name: string;
  objectFormat: ObjectFormat;
  head: RefName;
  /** Nobody has chosen the default branch, and there has never been a branch. */
  provisionalHead: boolean;
  /** The names of the nodes that are assigned a replica. */
  replicas: string[];
  /** How many replicas the repository should have. While a replica is being moved, it has one more. */
  copies: number;
  protections: Protection[];
  /** Anyone may read it, unless it is deleted. */
  public?: boolean;
  epoch: number;
  /** The address of the coordinator that raised the epoch, if others can reach it. */
  writer: string | null;
  generation: number;
  checksum: string;
  /** The ID of the round that decided `generation`. */
  round: string;
  /** The log has no entries up to this generation any more. */
  logFloor: number;
  createdAt: number;
  deletedAt: number | null;
  /** The repository has been deleted for good, and only its ID is kept. */
  purged: boolean;
  /**
   * The generation at which data loss was accepted, or from which the store adopted the replicas' state. A replica at a
   * lower generation may belong to another history.
   */
  forkedAt: number;
  verifiedAt: number;
  /** The damage that the last verification found and could not repair. */
  fault: string | null;
  /** Absent while the repository has no LFS object and no lock. */
  lfs?: LfsSummary;
  /** The size of a replica's packs when it was last measured, and of the packs that writes have brought since. */
  gitBytes: number;
  /** False while `gitBytes` means nothing, as after an upgrade or a rebuild of the store. */
  isMeasured: boolean;
}

/** What counts against a quota. */
export function totalBytes({ gitBytes, lfs }: Pick<RepositoryRecord, 'gitBytes' | 'lfs'>): number {
  return gitBytes + (lfs?.bytes ?? 0);
}

/** The row of a repository that no decision has created yet. */
export function reservation(
  chosen: Pick<RepositoryRecord, 'id' | 'name' | 'objectFormat' | 'head' | 'replicas'>,
): RepositoryRecord {
  const now = Date.now();
  return {
    copies: chosen.replicas.length,
    provisionalHead: false,
    ...chosen,
    protections: [],
    epoch: 0,
    writer: null,
    generation: 0,
    checksum: NO_CHECKSUM,
    round: '',
    logFloor: 0,
    createdAt: now,
    deletedAt: null,
    purged: false,
    forkedAt: 0,
    verifiedAt: now,
    fault: null,
    gitBytes: 0,
    isMeasured: true,
  };
}

export interface LogEntry {
  type: WriteType;
  actor: Actor;
  updates: { ref: RefName; old: string; new: string }[];
  /** The store adds this to an entry of many updates, and then keeps the updates as the entry's last field. */
  updateCount?: number;
  head?: RefName;
  name?: string;
  pushOptions?: string[];
  protections?: Protection[];
  public?: boolean;
  replicas?: string[];
  lfs?: LfsLogChange;
  forkOf?: { id: string; name: string; generation: number };
  /** Set for a forwarded write: what the forwarding coordinator needs if it never receives the answer. */
  forwarded?: { id: string; transaction: string; refusals: [subtransaction: number, ErrorBody][] };
}

/** A page of the log ends with the generation that takes it to this size. */
export const LOG_PAGE_BYTES = 2 ** 20;

/** What the store knows of an entry without reading it. */
export interface LogHeader {
  generation: number;
  index: number;
  time: number;
  /** The ID of the round that decided the entry. */
  round: string;
  bytes: number;
}

export interface StoredLogEntry extends LogEntry, LogHeader {}

/** An entry that does not fit in its page stays unread. `fragmentsOf` reads either kind. */
export type LogRow = StoredLogEntry | (LogHeader & { isUnread: true });

/** An idempotency key, scoped to its token, and what identifies the request that it was first used for. */
export interface IdempotencyKey {
  id: string;
  fingerprint: string;
}

export type Reply = { body: unknown } | { error: ErrorBody };

export interface IdempotencyRecord extends IdempotencyKey {
  /** Recorded by the decision that applied the write. */
  outcome?: unknown;
  /** What the client was told. */
  reply?: Reply;
}
