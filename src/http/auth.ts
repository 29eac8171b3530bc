import { FULL_GRANT, type Principal } from '../access/grant.js';
import { ComitiaError } from '../common/errors.js';
import { isAccepted } from '../common/secrets.js';

declare module 'fastify' {
  interface FastifyRequest {
    principal: Principal;
  }
  interface FastifyContextConfig {
    /** The route takes no token. */
    open?: boolean;
  }
}

const ADMIN: Principal = { actor: { tokenId: 'admin', name: 'admin' }, grant: FULL_GRANT };

/** The token is a Bearer token, or the Basic password under any user name. */
export function authenticate(header: string | undefined, adminTokens: readonly string[]): Principal {
  const [, scheme, value = ''] = /^(basic|bearer) +(.+)$/i.exec(header ?? '') ?? [];
  if (!scheme)
    throw new ComitiaError('unauthenticated', 'a token is needed, as the Basic password or as a Bearer token');
  const isBasic = scheme.toLowerCase() === 'basic';
  const text = Buffer.from(value, isBasic ? 'base64' : 'latin1').toString();
  if (isAccepted(isBasic ? text.slice(text.indexOf(':') + 1) : text, adminTokens)) return ADMIN;
  throw new ComitiaError('unauthenticated', 'the token is not valid');
}
