/** The calls that read and build content. Revisions and paths are bytes, and the empty path is the root. */

import type {
  ArchiveFormat,
  BlamePage,
  CommitPage,
  Comparison,
  DiffPage,
  FileMode,
  GrepPage,
  MergeResult,
  MergeSide,
  MergeStrategy,
  TreePage,
} from '../api/content.js';
import type { ErrorBody } from '../common/errors.js';
import type { Authorship } from '../git/commit-format.js';
import type { LfsPointer } from '../git/lfs-pointer.js';
import type { RefName } from '../git/ref-name.js';
import type { ReplicaMetadata } from '../protocol/subtransaction.js';
import type { Source } from './forks.js';
import type { Read } from './state.js';

/** An error that every current replica would give. It is sent as an answer, so that no other replica is tried. */
export type Refused = { refusal: ErrorBody };

export interface Place {
  rev: string;
  path: string;
}

/**
 * `from` is the commit that a history leaves out, with its ancestors, or that a diff starts from. With a `lender`,
 * it is a revision of that repository.
 */
export type Span = Place & { from?: string; lender?: Source; mergeBase?: boolean };

export interface Search {
  q: string;
  regex?: boolean;
  ignoreCase?: boolean;
}

/** Where a search goes on: in the file with this index, after this line. */
export type SearchPosition = [file: number, line: number];

export interface Window {
  skip: number;
  limit: number;
}

type Paged<Request, Page> = { request: Read & Request & Window; response: (Page & { more: boolean }) | Refused };

export interface ContentCalls {
  tree: Paged<Place & { recursive: boolean }, TreePage>;
  history: Paged<Span, CommitPage & { from?: string }>;
  diff: Paged<Span, DiffPage>;
  compare: { request: Read & Span & { limit: number }; response: Comparison | Refused };
  grep: {
    request: Read & Place & Search & { after: SearchPosition; limit: number };
    response: (GrepPage & { more?: SearchPosition }) | Refused;
  };
  /** The window counts lines. */
  blame: Paged<Place, BlamePage>;
  /** Finds the commits of short IDs and of revisions such as `main~1`. The name of a ref gives null. */
  findCommits: { request: Read & { revisions: string[] }; response: { commits: (string | null)[] } | Refused };
}

export type BytesQuery =
  ({ kind: 'raw' } & Place) | ({ kind: 'patch' } & Span) | ({ kind: 'archive'; format: ArchiveFormat } & Place);

export interface BytesHeader {
  commit: string;
  /** Set only when the bytes are a file's content. */
  file?: { oid: string; mode: string; size: number };
}

/**
 * A change to one path. An edit without `size` deletes it. The files' contents follow the request as one run of bytes,
 * in the order of the edits.
 */
export interface Edit {
  path: string;
  size?: number;
  mode?: FileMode;
  /** Moves this path to `path`. It needs no `size` then. */
  moveFrom?: string;
}

/** With `take`, it needs no `size`. */
export type ResolvingEdit = Edit & { take?: MergeSide; commit?: string };

interface Authored extends Authorship {
  /** The commit that the branch must be at, if the caller has named one. */
  parent?: string;
}

export type CommitPlan = Authored & { from?: string; edits: Edit[] };
export interface MergePlan extends Authored {
  from: string;
  lender?: Source;
  /** The default is `merge`. */
  strategy?: MergeStrategy | 'revert' | 'cherry-pick';
  mainline?: number;
  /** Nobody has chosen `message`, so a revert or a cherry-pick takes its message from the commit. */
  isDefaultMessage?: boolean;
  resolutions?: ResolvingEdit[];
  dryRun?: boolean;
  /** Asks for the LFS pointers in the commits that the branch gains. */
  listsPointers?: boolean;
}
export type BuildRequest = Read & { branch: RefName } & ({ commits: CommitPlan[] } | { merge: MergePlan });

/** How one plan moves the branch. Each step builds on the step before it. */
export type Step = { old: string; new: string; result?: MergeResult; tree?: string };

export interface Built {
  /** The generation of the replica that the first step builds on. */
  generation: number;
  /** A step for each plan. If the pack has grown large, only the first plans have steps. */
  steps: (Step | Refused)[];
  hasPack: boolean;
  pointers?: LfsPointer[];
}

export interface ContentStreams {
  /** A header, then the bytes. */
  bytes: { request: Read & BytesQuery; input: never; output: BytesHeader | Refused | Buffer };
  /** The replica's metadata, and then a Git bundle of that generation, without the objects that `have` reaches. */
  bundle: { request: Read & { have: string[] }; input: never; output: ReplicaMetadata | Buffer };
  /** Git's own answer to `git archive --remote` with the arguments `args`. */
  uploadArchive: { request: Read & { args: string[] }; input: never; output: Buffer };
  /**
   * Gives another node a commit. It offers the commit's ancestors, newest first, until the caller answers with some that
   * it has. It then sends a thin pack of the rest.
   */
  lend: {
    request: Read & { rev: string };
    input: string[];
    output: { commit: string; offered: string[] } | Refused | Buffer;
  };
  /** Builds commits without changing the replica. It first describes them, and then sends their pack. */
  build: { request: BuildRequest; input: Buffer; output: Built | Buffer };
}
