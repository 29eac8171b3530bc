import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { authorize, type Need, readsEverything } from '../access/authorize.js';
import { ignore } from '../common/async.js';
import { ComitiaError, hasReason } from '../common/errors.js';
import type { RequestBody } from '../coordinator/objects/request-bodies.js';
import { idempotencyKeyFor } from '../coordinator/write/idempotency.js';
import type { Monitor } from '../monitor/monitor.js';
import { reachRepository, type Target } from '../operations/names.js';
import type { IdempotencyKey } from '../store/store.js';
import type { ApiDeps } from './api-deps.js';
import { baseUrlOf, signalOf } from './exchange.js';
import { fingerprintOf } from './fingerprint.js';
import { parseBody, receiveBody } from './json-body.js';
import { discardUpload } from './lfs/objects.js';
import { checkInReach, replay } from './replay.js';
import { isKeyed, type Route, urlOf } from './route.js';
import { ROUTES } from './routes/index.js';
import { idempotencyKey, noQuery } from './schemas.js';

/** The largest body of a route that takes no token, so that strangers cannot use up the room for bodies. */
const MAX_OPEN_BODY_BYTES = 16_384;

type ApiRequest = FastifyRequest<{ Params: { repo?: string; id?: string } }>;

interface Call {
  request: ApiRequest;
  reply: FastifyReply;
  received?: RequestBody;
  signal(): AbortSignal;
}

interface Parsed {
  query: unknown;
  body: unknown;
  claim?: IdempotencyKey;
}

/** Serves the route table. */
export function apiRoutes(app: FastifyInstance, deps: ApiDeps, monitor: Monitor, publicUrl: string | undefined): void {
  app.removeAllContentTypeParsers();
  // Fastify only notes that there is a body. The handler reads it, so that one function holds and releases its memory.
  app.addContentTypeParser('application/json', (_request, _payload, done) => done(null, true));
  const addRoute = (scope: FastifyInstance, route: Route): void => {
    scope.route({
      method: route.method,
      url: urlOf(route),
      config: {
        name: route.name,
        open: route.access === 'none',
        anonymous: route.access === 'public' && route.method === 'GET',
        repoIn: ({ repo }) => repo,
      },
      async handler(request: ApiRequest, reply) {
        request.notes.repo = request.params.repo;
        let made: AbortSignal | undefined;
        const signal = (): AbortSignal => {
          made ??= signalOf(reply);
          return made;
        };
        const isSmall = Number(request.headers['content-length']) <= MAX_OPEN_BODY_BYTES;
        if (request.body && route.access === 'none' && !isSmall)
          throw new ComitiaError('too_large', `this body needs a Content-Length of at most ${MAX_OPEN_BODY_BYTES}`);
        if (request.body && request.prefetched) setImmediate(forgetIfStillSending, request);
        // A request that will be refused does not count against the repository that it names.
        const ownerOf = async (): Promise<string> =>
          (await admit(deps, route, request).catch(ignore))?.record?.id ?? '';
        const received = request.body ? await receiveBody(deps, request, reply, ownerOf, signal) : undefined;
        try {
          return await serve(deps, monitor, publicUrl, route, { request, reply, received, signal });
        } finally {
          received?.release();
        }
      },
    });
  };
  for (const route of ROUTES) if (!route.takesBytes) addRoute(app, route);
  app.register(async (scope) => {
    scope.removeAllContentTypeParsers();
    scope.addContentTypeParser('*', (_request, _payload, done) => done(null));
    scope.addHook('onError', async (request) => discardUpload(request));
    for (const route of ROUTES) if (route.takesBytes) addRoute(scope, route);
  });
}

/** A body that is still on its way may take long, so its repository is looked up again once it has arrived. */
function forgetIfStillSending(request: ApiRequest): void {
  if (!request.raw.complete) request.prefetched = undefined;
}

async function serve(
  deps: ApiDeps,
  monitor: Monitor,
  publicUrl: string | undefined,
  route: Route,
  { request, reply, received, signal }: Call,
): Promise<unknown> {
  // The whole request has arrived, so the idle limit, which is meant for transfers, no longer applies.
  request.raw.setTimeout(0);
  const { principal, params, headers } = request;
  const key = isKeyed(route) ? idempotencyKey.optional().parse(headers['idempotency-key']) : undefined;
  const baseUrl = baseUrlOf(request, publicUrl);
  const parse = (): Promise<Parsed> => parseRequest(deps, route, request, received, key);
  if (route.status) reply.code(route.status);

  let repo: Target;
  try {
    repo = await admit(deps, route, request);
  } catch (refusal) {
    // This may be a retry of a rename or a deletion that itself took the name out of reach. Its recorded answer is then
    // replayed. The route's handler never runs on this path.
    // With several scopes, the name may still be in reach of a lower role.
    const isForbidden = refusal instanceof ComitiaError && refusal.code === 'forbidden' && params.repo !== undefined;
    if (key === undefined || !(isForbidden || hasReason(refusal, 'repository'))) throw refusal;
    let parsed: Parsed;
    try {
      authorize(principal.grant, route.access as Need);
      parsed = await parse();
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

  const { query, body, claim } = await parse();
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
      return signal();
    },
  });
  if (claim) checkInReach(route.answer, answer, principal.grant);
  return answer;
}

async function parseRequest(
  deps: ApiDeps,
  route: Route,
  request: ApiRequest,
  received: RequestBody | undefined,
  key: string | undefined,
): Promise<Parsed> {
  // The routes at the root ignore unknown parameters, because probes and scrapers add their own.
  const query = route.atRoot && !route.query ? {} : (route.query ?? noQuery).parse(request.query);
  const body = await parseBody(route, deps.limits, received);
  if (key === undefined) return { query, body };
  // Requests are compared by their parsed body, so that spacing and the order of fields make no difference.
  const meaning = [route.name, request.params, query, route.meaning ? route.meaning(body) : body];
  return { query, body, claim: idempotencyKeyFor(request.principal.actor, key, await fingerprintOf(meaning)) };
}

/** Throws unless the token may make the request. Returns the path's repository, if the route has one. */
async function admit(
  deps: ApiDeps,
  { access, method }: Route,
  { principal, params, prefetched }: ApiRequest,
): Promise<Target> {
  if (access !== 'none' && access !== 'token') {
    // No GET changes anything, so the backup role may call them all.
    const need = method === 'GET' && readsEverything(principal.grant) ? 'backup' : access;
    if (params.repo !== undefined) return reachRepository(deps, principal.grant, need, params.repo, prefetched);
    authorize(principal.grant, need);
  }
  return { asked: params.repo ?? '', record: undefined };
}
