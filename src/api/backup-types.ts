/** The types of a backup's records. They are apart from their schemas, so that the client's types need no library. */

import type { ScopeView } from './access.js';
import type { PolicyView } from './policies.js';
import type { Protection } from './types.js';
import type { WebhookFilter } from './webhooks.js';

/** A repository at one generation. */
export interface RepositoryState {
  id: string;
  name: string;
  objectFormat: 'sha1' | 'sha256';
  /** A full ref name, with a character for each byte. */
  head: string;
  generation: number;
  checksum: string;
  replicationFactor: number;
  protections: Protection[];
  formerNames?: { name: string; time: number }[];
  provisionalHead?: boolean;
  public?: boolean;
  usesLfs?: boolean;
}

export type RestoredRepository = Pick<
  RepositoryState,
  'name' | 'objectFormat' | 'head' | 'replicationFactor' | 'formerNames' | 'provisionalHead'
> & {
  /** The repository gets a new ID if this ID has already been used in the cluster. */
  id?: string;
};

interface SavedScope extends ScopeView {
  bounds?: Record<string, string[]>;
}

interface SavedCredential {
  id: string;
  digest: string;
  name: string;
  grant: SavedScope & { scopes?: SavedScope[]; personOf?: string; expiresAt: number | null };
  publicKey: string | null;
  createdAt: number;
  createdBy: string;
}

interface SavedRule extends Omit<ScopeView, 'create'> {
  claims: Record<string, string | string[]>;
  create?: boolean;
  machine?: boolean;
}

interface SavedIssuer {
  id: string;
  name: string;
  url: string;
  createdAt: number;
  settings: {
    audience: string;
    clientId: string | null;
    loginScope: string;
    groupsClaim: string;
    keysLastFor: number;
    rules: SavedRule[];
  };
}

interface SavedWebhook {
  id: string;
  url: string;
  repos: string[];
  secret: string;
  createdAt: number;
}

/** Everything in a backup other than the repositories. */
export type Settings = {
  tokens: SavedCredential[];
  keys: SavedCredential[];
  webhooks: SavedWebhook[];
  restrictedWebhooks?: (SavedWebhook & WebhookFilter & { owner?: string; bounds?: SavedScope['bounds'] })[];
  issuers?: SavedIssuer[];
  policies?: PolicyView[];
  hostKey: string;
  hostKeys?: string[];
};

/** Each page has some of the records. */
export interface BackupPage extends Partial<Settings> {
  clusterId: string;
  repos?: RepositoryState[];
  next?: string;
}
