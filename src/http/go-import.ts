/** Tells the `go` tool which repository holds an import path. */

import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Grant, Principal } from '../access/grant.js';
import { ComitiaError, hasReason } from '../common/errors.js';
import { servicePreamble } from '../git/advertisement.js';
import { FLUSH, toBytes } from '../git/pkt-line.js';
import { type LookupDeps, parseName, reachForGit } from '../operations/names.js';
import { baseUrlOf } from './exchange.js';
import { API_PREFIX } from './route.js';

/** Where `?go-get=1` is routed. No repository's name begins with `-`. */
export const GO_IMPORT_PREFIX = '/-/go-import';

/**
 * Ends the clone URL of a guess that is likely to be a package's folder. Go 1.26 gives up at the first prefix on which
 * Git fails, so under this spelling a repository that is not there lists no refs. Otherwise it is an ordinary URL.
 */
const GUESS_SUFFIX = '.git/.git';
const LISTING = '/info/refs?service=git-upload-pack';

type GoRequest = FastifyRequest<{ Params: { '*': string } }>;

export function goImportRoutes(
  app: FastifyInstance,
  deps: LookupDeps,
  publicUrl: string | undefined,
  authenticate: (request: FastifyRequest) => Promise<Principal>,
): void {
  app.get(`${GO_IMPORT_PREFIX}/*`, { config: { name: 'go-import', open: true } }, async (request: GoRequest, reply) => {
    const path = request.params['*'];
    if (!isName(path)) return reply.code(404).send('no repository can have this import path\n');
    const principal = await authenticate(request).catch((error: unknown) => {
      if (ComitiaError.from(error).code !== 'unauthenticated') throw error;
    });
    const found = principal && (await innermost(deps, principal.grant, path));
    const name = found ?? withoutMajorVersion(path);
    const url = `${baseUrlOf(request, publicUrl)}/${name}`;
    const mayBeFolder = found === undefined && name.split('/').length > 2;
    const content = `${url.replace(/^https?:\/\//, '')} git ${url}${mayBeFolder ? GUESS_SUFFIX : '.git'}`;
    const escaped = content.replace(/["&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
    return reply
      .type('text/html; charset=utf-8')
      .send(`<!doctype html>\n<meta name="go-import" content="${escaped}">\n`);
  });
}

/**
 * `go` tries every prefix of an import path as a repository. When Git fails on one, `go` fetches the clone URL itself,
 * and goes on to the next prefix only if that is not found. So nobody finds anything there, with or without a token.
 */
export function refuseCloneUrl({ method, url }: FastifyRequest): void {
  if (method !== 'GET' || url.startsWith(`${API_PREFIX}/`) || !/^[^?]*\.git$/.test(url)) return;
  throw new ComitiaError('not_found', 'only Git is served at this URL');
}

/** The empty listing for a wrong guess. Returns nothing for any other request. */
export async function listWrongGuess(
  deps: LookupDeps,
  { originalUrl, principal }: FastifyRequest,
): Promise<Buffer | undefined> {
  if (!originalUrl.endsWith(GUESS_SUFFIX + LISTING)) return undefined;
  const name = originalUrl.slice(1, -(GUESS_SUFFIX + LISTING).length);
  if (!isName(name) || (await isReadable(deps, principal.grant, name))) return undefined;
  return toBytes(servicePreamble('git-upload-pack') + FLUSH);
}

function isName(path: string): boolean {
  try {
    return parseName(path) === path;
  } catch {
    return false;
  }
}

/** The longest prefix of the path that is a repository which the grant may read. */
async function innermost(deps: LookupDeps, grant: Grant, path: string): Promise<string | undefined> {
  for (const segments = path.split('/'); segments.length > 0; segments.pop()) {
    const name = segments.join('/');
    if (await isReadable(deps, grant, name)) return name;
  }
  return undefined;
}

async function isReadable(deps: LookupDeps, grant: Grant, name: string): Promise<boolean> {
  try {
    return (await reachForGit(deps, grant, 'read', name)).record !== undefined;
  } catch (error) {
    if (hasReason(error, 'repository')) return false;
    throw error;
  }
}

/** The guess for a stranger, made without looking at any repository. The module `lib/v2` usually lives in `lib`. */
function withoutMajorVersion(path: string): string {
  return path.replace(/(\/v([2-9]|[1-9]\d+))+$/, '');
}
