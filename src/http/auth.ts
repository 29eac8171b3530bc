import type { Actor } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { isAccepted } from '../common/secrets.js';

declare module 'fastify' {
  interface FastifyRequest {
    actor: Actor;
  }
}

const ADMIN: Actor = { tokenId: 'admin', name: 'admin' };

/** The token is a Bearer token, or the Basic password under any user name. */
export function authenticate(header: string | undefined, adminTokens: readonly string[]): Actor {
  const [, scheme, value = ''] = /^(basic|bearer) +(.+)$/i.exec(header ?? '') ?? [];
  if (!scheme)
    throw new ComitiaError('unauthenticated', 'a token is needed, as the Basic password or as a Bearer token');
  const isBasic = scheme.toLowerCase() === 'basic';
  const text = Buffer.from(value, isBasic ? 'base64' : 'latin1').toString();
  if (isAccepted(isBasic ? text.slice(text.indexOf(':') + 1) : text, adminTokens)) return ADMIN;
  throw new ComitiaError('unauthenticated', 'the token is not valid');
}
