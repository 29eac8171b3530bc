import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { authorize, type Need } from '../access/authorize.js';
import { ComitiaError, hasReason } from '../common/errors.js';
import { idempotencyKeyFor } from '../coordinator/write/idempotency.js';
import type { Monitor } from '../monitor/monitor.js';
import { reachRepository, type Target } from '../operations/names.js';
import type { IdempotencyKey } from '../store/store.js';
import type { ApiDeps } from './api-deps.js';
import { baseUrlOf, signalOf } from './exchange.js';
import { checkInReach, replay } from './replay.js';
import { isKeyed, type Route, urlOf } from './route.js';
import { ROUTES } from './routes/index.js';
import { idempotencyKey, noQuery } from './schemas.js';

type ApiRequest = FastifyRequest<{ Params: { repo?: string; id?: string } }>;

interface Parsed {
  query: unknown;
  body: unknown;
  claim?: IdempotencyKey;
}

/** Serves the route table. */
export function apiRoutes(app: FastifyInstance, deps: ApiDeps, monitor: Monitor, publicUrl: string | undefined): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('application/json', { parseAs: 'buffer' }, parseJson);
  for (const route of ROUTES) {
    app.route({
      method: route.method,
      url: urlOf(route),
      config: { name: route.name, open: route.access === 'none' },
      handler: (request: ApiRequest, reply) => serve(deps, monitor, publicUrl, route, request, reply),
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
  deps: ApiDeps,
  monitor: Monitor,
  publicUrl: string | undefined,
  route: Route,
  request: ApiRequest,
  reply: FastifyReply,
): Promise<unknown> {
  // The whole request has arrived, so the idle limit, which is meant for transfers, no longer applies.
  request.raw.setTimeout(0);
  const { principal, params, headers } = request;
  request.notes.repo = params.repo;
  const key = isKeyed(route) ? idempotencyKey.optional().parse(headers['idempotency-key']) : undefined;
  const baseUrl = baseUrlOf(request, publicUrl);
  const parse = (): Parsed => parseRequest(deps, route, request, key);
  if (route.status) reply.code(route.status);

  let repo: Target;
  try {
    repo = await admit(deps, route, request);
  } catch (refusal) {
    // This may be a retry of a rename or a deletion that itself took the name out of reach. Its recorded answer is then
    // replayed. The route's handler never runs on this path.
    if (key === undefined || !hasReason(refusal, 'repository')) throw refusal;
    let parsed: Parsed;
    try {
      authorize(principal.grant, route.access as Need);
      parsed = parse();
    } catch {
      // The token lacks the role, or the request is malformed, so no answer can have been recorded for it.
      throw refusal;
    }
    const { claim, body } = parsed;
    const repeated = claim && (await replay(deps, route.answer, { claim, body, baseUrl }));
    if (repeated === undefined) throw refusal;
    checkInReach(route.answer, repeated, principal.grant);
    return repeated;
  }

  const { query, body, claim } = parse();
  let signal: AbortSignal | undefined;
  const answer = await route.handle({
    deps,
    monitor,
    repo,
    id: params.id ?? '',
    query,
    body,
    request,
    reply,
    baseUrl,
    caller: { ...principal, claim },
    get signal() {
      signal ??= signalOf(reply);
      return signal;
    },
  });
  if (claim) checkInReach(route.answer, answer, principal.grant);
  return answer;
}

function parseRequest(deps: ApiDeps, route: Route, request: ApiRequest, key: string | undefined): Parsed {
  // The routes at the root ignore unknown parameters, because probes and scrapers add their own.
  const query = route.atRoot && !route.query ? {} : (route.query ?? noQuery).parse(request.query);
  route.screen?.(request.body, deps.limits);
  const body = route.body?.parse(request.body);
  if (key === undefined) return { query, body };
  // Requests are compared by their parsed body, so that spacing and the order of fields make no difference.
  const meaning = [route.name, request.params, query, route.meaning ? route.meaning(body) : body];
  return { query, body, claim: idempotencyKeyFor(request.principal.actor, key, meaning) };
}

/** Throws unless the token may make the request. Returns the path's repository, if the route has one. */
async function admit(deps: ApiDeps, { access }: Route, { principal, params }: ApiRequest): Promise<Target> {
  if (access !== 'none' && access !== 'token') {
    if (params.repo !== undefined) return reachRepository(deps, principal.grant, access, params.repo);
    authorize(principal.grant, access);
  }
  return { asked: params.repo ?? '', record: undefined };
}
