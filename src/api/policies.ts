/** The JSON bodies for policies. */

import type { Page } from './types.js';

export interface Quotas {
  /** Bytes, with LFS objects, for each repository that the policy binds. */
  maxRepositorySize?: number;
  /** Bytes, for all of them together. */
  maxTotalSize?: number;
  maxRepositories?: number;
}

export interface PolicyRules extends Quotas {
  denyForce?: boolean;
  denyDelete?: boolean;
  /**
   * Who may change the refs: IDs of tokens and keys, `user:ISSUER/SUBJECT` and `group:ISSUER/GROUP`. A request may also
   * give a token's or a key's name, or a key's fingerprint. An empty list lets nobody write.
   */
  writers?: string[];
  /** Bytes. */
  maxFileSize?: number;
  /** Patterns as in `.gitignore`. */
  denyPaths?: string[];
  requireLfsObjects?: boolean;
  /** The names of programs in the nodes' `--hook-dir`. */
  hooks?: string[];
}

export interface NewPolicy extends PolicyRules {
  name: string;
  /** Globs of repository names. */
  repos: string[];
  /** Globs of full ref names. If absent, the policy binds every ref. */
  refs?: string[];
}

export interface PolicyView extends NewPolicy {
  id: string;
  createdAt: string;
  /** The ID of the token, or the identity, that created the policy. */
  createdBy: string;
}

export interface PolicyList extends Page {
  policies: PolicyView[];
}
