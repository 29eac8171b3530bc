import type { Principal } from '../access/grant.js';
import { ComitiaError } from '../common/errors.js';

declare module 'fastify' {
  interface FastifyRequest {
    principal: Principal;
  }
  interface FastifyContextConfig {
    /** The route takes no token. */
    open?: boolean;
  }
}

/** The token is a Bearer token, or the Basic password under any user name. */
export function tokenOf(header: string | undefined): string {
  const [, scheme, value = ''] = /^(basic|bearer) +(.+)$/i.exec(header ?? '') ?? [];
  if (!scheme)
    throw new ComitiaError('unauthenticated', 'a token is needed, as the Basic password or as a Bearer token');
  const isBasic = scheme.toLowerCase() === 'basic';
  const text = Buffer.from(value, isBasic ? 'base64' : 'latin1').toString();
  return isBasic ? text.slice(text.indexOf(':') + 1) : text;
}
