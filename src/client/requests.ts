/** The arguments of the client's methods. */

import type { RefField, RepositoryView } from '../api/types.js';

export interface NewRepository {
  name: string;
  defaultBranch?: string;
  objectFormat?: RepositoryView['objectFormat'];
  replicationFactor?: number;
}

export type RefUpdate = RefField & { new: string; old?: string };

export interface ProtectionRule {
  /** A glob of full ref names. */
  pattern: string;
  allowForce?: boolean;
  allowDelete?: boolean;
}

export interface MirrorSource {
  url: string;
  username?: string;
  password?: string;
  /** Lets an upstream that has no refs delete all of the repository's refs. */
  allowEmpty?: boolean;
  /** Changes nothing, and answers with a `preview`. */
  dryRun?: boolean;
  /** Whose LFS objects to fetch: those of the new commits (the default), of all commits, or none. */
  lfs?: 'new' | 'all' | 'none';
}

export interface PathQuery {
  path?: string;
  /** Replaces `path` for a path that is not UTF-8. */
  pathBase64?: string;
}

export interface RevisionQuery extends PathQuery {
  /** A full or short object ID, HEAD (the default), a full ref name or a branch name. `~N` and `^N` may follow. */
  rev?: string;
}

export interface SpanQuery extends PathQuery {
  /** By default the first parent of `to`. */
  from?: string;
  to?: string;
  /** The repository in which `from` is a revision, if that is another one. */
  fromRepo?: string;
  /** Starts at the merge base of `from` and `to`, so that only the changes of `to` show. */
  mergeBase?: boolean;
}

export interface CompareQuery extends Pick<SpanQuery, 'to' | 'fromRepo'> {
  from: string;
  /** The most commits to list on each side. */
  limit?: number;
}

export interface GrepQuery extends RevisionQuery {
  q: string;
  /** Takes `q` as a POSIX extended regular expression. */
  regex?: boolean;
  ignoreCase?: boolean;
}
