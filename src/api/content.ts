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

export type ArchiveFormat = 'tar.gz' | 'tar' | 'zip';
export type FileMode = '100644' | '100755' | '120000';

export type FileChange = PathField &
  ({ content: string; mode?: FileMode } | { contentBase64: string; mode?: FileMode } | { delete: true });

export interface NewCommit {
  branch: string;
  message: string;
  author: Person;
  /** Commit only if the branch is at this object ID. All zeros means that the branch must not exist. */
  parent?: string;
  /** Where the branch starts, if it does not exist. */
  from?: string;
  files: FileChange[];
}

export interface NewMerge {
  branch: string;
  from: string;
  author: Person;
  parent?: string;
  message?: string;
}

export interface CommitAnswer extends WriteAnswer {
  commit: string;
}

export type MergeResult = 'merged' | 'fast_forward' | 'up_to_date';

/** A merge that changes nothing has no `transaction`. */
export interface MergeAnswer {
  commit: string;
  generation: number;
  result: MergeResult;
  transaction?: string;
}
