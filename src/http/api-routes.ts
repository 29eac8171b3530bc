import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { MirrorLine, RepositoryView } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { type Caller, claimFor } from '../coordinator/idempotency.js';
import { tooManyRefs } from '../git/receive-pack.js';
import type { RefName } from '../git/ref-name.js';
import { describeCluster } from '../operations/cluster-view.js';
import { runGitCommand } from '../operations/command.js';
import { readLog } from '../operations/log.js';
import { mirrorRepository, parseSource } from '../operations/mirror.js';
import { parseBranch } from '../operations/names.js';
import { listRefs, writeRefs } from '../operations/refs.js';
import { createRepository, deleteRepository, updateRepository } from '../operations/repositories.js';
import { listRepositories, showRepository } from '../operations/repository-views.js';
import { beginStream, signalOf } from './exchange.js';
import * as schemas from './schemas.js';

type OnRepository = FastifyRequest<{ Params: { repo: string } }>;

const NDJSON = 'application/x-ndjson';
const KEEP_ALIVE_MS = 5000;

/** The JSON API. Paths are relative to `/api/v1`. */
export function apiRoutes(app: FastifyInstance, coordinator: Coordinator, publicUrl: string | undefined): void {
  const { limits } = coordinator.options;
  const withUrl = ({ protocol, host }: FastifyRequest, view: RepositoryView): RepositoryView => {
    const base = publicUrl?.replace(/\/+$/, '') ?? `${protocol}://${host}`;
    return view.deletedAt ? view : { ...view, url: `${base}/${view.name}.git` };
  };
  const headOf = (branch: string | undefined): RefName | undefined =>
    branch === undefined ? undefined : parseBranch(branch, limits);

  app.removeAllContentTypeParsers();
  app.addContentTypeParser(
    'application/json',
    { parseAs: 'buffer' },
    async (_request: FastifyRequest, body: Buffer) => {
      try {
        return body.length === 0 ? undefined : JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(body));
      } catch {
        // The parser's own message quotes the body, which may hold a password.
        throw new ComitiaError('invalid', 'the body is not JSON in UTF-8');
      }
    },
  );
  app.addHook('preHandler', async (request) => {
    // The request has arrived whole, and the idle limit is for transfers alone.
    request.raw.setTimeout(0);
    if (request.method !== 'GET') schemas.noQuery.parse(request.query);
  });

  app.get('/cluster', () => describeCluster(coordinator));
  app.get<{ Params: { id: string } }>('/transactions/:id', async ({ params }) => coordinator.traces.view(params.id));

  app.get('/repos', async (request) => {
    const { repos, next } = await listRepositories(coordinator, schemas.repositoriesQuery.parse(request.query));
    return { repos: repos.map((view) => withUrl(request, view)), next };
  });
  app.post('/repos', async (request, reply) => {
    const { defaultBranch, ...rest } = schemas.createBody.parse(request.body);
    const wanted = { ...rest, head: headOf(defaultBranch) };
    const view = await createRepository(coordinator, wanted, callerOf(request, wanted));
    return reply.code(201).send(withUrl(request, view));
  });
  app.get('/repos/:repo', async (request: OnRepository) =>
    withUrl(request, await showRepository(coordinator, request.params.repo)),
  );
  app.patch('/repos/:repo', async (request: OnRepository) => {
    const { name, defaultBranch } = schemas.updateBody.parse(request.body);
    const changes = { name, head: headOf(defaultBranch) };
    return withUrl(
      request,
      await updateRepository(coordinator, request.params.repo, changes, callerOf(request, changes)),
    );
  });
  app.delete('/repos/:repo', (request: OnRepository) =>
    deleteRepository(coordinator, request.params.repo, callerOf(request, null)),
  );

  app.get('/repos/:repo/refs', async (request: OnRepository, reply) =>
    listRefs(coordinator, request.params.repo, schemas.refsQuery.parse(request.query), signalOf(reply)),
  );
  app.post('/repos/:repo/refs', async (request: OnRepository) => {
    if (schemas.refsBody.parse(request.body).updates.length > limits.refs) throw tooManyRefs(limits);
    const { updates } = schemas.refUpdates.parse(request.body);
    return writeRefs(coordinator, request.params.repo, updates, callerOf(request, updates));
  });
  app.get('/repos/:repo/log', async (request: OnRepository, reply) =>
    readLog(coordinator, request.params.repo, schemas.logQuery.parse(request.query), signalOf(reply)),
  );

  app.post('/repos/:repo/git', async (request: OnRepository) => {
    const { args, stdin = '' } = schemas.commandBody.parse(request.body);
    return runGitCommand(coordinator, request.params.repo, args, stdin, callerOf(request, [args, stdin]));
  });
  app.post('/repos/:repo/mirror', (request: OnRepository, reply) => mirror(coordinator, request, reply));
}

/** `meaning` is the parsed body, so that spacing and the order of fields do not make another request. */
function callerOf({ actor, headers, method, routeOptions, params }: FastifyRequest, meaning: unknown): Caller {
  const key = schemas.idempotencyKey.optional().parse(headers['idempotency-key']);
  return {
    actor,
    claim: key === undefined ? undefined : claimFor(actor, key, [method, routeOptions.url, params, meaning]),
  };
}

/** It goes on if the client leaves. */
async function mirror(coordinator: Coordinator, request: OnRepository, reply: FastifyReply): Promise<unknown> {
  const source = parseSource(schemas.mirrorBody.parse(request.body));
  const streams = request.headers.accept?.includes(NDJSON) ?? false;
  const send = (line: MirrorLine): void => {
    // Progress is worth no memory when the client does not keep up.
    if (streams && !('progress' in line && reply.raw.writableNeedDrain))
      beginStream(reply, NDJSON).write(`${JSON.stringify(line)}\n`);
  };
  const mirroring = mirrorRepository(
    coordinator,
    request.params.repo,
    source,
    callerOf(request, source.url),
    (progress) => send({ progress }),
  );
  if (!streams) return mirroring;
  const keepAlive = setInterval(() => send({ progress: '' }), KEEP_ALIVE_MS);
  try {
    send({ result: await mirroring });
  } catch (error) {
    if (!reply.raw.headersSent) throw error;
    send({ error: ComitiaError.from(error).toBody() });
  } finally {
    clearInterval(keepAlive);
  }
  reply.raw.end();
  return reply;
}
