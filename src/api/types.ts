/** The JSON bodies of the HTTP API. */

import type { RepositoryHealth } from './cluster.js';
import type { LfsLogChange, LfsUsage } from './lfs-objects.js';

export type * from './changes.js';
export type * from './cluster.js';
export type * from './lfs-objects.js';

export interface Page {
  /** The `cursor` of the following page, while there is one. */
  next?: string;
}

/** A name that is not UTF-8 travels as `refBase64`. */
export type RefField = { ref: string } | { refBase64: string };

export type ReplicaState = 'current' | 'behind' | 'diverged' | 'missing' | 'offline';

export interface ReplicaView {
  node: string;
  state: ReplicaState;
  /** Null when offline or missing. */
  generation: number | null;
  checksum: string | null;
  /** Relative to the node's `--dir`. */
  path: string;
}

/** In bytes, for one replica. */
export interface Size {
  git: number;
  lfs: number;
}

export interface UsageView {
  prefix: string;
  /** The live repositories that the caller may read. */
  repositories: number;
  size: Size;
  /** How many of them have not been measured yet, and so count with no Git objects. It is absent if none. */
  unmeasured?: number;
}

export interface NewFork {
  name: string;
  /** Globs of full ref names. By default the fork gets every ref. */
  refs?: string[];
}

export interface RepositoryView {
  id: string;
  name: string;
  /** A short name, such as `main`. */
  defaultBranch: string;
  objectFormat: 'sha1' | 'sha256';
  generation: number;
  checksum: string;
  createdAt: string;
  deletedAt?: string;
  /** Present if anyone may read it. */
  public?: true;
  replicas: ReplicaView[];
  /** Absent while the repository has no Git LFS object and no lock. */
  lfs?: LfsUsage;
  size: Size;
  /** Absent once deleted, and in the answer to a write. */
  health?: RepositoryHealth;
  /** Where Git finds it. Absent once deleted. */
  url?: string;
}

/** What anyone who may read a repository's content may know about it. */
export interface RepositoryInfo
  extends Pick<RepositoryView, 'id' | 'name' | 'defaultBranch' | 'generation' | 'public'> {
  url: string;
  /** Absent if the coordinator knows of no SSH address. */
  sshUrl?: string;
}

export interface CheckedRepository extends RepositoryView {
  /** One finding for each replica that had a fault, or could not be checked. */
  findings: { node: string; fault: string; repaired: boolean }[];
}

export interface PurgeAnswer {
  id: string;
  name: string;
}

export interface RepositoryList extends Page {
  repos: RepositoryView[];
}

export interface RefList extends Page {
  generation: number;
  refs: (RefField & { oid: string })[];
}

export interface WriteAnswer {
  transaction: string;
  generation: number;
}

export interface ProgramAnswer extends WriteAnswer {
  subtransactions: number;
}

export interface MirrorAnswer extends ProgramAnswer {
  /** Only for a dry run. Then `transaction` is empty, and `generation` is the one that was compared. */
  preview?: MirrorPreview;
  /** Present if the commits that were searched point to LFS objects. */
  lfs?: MirroredLfs;
}

export interface MirroredLfs {
  /** These two count what was fetched. */
  objects: number;
  bytes: number;
  /** How many objects neither the repository nor the upstream has. */
  missing: number;
  /** The IDs of up to ten of them. */
  someMissing: string[];
  /** The upstream has no LFS server at its own URL. */
  noServer?: true;
  /** No objects were looked for, because a node runs release 0.1. */
  skipped?: true;
}

/** What a mirror would do. */
export interface MirrorPreview {
  /** Whether the name is free, so that it would create the repository. */
  creates: boolean;
  updates: LogEntryView['updates'];
  /** The default branch, if it would be set. */
  defaultBranch?: string;
}

/** One line of the answer to a mirror request that accepts `application/x-ndjson`. The last has `result` or `error`. */
export type MirrorLine = { progress: string } | { result: MirrorAnswer } | { error: { code: string; message: string } };

export interface CommandAnswer extends ProgramAnswer {
  exitCode: number;
  stdout: string;
  stderr: string;
}

/** `pattern` is a glob over full ref names. */
export interface Protection {
  pattern: string;
  allowForce: boolean;
  allowDelete: boolean;
}

export interface ProtectionList {
  rules: Protection[];
  generation: number;
}

export type WriteType =
  | ('push' | 'refs' | 'git' | 'mirror' | 'commit' | 'merge' | 'lfs')
  | ('create' | 'rename' | 'head' | 'delete' | 'restore' | 'protect' | 'visibility' | 'placement')
  /** After a `recover` or an `accept-data-loss`, any ref may have changed, and `updates` does not say which. */
  | ('recover' | 'accept-data-loss');

export interface Actor {
  tokenId: string;
  name: string;
}

export interface LogEntryView {
  repoId: string;
  generation: number;
  index: number;
  type: WriteType;
  time: string;
  actor: Actor;
  updates: (RefField & { old: string; new: string })[];
  /** The repository's name, when the write set it. */
  name?: string;
  /** The default branch, when the write set it. */
  defaultBranch?: string;
  /** For the creation of a fork: its source, and the generation that it was made from. */
  forkOf?: { id: string; name: string; generation: number };
  pushOptions?: string[];
  protections?: Protection[];
  /** Whether the write made the repository public or private. */
  public?: boolean;
  /** The nodes that hold the repository, when the write chose them. */
  replicas?: string[];
  lfs?: LfsLogChange;
  /** Only with `preview`: how many updates the entry has in all. */
  updateCount?: number;
  /** Only with `preview`: the `cursor` of a page that has this entry alone, with its next updates. */
  moreUpdates?: string;
  /** Only with `preview`: the ID of the round that decided the entry. */
  transaction?: string;
}

export interface LogPage extends Page {
  entries: LogEntryView[];
}

export type PhaseName = 'vote' | 'precommit' | 'decide' | 'commit';

export interface PhaseView {
  phase: PhaseName;
  /** How long it took until a quorum had answered, or for `decide`, until the store had answered. */
  ms: number;
  /** When the phase began, counted from the start of the transaction. The same holds for each node's `startMs`. */
  startMs: number;
  /** `result` is a word such as `agreed` or `withdrawn`; `detail` is the vote's digest, or what went wrong. */
  nodes: { node: string; result: string; detail?: string; startMs: number; ms: number }[];
}

export interface SubtransactionRow {
  index: number;
  /** What was voted on, in a few words. */
  summary: string;
  state: 'open' | 'decided' | 'failed' | 'cancelled';
  /** True if what the quorum has agreed on is to refuse the subtransaction. */
  refused?: boolean;
  /** Only the nodes that have voted on it. */
  votes: { node: string; value: string; result: 'committed' | 'aborted' | 'waiting' }[];
}

/** A diagnostic: its shape may change between releases. */
export interface TransactionView {
  id: string;
  repoId: string;
  /** The repository's name at the time. */
  repo: string;
  /** The first ten of the transaction's `writeCount` writes. */
  writes: { type: WriteType; actor: Actor; requestId?: string }[];
  writeCount: number;
  startedAt: string;
  voters: string[];
  threshold: number;
  outcome: 'running' | 'committed' | 'unchanged' | 'aborted' | 'unknown';
  generation?: number;
  /** False while a slow node may still add to the trace. */
  finished: boolean;
  phases: PhaseView[];
  /** The first hundred of `subtransactionCount`. For a Git command, these are its hook's votes. */
  subtransactions: SubtransactionRow[];
  subtransactionCount: number;
  /** How many of the subtransactions were refused. Absent if an older release ran the transaction. */
  refusedCount?: number;
}

/** Recent transactions, newest first. Each has only its first subtransaction. */
export interface TransactionList {
  transactions: TransactionView[];
}

/** A diagnostic. Times are seconds since 1970, and a second without writes is left out. */
export interface ActivityView {
  from: number;
  to: number;
  /** `failed` counts those of the `writes` that the cluster could not take. */
  seconds: { time: number; writes: number; failed: number; p50Ms: number; p99Ms: number }[];
}
