/**
 * The calls that a node serves to coordinators and to other nodes. Messages are JSON or raw bytes, so a field may be
 * added without breaking an older peer. The names of methods and fields are sent as they are, so none may be renamed.
 * Some differ from the words in the code: a field named `facts` always holds a `ReplicaMetadata`.
 */

import type { DiskSpace } from '../common/disk-check.js';
import type { Address } from '../common/network.js';
import type { ListedRef } from '../git/advertisement.js';
import type { LfsPointer } from '../git/lfs-pointer.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { FetchOptions } from '../git/upload-pack.js';
import type { ObjectKind } from '../protocol/judge.js';
import type { LfsSummary } from '../protocol/lfs-table.js';
import type { RefUpdate, ReplicaMetadata, Subtransaction, TerseVerdict } from '../protocol/subtransaction.js';
import type { Handlers } from './channel.js';
import type { ContentCalls, ContentStreams } from './content.js';
import type { ForkStreams } from './forks.js';
import type { LfsStateCalls, LfsStateStreams } from './lfs-state.js';
import type { LfsStreams } from './lfs-streams.js';
import type { PolicyStreams } from './policy.js';
import type { Base, Read, State } from './state.js';
import type { IdRange } from './state-digest.js';

export * from './state.js';

export interface Report extends State {
  /**
   * A replica is damaged if its refs are not what its journal says it committed, if a verification has found corrupt
   * objects in it, or if a broken invariant has taken it out of service.
   */
  condition: 'intact' | 'missing' | 'damaged';
  /** The generation of a round that is precommitted and not resolved. */
  precommitted?: number;
}

/** All that a node knows of a repository. The coordinator needs it to recover from lost data. */
export interface ReplicaDetails {
  report: Report;
  /** The metadata after the last committed round. */
  facts?: ReplicaMetadata;
  /** The metadata that the precommitted round leads to, if there is such a round. */
  pending?: ReplicaMetadata;
  epoch: number;
  /** What the folder holds, if Git can read it. Only a call that fences gets `lfs`. */
  found?: { checksum: string; head: RefName; lfs?: LfsSummary };
}

export interface Inspection {
  /** What is wrong with the replica's objects. */
  fault?: string;
  /** The ID of the folder that was verified, so that a later `condemn` cannot hit a copy that has replaced it. */
  stamp: string;
}

export interface NodeStatus {
  version: string;
  protocol: number;
  /** Empty until a coordinator has called. */
  clusterId: string;
  zone?: string;
  disk: DiskSpace;
  /** Why the node cannot write, if it cannot. It still serves reads. */
  writeProblem?: string;
  /** Why a replica could not be copied to the node, if that replica has not been copied since. */
  repairProblem?: string;
  /** The node is finishing the work that it has begun, and accepts no new work. */
  stopping?: boolean;
  gitVersion: string;
  /** Changes when the process restarts. */
  incarnation: string;
  /** Repositories whose precommitted round has been waiting for its decision for too long. */
  unresolved: string[];
}

/**
 * The quarantine of a subtransaction whose pack travels with the round. A node indexes all such packs as one. If Git
 * refuses that, those subtransactions are refused with the reason `stage_alone`, and their packs must be staged.
 */
export const INLINE = 'inline';

export interface Proposal {
  repo: string;
  round: string;
  base: Base;
  subtransactions: Subtransaction[];
  inline?: { packs: Buffer[]; fsckIgnore: string[] };
  /** Identifies, in the node's log, the requests whose writes are in this round. */
  requestIds?: string[];
  /** Allows the ballot to have terse verdicts. */
  terse?: boolean;
}

/** A node's answer to a proposal. */
export interface Ballot {
  verdicts: TerseVerdict[];
  /** One vote for each subtransaction. It covers the verdict and the checksum that results. */
  digests: string[];
  /**
   * The metadata that the round leads to. It is absent if the round changes nothing, and the node then holds no lock.
   */
  facts?: ReplicaMetadata;
}

export interface RefQuery {
  /** Absent for all refs. */
  prefixes?: string[];
  after?: RefName;
  limit?: number;
  peel?: boolean;
  /** Puts `HEAD` first, if it resolves and has one of the prefixes. */
  withHead?: boolean;
}

/** The options mean what they do in `git for-each-ref`. */
export interface RefSearch {
  patterns: string[];
  sort?: 'refname' | 'creatordate' | 'authordate' | 'committerdate';
  descending?: boolean;
  pointsAt?: string[];
  peel?: boolean;
  /** Puts `HEAD` first, if it resolves. */
  withHead?: boolean;
}

export interface RefSnapshot {
  generation: number;
  head: RefName;
  refs: ListedRef[];
  /** Says that `refs` is empty because of `atMost`, and that the caller should use the stream `refPages`. */
  isTooMany?: boolean;
}

/** The node answers `isTooMany` if there are, or may be, more refs than this. An older release ignores it. */
type Bounded = { atMost?: number };

export const REFS_PER_PAGE = 1000;

/** A request to change a replica outside a round. Under the lock, the node checks `base.epoch` and `expected`. */
export interface Replacement {
  repo: string;
  base: Base;
  expected: Report;
}

export interface Peer {
  name: string;
  address: Address;
}

type Call<Request, Response> = { request: Request; response: Response };
type RoundCall = Call<{ repo: string; round: string }, null>;

export interface Calls extends LfsStateCalls, ContentCalls {
  ping: Call<object, NodeStatus>;
  /** The node's metrics in prom-client's JSON format, each with the label `node`. */
  metrics: Call<object, object[]>;
  /** Reports these replicas from the journal alone, without opening them or reading their refs. */
  inventory: Call<{ repos: string[] }, Report[]>;
  /** Lists the repositories that have a committed round on this node, a page at a time, in the order of their IDs. */
  holdings: Call<{ after: string; limit: number }, { repo: string; generation: number }[]>;
  /**
   * The `digestOf` the committed states in a range. With `ifIntact`, it is null if `inventory` would report any of them
   * as damaged or missing. An older release refuses this call.
   */
  digest: Call<IdRange & { ifIntact: boolean }, string | null>;
  /** Gets the replica's full state (`Replacements.getReplicaState`). With an `epoch`, it first fences older writers. */
  testify: Call<{ repo: string; epoch?: number }, ReplicaDetails>;
  /** Reads the refs from disk again, ends a held round if `state` shows its outcome, and reports the replica. */
  inspect: Call<{ repo: string; state: State }, Report>;
  /**
   * Fences and reports (`TransactionManager.fenceAndReport`). It does what `inspect` does, and also fences older
   * writers and aborts a held round that `base` has superseded.
   */
  settle: Call<{ repo: string; base: Base }, Report>;

  vote: Call<Proposal, Ballot>;
  precommit: RoundCall;
  commit: RoundCall;
  abort: RoundCall;

  listRefs: Call<Read & RefQuery & Bounded, RefSnapshot>;
  searchRefs: Call<Read & RefSearch & Bounded, RefSnapshot>;
  /** Resolves any revision that Git understands to an object ID, or to null if it names no object. */
  resolve: Call<Read & { revisions: string[] }, (string | null)[]>;

  /** Moves a diverged or damaged replica to `set-aside/`, which leaves it missing. The folder is not deleted. */
  setAside: Call<Replacement, Report>;
  /**
   * Brings the replica to a peer's state. `keep` names unreachable objects to copy too. Without it, all are copied. An
   * LFS file that is damaged on the peer comes from one of the `others`, and `lacksLfsFiles` says that none had it.
   */
  copy: Call<Replacement & { peer: Peer; keep?: string[]; others?: Peer[] }, Report & { lacksLfsFiles?: boolean }>;
  /** After data loss was accepted, commits the refs in the folder as the state `facts`, which the store has decided. */
  promote: Call<Replacement & { facts: ReplicaMetadata }, Report>;
  /** Deletes the replica. If the repository is `purged`, the copies that were set aside are deleted too. */
  remove: Call<Replacement & { purged?: boolean }, Report>;

  /** Checks every pack, and that the refs reach nothing that is missing. */
  verify: Call<Read, Inspection>;
  /** Marks the verified copy as corrupt (`Replacements.markCorrupt`), so that it reports as damaged and is replaced. */
  condemn: Call<{ repo: string } & Inspection, null>;
  /**
   * Returns the generation through which the replica has dropped unreachable objects on request, or null unless it is
   * intact. With an `epoch`, it first fences older writers.
   */
  dropMark: Call<{ repo: string; epoch?: number }, number | null>;
  /** The size of the replica's Git objects. */
  measure: Call<Read, number>;
  /** Returns the objects among `oids` that the replica does not have. */
  lacking: Call<Read & { oids: string[] }, string[]>;
  /** Fetches objects that no ref reaches from a peer. It changes no ref. */
  backfill: Call<Read & { oids: string[]; peer: Peer }, null>;
}

export interface StageRequest extends Read {
  quarantine: string;
  objectFormat: ObjectFormat;
  /** The values that the push gives to refs. */
  tips: string[];
  shallow: string[];
  fsckIgnore: string[];
}

/** Says that the pack is staged. It lists the kinds of the tips only if the repository is yet to be created. */
export type Staged = { staged: [oid: string, kind: ObjectKind][] };

export interface Download {
  objectFormat: ObjectFormat;
  head?: RefName;
  refs: [RefName, string][];
}

export type Program =
  | { kind: 'git'; args: string[]; stdin: string }
  | { kind: 'mirror'; quarantine: string; head?: RefName; refs: [RefName, string][] };

export interface CommandRequest {
  /** Also names the quarantine that holds the objects which the command makes. */
  id: string;
  repo: string;
  /** The state that the command runs on. The replica must be at exactly this state. */
  state: State;
  program: Program;
  identity: { name: string; email: string; date: string };
  requestId?: string;
}

export interface CommandResult {
  exitCode: number;
  stdout: string;
  stderr: string;
  /** The net change against the snapshot, and the refs that the command relied on without changing them. */
  updates: RefUpdate[];
  head?: { old: RefName; new: RefName };
  /** The size of the objects that it has made. The replicas do not vote on this. */
  bytes?: number;
}

/** A vote on one of a command's ref transactions. Only the last vote has `result`. */
export interface CommandVote {
  digest: string;
  summary: string;
  changes: number;
  result?: CommandResult;
}

type Stream<Request, Input, Output> = { request: Request; input: Input; output: Output };

/** Whatever a stream keeps on the node lives as long as the stream does, so a dead caller leaves nothing behind. */
export interface Streams extends LfsStateStreams, ContentStreams, ForkStreams, PolicyStreams, LfsStreams {
  /** Indexes a pack in a quarantine. */
  stage: Stream<StageRequest, Buffer, { progress: string } | Staged>;
  /** Sends what `listRefs` or `searchRefs` would answer, in one or more pages of the same generation. */
  refPages: Stream<Read & (RefQuery | RefSearch), never, RefSnapshot>;
  /** A `session` includes Git's advertisement and lasts for the whole negotiation. */
  uploadPack: Stream<Read & { options: FetchOptions; session: boolean }, Buffer, Buffer>;
  /**
   * Packs objects and refs where that is worthwhile, or with `force` in any case. With `prune`, the node may send
   * `list` to ask for the objects to keep, and then drops every object that neither they nor the refs reach. The caller
   * must make the list after the node has asked. If the list leaves out what the log names up to some generation,
   * `dropMark` is that generation. With `reports`, the node says so if it has repacked.
   */
  optimize: Stream<
    Read & { force: boolean; prune: boolean; dropMark?: number; reports?: boolean },
    string[],
    'list' | 'repacked'
  >;
  /**
   * Sends another node the metadata and refs, and then a pack. Without `have`, the pack holds every object,
   * and has about `leastBytes` or more. The LFS table is left out if it has the caller's `lfsDigest`.
   */
  snapshot: Stream<
    Read & { have?: string[]; keep: string[]; lfsDigest?: string; takesShared?: boolean },
    never,
    | {
        facts: ReplicaMetadata;
        refs: [RefName, string][];
        dropMark?: number;
        isWhole?: boolean;
        leastBytes?: number;
        /** With `takesShared`: the tips of each shared pack, whose objects a whole copy leaves out. */
        shared?: string[][];
        lfs?: [key: string, value: string][];
      }
    | Buffer
  >;
  /**
   * Runs a Git command. The node sends `ready` once it has its snapshot. The first `go` starts Git, and each later `go`
   * lets it continue after a vote.
   */
  command: Stream<CommandRequest, 'go', 'ready' | CommandVote>;
  /** Clones an upstream repository for a mirror. Sends its refs, and then a pack of what the replica lacks. */
  download: Stream<
    Read & {
      url: string;
      username?: string;
      password?: string;
      fsckIgnore: string[];
      idleMs: number;
      maxBytes: number;
      /** Has the node first send the LFS pointers in the commits that the replica lacks, or in all commits. */
      lfs?: 'new' | 'all' | 'none';
    },
    never,
    { progress: string } | { pointers: LfsPointer[] } | Download | Buffer
  >;
}

export type CallHandlers = Handlers<Calls>;

export interface Exchange<M extends keyof Streams> {
  input: AsyncIterableIterator<Streams[M]['input']>;
  send(output: Streams[M]['output']): Promise<void>;
  signal: AbortSignal;
}

export type StreamHandlers = {
  [M in keyof Streams]: (request: Streams[M]['request'], exchange: Exchange<M>) => Promise<void>;
};

/** Where a node keeps a replica, relative to its folder. */
export function replicaPath(repo: string): string {
  return `repositories/${repo.slice(0, 2)}/${repo}.git`;
}

/** A node runs these calls to their end even if their caller cancels them. */
export const NEVER_CANCELLED: ReadonlySet<string> = new Set<keyof Calls>(['vote', 'precommit', 'commit', 'abort']);

/** A node that is stopping still takes these calls, since they begin nothing new. */
export const WHILE_STOPPING: ReadonlySet<string> = new Set<keyof Calls>(['ping', 'precommit', 'commit', 'abort']);
