import type {
  ArchiveFormat,
  BlamePage,
  CommitAnswer,
  CommitPage,
  Comparison,
  DiffPage,
  GrepPage,
  MergeAnswer,
  NewCherryPick,
  NewCommit,
  NewMerge,
  NewRevert,
  NewTag,
  TagAnswer,
  TreePage,
} from '../api/content.js';
import { Calls, type ListOptions, repoPath } from './calls.js';
import type { Download } from './download.js';
import type { Listing } from './listing.js';
import type { CompareQuery, GrepQuery, RevisionQuery, SpanQuery } from './requests.js';
import type { ReadOptions, WriteOptions } from './transport.js';

export class ContentMethods extends Calls {
  /** With `lfs`, an LFS pointer gives the content that it points to. */
  raw(repo: string, query: RevisionQuery & { lfs?: boolean } & ReadOptions): Promise<Download> {
    return this.callDownload(repoPath(repo, '/raw'), query);
  }

  tree(repo: string, query?: RevisionQuery & { recursive?: boolean } & ListOptions): Listing<TreePage, 'entries'> {
    return this.callList(repoPath(repo, '/tree'), 'entries', query);
  }

  /** `from` leaves out that commit and its ancestors. */
  commits(
    repo: string,
    query?: RevisionQuery & { from?: string; fromRepo?: string } & ListOptions,
  ): Listing<CommitPage, 'commits'> {
    return this.callList(repoPath(repo, '/commits'), 'commits', query);
  }

  diff(repo: string, query?: SpanQuery & ListOptions): Listing<DiffPage, 'files'> {
    return this.callList(repoPath(repo, '/diff'), 'files', query);
  }

  patch(repo: string, query?: SpanQuery & ReadOptions): Promise<Download> {
    return this.callDownload(repoPath(repo, '/patch'), query);
  }

  archive(repo: string, query?: RevisionQuery & { format?: ArchiveFormat } & ReadOptions): Promise<Download> {
    return this.callDownload(repoPath(repo, '/archive'), query);
  }

  commit(repo: string, commit: NewCommit, options?: WriteOptions): Promise<CommitAnswer> {
    return this.callWrite('POST', repoPath(repo, '/commits'), commit, options);
  }

  merge(repo: string, merge: NewMerge, options?: WriteOptions): Promise<MergeAnswer> {
    return this.callWrite('POST', repoPath(repo, '/merges'), merge, options);
  }

  revert(repo: string, revert: NewRevert, options?: WriteOptions): Promise<MergeAnswer> {
    return this.callWrite('POST', repoPath(repo, '/reverts'), revert, options);
  }

  cherryPick(repo: string, pick: NewCherryPick, options?: WriteOptions): Promise<MergeAnswer> {
    return this.callWrite('POST', repoPath(repo, '/cherry-picks'), pick, options);
  }

  /** Makes an annotated tag. `writeRefs` makes a lightweight one. */
  createTag(repo: string, tag: NewTag, options?: WriteOptions): Promise<TagAnswer> {
    return this.callWrite('POST', repoPath(repo, '/tags'), tag, options);
  }

  compare(repo: string, query: CompareQuery & ReadOptions): Promise<Comparison> {
    return this.callGet(repoPath(repo, '/compare'), query);
  }

  /** Each page has its own `skipped`. Use `pages()` to see them all. */
  grep(repo: string, query: GrepQuery & ListOptions): Listing<GrepPage, 'matches'> {
    return this.callList(repoPath(repo, '/grep'), 'matches', query);
  }

  /** `limit` counts lines. */
  blame(repo: string, query: RevisionQuery & ListOptions): Listing<BlamePage, 'ranges'> {
    return this.callList(repoPath(repo, '/blame'), 'ranges', query);
  }
}
