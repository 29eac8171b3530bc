import type { ComitiaError } from '../common/errors.js';
import type { FormerName } from '../protocol/former-names.js';
import type { Author } from './audit-entry.js';
import type { AuditLog } from './audit-log.js';
import type { Credentials, HostKeys } from './credentials.js';
import type { Deliveries } from './deliveries.js';
import type { Feed } from './feed.js';
import type { FormerNames } from './former-names.js';
import type { Issuers } from './issuers.js';
import type { StoreMaintenance } from './maintenance.js';
import type { Members } from './members.js';
import type { Policies } from './policies.js';
import type { PushMirrors } from './push-mirrors.js';
import type { IdempotencyRecord, LogEntry, LogHeader, LogRow, RepositoryRecord } from './records.js';
import type { Usage } from './usage.js';
import type { Webhooks } from './webhooks.js';

// Code outside this folder needs only this module.
export * from './records.js';

export interface Decision {
  /** The decision applies only if the stored epoch and generation still equal this record's. */
  previous: RepositoryRecord;
  next: RepositoryRecord;
  /** If the store's era has changed, the decision is fenced: the store may have lost the epoch of a newer writer. */
  era?: number;
  entries: LogEntry[];
  /** For each entry, what only the audit log is told about it. */
  authors?: (Author & { lockOwner?: Author['actor'] })[];
  answers: IdempotencyRecord[];
  /** The size of the packs that the round brings. Without it, the repository must be measured again. */
  addedBytes?: number;
  /** Added to the repository's former names. A name that another repository had later stays with that repository. */
  formerNames?: FormerName[];
}

/** Why the store has not made a decision, and never will. */
export type DecisionRefusal =
  /** The epoch, the generation or the era is no longer the one that the round began with. */
  | { kind: 'fenced' }
  | { kind: 'name_taken' }
  /** Another write has used the idempotency key with this ID. */
  | { kind: 'duplicate'; id: string }
  /** The store could not be reached, or has rolled the decision back. */
  | { kind: 'failed'; error: ComitiaError };

export type DecisionResult = { kind: 'decided' } | DecisionRefusal;

export interface RepositoryQuery {
  prefix: string;
  /** A part of the name, in any case. */
  search?: string;
  deleted: boolean;
  after?: { name: string; id: string };
  limit: number;
}

/**
 * The cluster's one authority. A store that cannot answer throws `unavailable`, or `outcome_unknown` after a write that
 * may have been committed.
 */
export interface Store {
  readonly clusterId: string;
  /** Changes whenever the store may have gone back in time. */
  readonly era: number;
  /** Whether other coordinators can use it too. */
  readonly isShared: boolean;
  /** Why the store takes no writes although it answers. It is kept up to date in the background. */
  readonly writeProblem: string | undefined;
  readonly members: Omit<Members, 'db'>;
  readonly maintenance: Omit<StoreMaintenance, 'db'>;
  readonly formerNames: Omit<FormerNames, 'db'>;
  readonly usage: Omit<Usage, 'db'>;
  readonly audit: AuditLog;
  readonly webhooks: Webhooks;
  readonly deliveries: Deliveries;
  readonly feed: Feed;
  readonly pushMirrors: PushMirrors;
  readonly policies: Omit<Policies, 'database'>;
  readonly tokens: Credentials;
  readonly keys: Credentials;
  readonly hostKeys: HostKeys;
  readonly issuers: Issuers;
  ping(): Promise<void>;
  /** Throws while there is a `writeProblem`. A known problem is checked again first, so a recovery counts at once. */
  requireWrites(): Promise<void>;
  /** Resolves once all that has been read will survive a failover. Call it before you acknowledge another's write. */
  sync(): Promise<void>;

  byId(id: string): Promise<RepositoryRecord | undefined>;
  byIds(ids: string[]): Promise<RepositoryRecord[]>;
  /** Only a live repository has a name. */
  byName(name: string): Promise<RepositoryRecord | undefined>;
  /** In the order of name and ID. */
  list(query: RepositoryQuery): Promise<RepositoryRecord[]>;
  /** Live and deleted repositories, in the order of their IDs. */
  scan(afterId: string, limit: number): Promise<RepositoryRecord[]>;
  reserve(record: RepositoryRecord): Promise<void>;
  /**
   * Fences the writer of the epoch `from`, so that none of its rounds can be decided. Undefined if the epoch is not
   * `from`.
   */
  raiseEpoch(id: string, from: number, to: number, writer: string | null): Promise<RepositoryRecord | undefined>;
  /**
   * The commit point. Only the result says what happened: if this throws, the decision may have been made. Nothing is
   * decided for a purged repository, whatever the epoch.
   */
  decide(decision: Decision): Promise<DecisionResult>;
  /** Makes a provisional HEAD final, on the same condition as a decision. Returns whether that held. */
  confirmHead(record: RepositoryRecord): Promise<boolean>;

  /** Returns undefined for a generation that is not, or is no longer, in the log. */
  roundAt(id: string, generation: number): Promise<{ round: string; checksum: string } | undefined>;
  /**
   * Returns the log's entries after a generation, until there are `limit` of them or they add up to `LOG_PAGE_BYTES`. It
   * exceeds both rather than return part of a generation.
   */
  log(id: string, after: number, limit: number): Promise<LogRow[]>;
  /** Reads a range of an entry's JSON. Returns undefined once the entry has left the log. */
  logBytes(id: string, entry: LogHeader, range: [start: number, length: number]): Promise<Buffer | undefined>;

  /** Looks up the record of an idempotency key. */
  answer(id: string): Promise<IdempotencyRecord | undefined>;
  /**
   * Records the reply, unless the key already has a reply or a different outcome. Returns the key's record afterwards.
   */
  remember(answer: IdempotencyRecord): Promise<IdempotencyRecord>;
  close(): Promise<void>;
}
