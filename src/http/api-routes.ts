import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { authorize } from '../access/authorize.js';
import { ComitiaError, hasReason } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { claimFor } from '../coordinator/idempotency.js';
import type { Monitor } from '../monitor/monitor.js';
import { reachRepository, type Target } from '../operations/names.js';
import { signalOf } from './exchange.js';
import { isKeyed, type Route, urlOf } from './route.js';
import { ROUTES } from './routes/index.js';
import { idempotencyKey, noQuery } from './schemas.js';

type ApiRequest = FastifyRequest<{ Params: { repo?: string; id?: string } }>;

/** Serves the route table. */
export function apiRoutes(app: FastifyInstance, monitor: Monitor, publicUrl: string | undefined): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('application/json', { parseAs: 'buffer' }, parseJson);
  for (const route of ROUTES) {
    app.route({
      method: route.method,
      url: urlOf(route),
      config: { name: route.name, open: route.access === 'none' },
      handler: (request: ApiRequest, reply) => serve(monitor, publicUrl, route, request, reply),
    });
  }
}

async function parseJson(_request: FastifyRequest, body: Buffer): Promise<unknown> {
  try {
    return body.length === 0 ? undefined : JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(body));
  } catch {
    // The parser's own message quotes the body, which may hold a password.
    throw new ComitiaError('invalid', 'the body is not JSON in UTF-8');
  }
}

async function serve(
  monitor: Monitor,
  publicUrl: string | undefined,
  route: Route,
  request: ApiRequest,
  reply: FastifyReply,
): Promise<unknown> {
  // The request has arrived whole, and the idle limit is for transfers alone.
  request.raw.setTimeout(0);
  const { coordinator } = monitor;
  const { principal, params, headers } = request;
  request.notes.repo = params.repo;
  const key = isKeyed(route) ? idempotencyKey.optional().parse(headers['idempotency-key']) : undefined;
  const repo = await admit(coordinator, route, request, key);

  // Probes and scrapers add parameters of their own.
  const query = route.atRoot && !route.query ? {} : (route.query ?? noQuery).parse(request.query);
  route.screen?.(request.body, coordinator.options.limits);
  const body = route.body?.parse(request.body);
  // The parsed body counts, so that spacing and the order of fields do not make another request.
  const claim =
    key === undefined
      ? undefined
      : claimFor(principal.actor, key, [route.name, params, query, route.meaning ? route.meaning(body) : body]);

  let signal: AbortSignal | undefined;
  if (route.status) reply.code(route.status);
  return route.handle({
    ...{ coordinator, monitor, repo, id: params.id ?? '', query, body, request, reply },
    caller: { ...principal, claim },
    baseUrl: publicUrl?.replace(/\/+$/, '') ?? `${request.protocol}://${request.host}`,
    get signal() {
      signal ??= signalOf(reply);
      return signal;
    },
  });
}

async function admit(
  coordinator: Coordinator,
  { access }: Route,
  { principal, params }: ApiRequest,
  key: string | undefined,
): Promise<Target> {
  const nothing = { asked: params.repo ?? '', record: undefined };
  if (access === 'none' || access === 'token') return nothing;
  if (params.repo === undefined) {
    authorize(principal.grant, access);
    return nothing;
  }
  try {
    return await reachRepository(coordinator, principal.grant, access, params.repo);
  } catch (error) {
    if (key === undefined || !hasReason(error, 'repository')) throw error;
    // A rename or a deletion may be what took the name out of reach. Its answer is repeated; nothing can be written.
    if (await coordinator.store.answer(claimFor(principal.actor, key, null).id)) return nothing;
    throw error;
  }
}
