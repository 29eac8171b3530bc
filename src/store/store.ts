import type { Actor, Protection, WriteType } from '../api/types.js';
import type { ErrorBody } from '../common/errors.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { FormerName } from '../protocol/former-names.js';
import { NO_CHECKSUM } from '../protocol/ref-table.js';
import type { Credentials, HostKeys } from './credentials.js';
import type { Deliveries } from './deliveries.js';
import type { FormerNames } from './former-names.js';
import type { StoreMaintenance } from './maintenance.js';
import type { Members } from './members.js';
import type { Webhooks } from './webhooks.js';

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
  /** How many it is meant to have. It has one more while a replica moves. */
  copies: number;
  protections: Protection[];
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
  /** Nothing but the ID is left. */
  purged: boolean;
  /** Set when a loss is accepted, or the store adopts a state. A copy from before it may belong to another history. */
  forkedAt: number;
  verifiedAt: number;
  /** What the last verification found and could not mend. */
  fault: string | null;
}

/** The row of a repository that no decision has created yet. */
export function reservation(
  chosen: Pick<RepositoryRecord, 'id' | 'name' | 'objectFormat' | 'head' | 'replicas'>,
): RepositoryRecord {
  const now = Date.now();
  return {
    copies: chosen.replicas.length,
    provisionalHead: false,
    ...{ ...chosen, protections: [], epoch: 0, writer: null, generation: 0, checksum: NO_CHECKSUM, round: '' },
    ...{ logFloor: 0, createdAt: now, deletedAt: null, purged: false, forkedAt: 0, verifiedAt: now, fault: null },
  };
}

export interface LogEntry {
  type: WriteType;
  actor: Actor;
  updates: { ref: RefName; old: string; new: string }[];
  head?: RefName;
  name?: string;
  pushOptions?: string[];
  protections?: Protection[];
  replicas?: string[];
  /** For a write that came from another coordinator: what that one needs if it never hears the answer. */
  forwarded?: { id: string; transaction: string; refusals: [subtransaction: number, ErrorBody][] };
}

export interface StoredLogEntry extends LogEntry {
  generation: number;
  index: number;
  time: number;
}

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

export interface Decision {
  /** Its epoch and generation are the decision's condition. */
  previous: RepositoryRecord;
  next: RepositoryRecord;
  /** In a later era it is fenced: the store may have lost the epoch of a newer writer, whom the nodes follow. */
  era?: number;
  entries: LogEntry[];
  answers: IdempotencyRecord[];
  /** Added to the repository's own, each name once. A name that another repository had later stays that one's. */
  formerNames?: FormerName[];
}

export type DecisionResult = { kind: 'decided' | 'fenced' | 'name_taken' } | { kind: 'duplicate'; id: string };

export interface RepositoryQuery {
  prefix: string;
  /** A part of the name, in any case. */
  search?: string;
  deleted: boolean;
  after?: { name: string; id: string };
  limit: number;
}

/** The cluster's one authority. A store that cannot answer throws `unavailable`. */
export interface Store {
  readonly clusterId: string;
  /** Changes whenever the store may have gone back in time. */
  readonly era: number;
  /** Whether other coordinators can use it too. */
  readonly isShared: boolean;
  readonly members: Members;
  readonly maintenance: StoreMaintenance;
  readonly formerNames: FormerNames;
  readonly webhooks: Webhooks;
  readonly deliveries: Deliveries;
  readonly tokens: Credentials;
  readonly keys: Credentials;
  readonly hostKeys: HostKeys;
  ping(): Promise<void>;

  byId(id: string): Promise<RepositoryRecord | undefined>;
  byIds(ids: string[]): Promise<RepositoryRecord[]>;
  /** Only a live repository has a name. */
  byName(name: string): Promise<RepositoryRecord | undefined>;
  /** In the order of name and ID. */
  list(query: RepositoryQuery): Promise<RepositoryRecord[]>;
  /** Live and deleted repositories, in the order of their IDs. */
  scan(afterId: string, limit: number): Promise<RepositoryRecord[]>;
  reserve(record: RepositoryRecord): Promise<void>;
  /** Fences the writer of the epoch `from`: none of its rounds can be decided after this. Nothing if that epoch is over. */
  raiseEpoch(id: string, from: number, to: number, writer: string | null): Promise<RepositoryRecord | undefined>;
  /** The commit point. Throws `outcome_unknown` if it may have committed, and `unavailable` only if it has not. */
  decide(decision: Decision): Promise<DecisionResult>;
  /** Makes a provisional HEAD final, on the same condition as a decision. Returns whether that held. */
  confirmHead(record: RepositoryRecord): Promise<boolean>;

  /** Nothing for a generation that is not, or no longer, in the log. */
  roundAt(id: string, generation: number): Promise<{ round: string; checksum: string } | undefined>;
  /** Goes past `limit` to finish a generation. */
  log(id: string, after: number, limit: number): Promise<StoredLogEntry[]>;

  answer(id: string): Promise<IdempotencyRecord | undefined>;
  /** Records the reply unless the key has another one, or another outcome. Returns what the key has afterwards. */
  remember(answer: IdempotencyRecord): Promise<IdempotencyRecord>;
  close(): Promise<void>;
}
