import type { Role } from '../api/access.js';
import type { Actor } from '../api/types.js';

/** What a token or a key may do. */
export interface Grant {
  role: Role;
  /** Globs of names, and `id:ID`. */
  repos: string[];
  /** Globs of the full ref names that it may change. Absent, it may change any. */
  refs?: string[];
  create: boolean;
  /**
   * For an `id:ID` that its minter held only by name: the minter's globs. It lapses while the repository's name is
   * outside them, so a rename never leaves a token wider than the one that minted it.
   */
  bounds?: Record<string, string[]>;
  /** When it was minted, or restored from a backup. Its globs do not reach repositories that were deleted earlier. */
  since?: number;
  /** Milliseconds since 1970. */
  expiresAt: number | null;
}

/** Whoever has authenticated, at any front door. */
export interface Principal {
  actor: Actor;
  grant: Grant;
  /** Names the request in the logs of every process that works on it. */
  requestId?: string;
}

export const FULL_GRANT: Grant = { role: 'admin', repos: ['**'], create: true, expiresAt: null };
