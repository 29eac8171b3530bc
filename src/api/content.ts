/** The JSON bodies of the routes that read and write content. */

import type { Page, WriteAnswer } from './types.js';

/** A path that is not UTF-8 travels as `pathBase64`. */
export type PathField = { path: string; pathBase64?: undefined } | { pathBase64: string; path?: undefined };

export type TreeEntry = PathField & {
  type: 'file' | 'symlink' | 'folder' | 'submodule';
  /** Six octal digits, as Git prints them. */
  mode: string;
  oid: string;
  /** In bytes, for a file or a symbolic link. */
  size?: number;
};

export interface TreePage extends Page {
  commit: string;
  entries: TreeEntry[];
}

export interface Person {
  name: string;
  email: string;
}

/** `date` is absent if the commit's date cannot be parsed. */
export type Signature = Person & { date?: string };

export interface CommitView {
  oid: string;
  tree: string;
  parents: string[];
  author: Signature;
  committer: Signature;
  message: string;
  /** The commit is too long, and `message` is only its start. */
  truncated?: true;
}

export interface CommitPage extends Page {
  commit: string;
  commits: CommitView[];
}

export type FileSide = PathField & { mode: string; oid: string };

export type FileDiff = PathField & {
  status: 'added' | 'deleted' | 'modified' | 'renamed' | 'type_changed';
  old?: FileSide;
  new?: FileSide;
  binary: boolean;
  additions: number;
  deletions: number;
  /** The patch, for people to read. Absent if it is too long. */
  patch?: string;
};

export interface DiffPage extends Page {
  /** The commit that `to` named. */
  commit: string;
  /** Null when a commit without parents is compared with nothing. */
  from: string | null;
  to: string;
  files: FileDiff[];
}

/** How `to` stands to `from`. */
export interface Comparison {
  /** The commit that `to` named. */
  commit: string;
  from: string;
  to: string;
  /** Null if the two have no history in common. */
  mergeBase: string | null;
  /** How many commits only `to` has, and how many only `from` has. */
  ahead: number;
  behind: number;
  /** The newest of those commits, newest first. */
  commitsAhead: CommitView[];
  commitsBehind: CommitView[];
}

export type GrepMatch = PathField & {
  /** Counted from 1. */
  line: number;
  text: string;
  /** The line is too long, and `text` is only its start. */
  truncated?: true;
};

/** A page that has a `next` may be short, or even empty. */
export interface GrepPage extends Page {
  commit: string;
  matches: GrepMatch[];
  /** The files that were too large to search. */
  skipped?: PathField[];
}

/** Consecutive lines that one commit has brought. */
export interface BlameRange {
  /** The number of the first line, counted from 1. */
  line: number;
  lines: string[];
  commit: string;
  author: Signature;
  /** The first line of the commit's message. */
  summary: string;
  /** Where the first line was in that commit. */
  origin: PathField & { line: number };
}

export interface BlamePage extends Page {
  commit: string;
  ranges: BlameRange[];
}

export type ArchiveFormat = 'tar.gz' | 'tar' | 'zip';
export type FileMode = '100644' | '100755' | '120000';

type FileContent = { content: string; mode?: FileMode } | { contentBase64: string; mode?: FileMode };

/** A move may give the file new content too. */
type FileMove = ({ moveFrom: string } | { moveFromBase64: string }) & (FileContent | { mode?: FileMode });

/** Exactly one of the two must be given. Both may be copied from an answer's `PathField`. */
type GivenPath = { path?: string; pathBase64?: string };

export type FileChange = GivenPath & (FileContent | FileMove | { delete: true });

/** The fields of every write that makes a commit. */
interface OnBranch {
  branch: string;
  /** `date` is an ISO 8601 time with an offset. The default is now. */
  author: Signature;
  /** By default the author. */
  committer?: Signature;
  /** Write only if the branch is at this object ID. All zeros means that the branch must not exist. */
  parent?: string;
}

export interface NewCommit extends OnBranch {
  message: string;
  /** Where the branch starts, if it does not exist. */
  from?: string;
  files: FileChange[];
}

export type MergeStrategy = 'merge' | 'squash' | 'rebase' | 'fast-forward-only';

/** `ours` is the branch, and `theirs` is what is merged into it. */
export type MergeSide = 'base' | 'ours' | 'theirs';

export type Resolution = (FileChange | (GivenPath & { take: MergeSide })) & {
  /** In a rebase, the commit whose conflict this resolves. By default it is the first commit that has conflicts. */
  commit?: string;
};

interface Merging extends OnBranch {
  message?: string;
  /** Answers as the write would, and changes nothing. */
  dryRun?: boolean;
  resolutions?: Resolution[];
}

export interface NewMerge extends Merging {
  from: string;
  /** The repository in which `from` is a revision, if that is another one. */
  fromRepo?: string;
  strategy?: MergeStrategy;
}

export interface NewRevert extends Merging {
  commit: string;
  /** For a merge commit, the parent that its changes are taken against, counted from 1. */
  mainline?: number;
}

export interface NewCherryPick extends NewRevert {
  /** The repository in which `commit` is a revision, if that is another one. */
  fromRepo?: string;
}

export interface NewTag {
  /** With or without `refs/tags/`. */
  name: string;
  /** The revision to tag. */
  target: string;
  message: string;
  tagger: Signature;
}

export interface CommitAnswer extends WriteAnswer {
  commit: string;
}

export interface TagAnswer extends CommitAnswer {
  /** The ID of the tag object, which points at `commit`. */
  tag: string;
}

export const MERGE_RESULTS = [
  'merged',
  'fast_forward',
  'up_to_date',
  'squashed',
  'rebased',
  'reverted',
  'picked',
] as const;

export type MergeResult = (typeof MERGE_RESULTS)[number];

/** A merge that changes nothing has no `transaction`. */
export interface MergeAnswer {
  /** The branch's tip afterwards. A dry run leaves it where it was. */
  commit: string;
  generation: number;
  result: MergeResult;
  transaction?: string;
  /** Only after a dry run: the tree that the branch would have. */
  tree?: string;
}

export type ConflictKind =
  | 'content'
  | 'binary'
  | 'add_add'
  | 'modify_delete'
  | 'rename_delete'
  | 'rename_rename'
  | 'file_folder'
  | 'folder_rename'
  | 'type'
  | 'submodule';

export interface ConflictSide {
  mode: string;
  oid: string;
  /** Absent unless the file is short UTF-8 text. */
  content?: string;
}

/** A side that has no file at the path is absent. */
export type Conflict = PathField &
  Partial<Record<MergeSide, ConflictSide>> & {
    kind: ConflictKind;
    /** The file with Git's conflict markers, if it is short UTF-8 text. */
    merged?: string;
  };
