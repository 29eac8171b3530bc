/** The calls that read and build content. Revisions and paths are bytes, and the empty path is the root. */

import type { ArchiveFormat, CommitPage, DiffPage, FileMode, MergeResult, TreePage } from '../api/content.js';
import type { ErrorBody } from '../common/errors.js';
import type { Authorship } from '../git/object-formats.js';
import type { RefName } from '../git/ref-name.js';
import type { ReplicaMetadata } from '../protocol/subtransaction.js';
import type { Read } from './state.js';

/** A current replica's last word on a request. It travels as an answer, so that no other replica is asked. */
export type Refused = { refusal: ErrorBody };

export interface Place {
  rev: string;
  path: string;
}

/** `from` is the commit that a history leaves out, with its ancestors, or that a diff starts from. */
export type Span = Place & { from?: string };

export interface Window {
  skip: number;
  limit: number;
}

type Paged<Request, Page> = { request: Read & Request & Window; response: (Page & { more: boolean }) | Refused };

export interface ContentCalls {
  tree: Paged<Place & { recursive: boolean }, TreePage>;
  history: Paged<Span, CommitPage & { from?: string }>;
  diff: Paged<Span, DiffPage>;
}

export type BytesQuery =
  ({ kind: 'raw' } & Place) | ({ kind: 'patch' } & Span) | ({ kind: 'archive'; format: ArchiveFormat } & Place);

export interface BytesHeader {
  commit: string;
  /** Only for a file. */
  file?: { oid: string; mode: string; size: number };
}

/** Without `size` it deletes. The contents follow the request as one run of bytes, in the order of the edits. */
export interface Edit {
  path: string;
  size?: number;
  mode?: FileMode;
}

interface Authored extends Authorship {
  /** The commit that the branch must be at, if the caller has named one. */
  parent?: string;
}

export type CommitPlan = Authored & { from?: string; edits: Edit[] };
export type MergePlan = Authored & { from: string };
export type BuildRequest = Read & { branch: RefName } & ({ commits: CommitPlan[] } | { merge: MergePlan });

/** The move of the branch that a plan comes to. Each builds on the one before it. */
export type Step = { old: string; new: string; result?: MergeResult };

export interface Built {
  /** The generation of the replica that the first step builds on. */
  generation: number;
  /** One for each plan, or for the first few once the pack has grown large. */
  steps: (Step | Refused)[];
  hasPack: boolean;
}

export interface ContentStreams {
  /** A header, then the bytes. */
  bytes: { request: Read & BytesQuery; input: never; output: BytesHeader | Refused | Buffer };
  /** The facts, then a Git bundle of that generation without what `have` reaches. */
  bundle: { request: Read & { have: string[] }; input: never; output: ReplicaMetadata | Buffer };
  /** Git's own answer to `git archive --remote`, whose arguments these are. */
  uploadArchive: { request: Read & { args: string[] }; input: never; output: Buffer };
  /** Makes commits without changing the replica. Says what they are, then sends their pack. */
  build: { request: BuildRequest; input: Buffer; output: Built | Buffer };
}
