import type { FastifyReply, FastifyRequest } from 'fastify';
import type { ComitiaError } from '../common/errors.js';
import type { TrustedProxies } from '../common/trusted-proxies.js';
import type { Monitor } from '../monitor/monitor.js';
import { clientOf } from './client.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** Details that the handler adds to the request's line in the log. */
    notes: { route?: string; repo?: string; error?: ComitiaError };
  }
  interface FastifyContextConfig {
    /** The route's name in logs and metrics. */
    name?: string;
  }
}

/** The routes that probes, scrapers and an open dashboard poll. */
const ROUTINE = new Set([
  'health',
  'ready',
  'metrics',
  'dashboard',
  'whoami',
  'changes',
  'cluster',
  'activity',
  'transactions',
  'transaction',
  'repositories',
  'repositoryInfo',
]);

/** Both requests of a push. The URL tells, because a push can fail before it has a route, when its token is looked up. */
const PUSH = /\/(info\/refs\?service=)?git-receive-pack$/;

/** Sends the request's ID to its client, and reports the request to the monitor when it has ended in any way. */
export function observe(
  monitor: Monitor,
  request: FastifyRequest,
  { raw }: FastifyReply,
  proxies: TrustedProxies,
): void {
  const began = performance.now();
  request.client = clientOf(request, proxies);
  const client = request.client.address;
  request.notes = {};
  // The header is set on the raw response, so that it is also sent by a handler that bypasses Fastify.
  raw.setHeader('x-request-id', request.id);
  raw.once('close', () => {
    const { route = request.routeOptions.config?.name ?? 'other', repo, error } = request.notes;
    const status = raw.headersSent ? raw.statusCode : undefined;
    const code = error?.code ?? (raw.writableEnded ? (raw.statusCode < 400 ? 'ok' : 'invalid') : 'client_left');
    const ms = performance.now() - began;
    const actor = request.principal?.actor;
    const cause = { why: error?.message, reason: error?.details.reason };
    monitor.requestEnded(
      { requestId: request.id, door: 'http', route, code, status, ms, repo, actor, client, ...cause },
      ROUTINE.has(route),
      PUSH.test(request.url),
    );
  });
}
