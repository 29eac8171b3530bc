import type { Actor, WriteType } from '../api/types.js';
import type { ErrorBody } from '../common/errors.js';
import type { Address } from '../common/network.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';

export interface NodeRecord {
  name: string;
  address: Address;
}

/** At generation 0 a repository is invisible: its row exists only so that there is an epoch to fence. */
export interface RepositoryRecord {
  id: string;
  name: string;
  objectFormat: ObjectFormat;
  head: RefName;
  /** The names of the nodes that are assigned a replica. */
  replicas: string[];
  epoch: number;
  generation: number;
  checksum: string;
  /** The ID of the round that decided `generation`. */
  round: string;
  /** The log has no entries up to this generation any more. */
  logFloor: number;
  createdAt: number;
  deletedAt: number | null;
}

export interface LogEntry {
  type: WriteType;
  actor: Actor;
  updates: { ref: RefName; old: string; new: string }[];
  head?: RefName;
  name?: string;
  pushOptions?: string[];
}

export interface StoredLogEntry extends LogEntry {
  generation: number;
  index: number;
  time: number;
}

/** An idempotency key, scoped to its token, and what identifies the request that it was first used for. */
export interface Claim {
  id: string;
  fingerprint: string;
}

export type Reply = { body: unknown } | { error: ErrorBody };

export interface Answer extends Claim {
  /** Recorded by the decision that applied the write. */
  outcome?: unknown;
  /** What the client was told. */
  reply?: Reply;
}

export interface Decision {
  /** The repository as it will be. Its epoch, and the generation before its own, are the decision's condition. */
  next: RepositoryRecord;
  entries: LogEntry[];
  answers: Answer[];
}

export type DecisionResult = { kind: 'decided' | 'fenced' | 'name_taken' } | { kind: 'duplicate'; id: string };

export interface RepositoryQuery {
  prefix: string;
  deleted: boolean;
  after?: { name: string; id: string };
  limit: number;
}

/** The cluster's one authority. A store that cannot answer throws `unavailable`. */
export interface Store {
  readonly clusterId: string;
  ping(): Promise<void>;
  /** Adds the nodes that are new, updates the addresses of the others, and returns all that it knows. */
  registerNodes(nodes: NodeRecord[]): Promise<NodeRecord[]>;

  byId(id: string): Promise<RepositoryRecord | undefined>;
  /** Only a live repository has a name. */
  byName(name: string): Promise<RepositoryRecord | undefined>;
  /** In the order of name and ID. */
  list(query: RepositoryQuery): Promise<RepositoryRecord[]>;
  /** Live and deleted repositories, in the order of their IDs. */
  scan(afterId: string, limit: number): Promise<RepositoryRecord[]>;
  reserve(record: RepositoryRecord): Promise<void>;
  /** Fences every earlier writer: no round of theirs can be decided after this. The epoch ends up over `above`. */
  raiseEpoch(id: string, above: number): Promise<RepositoryRecord>;
  /** The commit point. Throws `outcome_unknown` if it may have committed, and `unavailable` only if it has not. */
  decide(decision: Decision): Promise<DecisionResult>;

  /** Nothing for a generation that is not, or no longer, in the log. */
  roundAt(id: string, generation: number): Promise<{ round: string; checksum: string } | undefined>;
  /** Goes past `limit` to finish a generation. */
  log(id: string, after: number, limit: number): Promise<StoredLogEntry[]>;

  answer(id: string): Promise<Answer | undefined>;
  /** Records the reply unless the key has another one, or another outcome. Returns what the key has afterwards. */
  remember(answer: Answer): Promise<Answer>;
  /** Drops log entries and answers from before the given times. */
  prune(before: { log: number; answers: number }): Promise<void>;
  close(): Promise<void>;
}
