/**
 * What a node serves to coordinators and to its peers. Messages are JSON or raw bytes, so a field may be added
 * without breaking an older peer.
 */

import type { Address } from '../common/network.js';
import type { ListedRef } from '../git/advertisement.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { FetchOptions } from '../git/upload-pack.js';
import type { ObjectKind } from '../protocol/judge.js';
import type { RefUpdate, ReplicaMetadata, Subtransaction, Verdict } from '../protocol/subtransaction.js';
import type { Handlers } from './channel.js';
import type { ContentCalls, ContentStreams } from './content.js';
import type { Base, Read, State } from './state.js';

export * from './state.js';

export interface Report extends State {
  /** A damaged replica's refs are not the ones that its journal says it committed. */
  condition: 'intact' | 'missing' | 'damaged';
  /** The generation of a round that is precommitted and not resolved. */
  precommitted?: number;
}

/** What a node's journal says of a repository, for a store that has lost it. */
export interface ReplicaDetails {
  report: Report;
  /** After the last committed round. */
  facts?: ReplicaMetadata;
  /** After the precommitted round, if there is one. */
  pending?: ReplicaMetadata;
  epoch: number;
  /** What the folder holds, if Git can read it. */
  found?: { checksum: string; head: RefName };
}

export interface Inspection {
  /** What is wrong with the replica's objects. */
  fault?: string;
  /** Names the copy that was inspected. */
  stamp: string;
}

export interface NodeStatus {
  version: string;
  protocol: number;
  /** Empty until a coordinator has called. */
  clusterId: string;
  zone?: string;
  disk: { freeBytes: number; totalBytes: number };
  /** Why the node cannot write. It can still be read from. */
  writeProblem?: string;
  /** It ends what it has begun, and takes nothing new. */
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
  /** `packs` are in base64. */
  inline?: { packs: string[]; fsckIgnore: string[] };
  /** For the log: the requests whose writes it carries. */
  requestIds?: string[];
}

export interface Ballot {
  verdicts: Verdict[];
  /** One vote for each subtransaction. It covers the verdict and the checksum that results. */
  digests: string[];
  /** Absent if the round changes nothing; the node then holds no lock. */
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

/** As for `git for-each-ref`. */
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
}

/** The node checks `base.epoch`, and that it still finds `expected`, under the lock. */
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

export interface Calls extends ContentCalls {
  ping: Call<object, NodeStatus>;
  /** As prom-client gives them in JSON, each with the label `node`. */
  metrics: Call<object, object[]>;
  /** What the node has on record, without opening the replicas. */
  inventory: Call<{ repos: string[] }, Report[]>;
  /** The repositories that the node has a committed round of, in the order of their IDs. */
  holdings: Call<{ after: string; limit: number }, { repo: string; generation: number }[]>;
  /** With an `epoch`, it first fences older writers, as `dropMark` does. */
  testify: Call<{ repo: string; epoch?: number }, ReplicaDetails>;
  /** Reads the refs from disk again. */
  inspect: Call<{ repo: string; state: State }, Report>;
  /** Like `inspect`, and also fences older writers and resolves whatever round `base` tells the fate of. */
  settle: Call<{ repo: string; base: Base }, Report>;

  vote: Call<Proposal, Ballot>;
  precommit: RoundCall;
  commit: RoundCall;
  abort: RoundCall;

  listRefs: Call<Read & RefQuery, RefSnapshot>;
  searchRefs: Call<Read & RefSearch, RefSnapshot>;
  /** Any revision that Git understands. Null for one that names no object. */
  resolve: Call<Read & { revisions: string[] }, (string | null)[]>;

  setAside: Call<Replacement, Report>;
  /** `keep` names objects to copy although no ref may reach them. Without it, every object is copied. */
  copy: Call<Replacement & { peer: Peer; keep?: string[] }, Report>;
  /** Takes whatever refs the folder holds for the state `facts`, which the store has decided. */
  promote: Call<Replacement & { facts: ReplicaMetadata }, Report>;
  /** Of a repository that is `purged`, the copies that were set aside go too. */
  remove: Call<Replacement & { purged?: boolean }, Report>;

  /** Checks every pack, and that the refs reach nothing that is missing. */
  verify: Call<Read, Inspection>;
  /** Marks the inspected copy as damaged, so that it is replaced. */
  condemn: Call<{ repo: string } & Inspection, null>;
  /** The generation through which the copy has dropped unreachable objects on request. Null if there is no copy. */
  dropMark: Call<{ repo: string; epoch?: number }, number | null>;
  /** Those of these objects that the replica does not have. */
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

/** The kinds of the tips come back only for a repository that is yet to be created. */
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
  /** The snapshot. The replica must be at exactly this state. */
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
}

/** The closing vote has `result`. */
export interface CommandVote {
  digest: string;
  summary: string;
  changes: number;
  result?: CommandResult;
}

type Stream<Request, Input, Output> = { request: Request; input: Input; output: Output };

/** Whatever a stream keeps on the node lives as long as the stream does, so a dead caller leaves nothing behind. */
export interface Streams extends ContentStreams {
  /** Indexes a pack in a quarantine. */
  stage: Stream<StageRequest, Buffer, { progress: string } | Staged>;
  /** A `session` includes Git's advertisement and lasts for the whole negotiation. */
  uploadPack: Stream<Read & { options: FetchOptions; session: boolean }, Buffer, Buffer>;
  /**
   * Packs objects and refs: as needed, or with `force` in any case. With `prune` it may ask for a list of objects, and
   * then drops all that neither these nor the refs reach. The list must be made after it has asked. If it
   * leaves out what the log names up to some generation, that is the `dropMark`.
   */
  optimize: Stream<Read & { force: boolean; prune: boolean; dropMark?: number }, string[], 'list'>;
  /** For a peer: the refs, then a pack. `have` is absent for a copy of every object. */
  snapshot: Stream<
    Read & { have?: string[]; keep: string[] },
    never,
    { facts: ReplicaMetadata; refs: [RefName, string][]; dropMark?: number; isWhole?: boolean } | Buffer
  >;
  /** Says `ready` once it has the snapshot. Git starts on the first `go`, and goes on after each vote on the next. */
  command: Stream<CommandRequest, 'go', 'ready' | CommandVote>;
  download: Stream<
    Read & {
      url: string;
      username?: string;
      password?: string;
      fsckIgnore: string[];
      idleMs: number;
      maxBytes: number;
    },
    never,
    { progress: string } | Download | Buffer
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

/** A node that is stopping still takes these calls, since they begin nothing new. */
export const WHILE_STOPPING: ReadonlySet<string> = new Set<keyof Calls>(['ping', 'precommit', 'commit', 'abort']);
