import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import { type FastifyBaseLogger, type FastifyReply, type FastifyRequest, fastify } from 'fastify';
import type { Logger } from 'pino';
import { authenticateToken } from '../access/authenticate.js';
import { ANONYMOUS, type Principal } from '../access/grant.js';
import { ComitiaError, messageOf } from '../common/errors.js';
import { DEFAULT_KEEP_ALIVE_MS } from '../common/limits.js';
import { type Address, formatAddress, type Listener, type Tls } from '../common/network.js';
import { requestIdFrom } from '../common/request-id.js';
import { TrustedProxies } from '../common/trusted-proxies.js';
import type { Forwarding } from '../coordinator/write/forwarding.js';
import type { Monitor } from '../monitor/monitor.js';
import { keyToPrefetch, type LookupDeps } from '../operations/names.js';
import { acceptTunnel } from '../rpc/tunnel.js';
import type { ApiDeps } from './api-deps.js';
import { apiRoutes } from './api-routes.js';
import { tokenOf } from './auth.js';
import { dashboardRoutes } from './dashboard.js';
import { sendError, toComitiaError } from './errors.js';
import { type GitRouteDeps, gitRoutes } from './git-routes.js';
import { goImportRoutes, listWrongGuess, refuseCloneUrl } from './go-import.js';
import type { LfsDoorDeps } from './lfs/door.js';
import { LFS_PREFIX } from './lfs/paths.js';
import { lfsRoutes } from './lfs/routes.js';
import { observe } from './observe.js';
import { adviceFor, rewriteUrl } from './rewrite.js';
import { API_PREFIX } from './route.js';
import type { SshUrlFor } from './ssh-url.js';

/** A JWT that lists hundreds of groups is over Node's default of 16 KiB, and grows by a third as a Basic password. */
const MAX_HEADER_BYTES = 64 * 1024;

export interface HttpDeps extends ApiDeps, GitRouteDeps, LfsDoorDeps, LookupDeps {
  forwarding: Forwarding;
}

export interface HttpOptions {
  deps: HttpDeps;
  /** The cluster's secrets, which another coordinator must show to open a tunnel. */
  secrets: string[];
  monitor: Monitor;
  listen: Address;
  tls: Tls;
  adminTokens: string[];
  /** The base of the Git URLs in answers. The default is the URL that the client called. */
  publicUrl: string | undefined;
  sshUrlFor?: SshUrlFor;
  proxies?: TrustedProxies;
  /** How long a connection may wait for its next request. */
  keepAliveMs?: number;
  logger: Logger;
}

export async function startHttp({
  deps,
  monitor,
  secrets,
  listen,
  tls,
  adminTokens,
  publicUrl,
  sshUrlFor = () => undefined,
  proxies = new TrustedProxies(),
  keepAliveMs = DEFAULT_KEEP_ALIVE_MS,
  logger,
}: HttpOptions): Promise<Listener> {
  const { limits } = deps;
  const fail = (caught: unknown, request: FastifyRequest, reply: FastifyReply): FastifyReply => {
    const { id: requestId, url, routeOptions } = request;
    const error = toComitiaError(caught, limits);
    // The router refuses a malformed path before any hook runs.
    if (!request.notes) observe(monitor, request, reply, proxies);
    request.notes.error = error;
    if (error.code === 'internal') logger.error({ err: caught, requestId, route: routeOptions.url }, 'request failed');
    return sendError(reply, error, url.startsWith(`${API_PREFIX}/`) || routeOptions.config?.open ? 'json' : 'text');
  };

  const app = fastify({
    loggerInstance: logger.child({}, { level: 'error' }) as FastifyBaseLogger,
    // Each line names its request itself, and a child logger for each request is costly.
    childLoggerFactory: (parent) => parent,
    serverFactory: (handler) => {
      // A transfer has no time limit while its bytes move.
      const timeouts = { requestTimeout: 0, headersTimeout: 60_000, keepAliveTimeout: keepAliveMs };
      const options = { ...timeouts, maxHeaderSize: MAX_HEADER_BYTES };
      const secure = tls.identity && createTlsServer({ ...options, ...tls.identity }, handler);
      tls.onRenewal?.((identity) => secure?.setSecureContext(identity));
      const server = secure ?? createServer(options, handler);
      return server.setTimeout(limits.idleMs);
    },
    rewriteUrl,
    genReqId: ({ headers }) => requestIdFrom(headers['x-request-id']),
    bodyLimit: limits.bodyBytes,
    routerOptions: { maxParamLength: 2048 },
    return503OnClosing: false,
    frameworkErrors: fail,
  });
  app.setErrorHandler(fail);
  app.setNotFoundHandler(({ method, url }) => {
    const [path = ''] = url.split('?');
    throw new ComitiaError('not_found', `there is no route ${method} ${path}${adviceFor(path)}`);
  });
  app.decorate('sshUrlFor', sshUrlFor);
  app.decorateRequest('principal');
  app.decorateRequest('prefetched');
  app.decorateRequest('notes');
  app.decorateRequest('client');
  const authenticate = async (request: FastifyRequest, given?: string): Promise<Principal> => {
    const { repoIn, anonymous } = request.routeOptions.config;
    const key = keyToPrefetch(repoIn?.(request.params as Record<string, string>));
    if (anonymous && key && given === undefined && request.headers.authorization === undefined)
      return { ...ANONYMOUS, requestId: request.id, address: request.client.address };
    const token = given ?? tokenOf(request.headers.authorization);
    const { principal, prefetched } = await authenticateToken(deps.store, adminTokens, token, key);
    request.prefetched = prefetched;
    return { actor: principal.actor, grant: principal.grant, requestId: request.id, address: request.client.address };
  };
  app.addHook('onRequest', async (request, reply) => {
    observe(monitor, request, reply, proxies);
    reply.header('cache-control', 'no-store').header('x-content-type-options', 'nosniff');
    if (request.routeOptions.config.open) return;
    refuseCloneUrl(request);
    request.principal = await authenticate(request);
    const listing = await listWrongGuess(deps, request);
    if (listing) return reply.type('application/x-git-upload-pack-advertisement').send(listing);
  });

  app.register(async (scope) => apiRoutes(scope, deps, monitor, publicUrl));
  app.register(dashboardRoutes);
  app.register(async (scope) => goImportRoutes(scope, deps, publicUrl, authenticate));
  app.register(async (scope) => lfsRoutes(scope, deps, publicUrl, authenticate), { prefix: `${LFS_PREFIX}/:repo` });
  app.register(async (scope) => gitRoutes(scope, deps));

  const tunnels = new Set<Socket>();
  app.server.on('connect', (request, socket: Socket, head) => {
    const wire = acceptTunnel(request, socket, head, {
      id: deps.store.clusterId,
      secrets,
    });
    if (!wire) return;
    tunnels.add(socket.on('close', () => tunnels.delete(socket)));
    deps.peers.serve(wire);
  });

  try {
    await app.listen(listen);
  } catch (error) {
    throw new Error(`cannot listen on ${formatAddress(listen)}: ${messageOf(error)}`);
  }
  const close = async (): Promise<void> => {
    // A connection that is busy now would otherwise stay open until its keep-alive ends.
    const timer = setInterval(() => app.server.closeIdleConnections(), 50);
    const closed = app.close();
    await deps.forwarding.drained();
    for (const socket of tunnels) setImmediate(() => socket.end());
    await closed;
    clearInterval(timer);
  };
  return { address: { host: listen.host, port: (app.server.address() as AddressInfo).port }, close };
}
