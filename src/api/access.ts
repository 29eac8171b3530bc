/** The JSON bodies for tokens and SSH keys. */

import type { Page } from './types.js';

export type Role = 'read' | 'write' | 'admin';

export interface Scope {
  role: Role;
  /** Globs of repository names, and `id:ID`. */
  repos: string[];
  /** Globs of the full names of the refs that it may change. Absent, it may change any. */
  refs?: string[];
  /** Whether it may create repositories within `repos`. */
  create?: boolean;
}

export interface NewToken extends Scope {
  name: string;
  /** Seconds, or null for never. */
  expiresIn: number | null;
}

export interface TokenView extends Scope {
  id: string;
  name: string;
  create: boolean;
  createdAt: string;
  /** The ID of the token that made it. */
  createdBy: string;
  expiresAt: string | null;
}

export interface CreatedToken extends TokenView {
  /** The secret. It is shown only this once. */
  token: string;
}

export interface TokenList extends Page {
  tokens: TokenView[];
}

export interface NewKey extends Scope {
  /** A line of a `.pub` or `authorized_keys` file. */
  key: string;
  /** By default the key's comment. */
  name?: string;
  /** Seconds, or null for never. By default it lasts as long as the token that adds it. */
  expiresIn?: number | null;
}

export interface KeyView extends TokenView {
  /** As `ssh-keygen -l` prints it. */
  fingerprint: string;
  /** The type and the key, without options or comment. */
  key: string;
}

export interface AddedKey extends KeyView {
  /** The `authorized_keys` options on its line, such as `from`. They have no effect here. */
  ignoredOptions: string[];
}

export interface KeyList extends Page {
  keys: KeyView[];
}

export interface HostKeyView {
  /** The type and the key, as they follow the host's name in `known_hosts`. */
  key: string;
  fingerprint: string;
}

export interface HostKeyList {
  /** Ed25519, ECDSA and RSA. */
  keys: HostKeyView[];
}

export interface RevokedToken extends TokenView {
  /** How many others went with it, if that was asked for. */
  cascaded?: { tokens: number; keys: number };
}
