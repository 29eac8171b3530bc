import { hash, randomBytes } from 'node:crypto';
import { ComitiaError } from '../common/errors.js';
import { isAccepted } from '../common/secrets.js';
import type { Credential } from '../store/credentials.js';
import type { Store } from '../store/store.js';
import { FULL_GRANT, type Principal } from './grant.js';

const ADMIN: Principal = { actor: { tokenId: 'admin', name: 'admin' }, grant: FULL_GRANT };

/** The prefix lets secret scanners recognize a token. */
const TOKEN_SHAPE = /^comitia_[0-9a-f]{48}$/;

export function newToken(): string {
  return `comitia_${randomBytes(24).toString('hex')}`;
}

/** A token is entirely random, so a fast hash without salt is enough to protect it. */
export function digestOf(token: string): string {
  return hash('sha256', token);
}

export function hasExpired({ grant: { expiresAt } }: Credential): boolean {
  return expiresAt !== null && expiresAt <= Date.now();
}

export async function authenticateToken(
  store: Store,
  adminTokens: readonly string[],
  token: string,
): Promise<Principal> {
  if (isAccepted(token, adminTokens)) return ADMIN;
  return principalOf('token', TOKEN_SHAPE.test(token) ? await store.tokens.byDigest(digestOf(token)) : undefined);
}

/** The caller must already have verified that the client holds the private key. */
export async function authenticateKey(store: Store, fingerprint: string): Promise<Principal> {
  return principalOf('key', await store.keys.byDigest(fingerprint));
}

function principalOf(kind: string, credential: Credential | undefined): Principal {
  if (!credential) throw new ComitiaError('unauthenticated', `the ${kind} is not valid`);
  if (hasExpired(credential)) throw new ComitiaError('unauthenticated', `the ${kind} has expired`);
  return { actor: { tokenId: credential.id, name: credential.name }, grant: credential.grant };
}
