import type { FastifyError, FastifyReply } from 'fastify';
import { ZodError } from 'zod';
import { ComitiaError, type ErrorCode } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { requestTooLarge } from '../git/upload-pack.js';

export const STATUS: Record<ErrorCode, number> = {
  invalid: 400,
  unauthenticated: 401,
  forbidden: 403,
  protected: 403,
  quota_exceeded: 403,
  not_found: 404,
  conflict: 409,
  exists: 409,
  merge_conflict: 409,
  log_gap: 410,
  feed_gap: 410,
  too_large: 413,
  idempotency_mismatch: 422,
  overloaded: 429,
  internal: 500,
  no_quorum: 503,
  unavailable: 503,
  outcome_unknown: 504,
};

/** Zod names every unknown field, and there may be thousands. */
const FAULT_CHARACTERS = 200;

/** Converts any error, including those of Zod and Fastify. */
export function toComitiaError(error: unknown, limits: Limits): ComitiaError {
  if (error instanceof ZodError) {
    const faults = error.issues
      .slice(0, 5)
      .map(({ path, message }) => (path.length > 0 ? `${path.join('.')}: ${message}` : message))
      .map((fault) => (fault.length > FAULT_CHARACTERS ? `${fault.slice(0, FAULT_CHARACTERS)}...` : fault));
    return new ComitiaError('invalid', faults.join('; '));
  }
  const { statusCode, message } = error as Partial<FastifyError>;
  if (statusCode === 413) return requestTooLarge(limits.bodyBytes);
  if (statusCode === 415) return new ComitiaError('invalid', 'send the body with Content-Type: application/json');
  if (statusCode && statusCode < 500) return new ComitiaError('invalid', message ?? 'bad request');
  return ComitiaError.from(error);
}

/** Git prints the body of a failed request only if it is plain text. */
export function sendError(reply: FastifyReply, error: ComitiaError, as: 'json' | 'text'): FastifyReply {
  reply.code(STATUS[error.code]);
  if (error.code === 'overloaded') reply.header('retry-after', '1');
  if (error.code === 'unauthenticated')
    reply.header('www-authenticate', `${as === 'text' ? 'Basic' : 'Bearer'} realm="Comitia"`);
  if (as === 'text') return reply.type('text/plain; charset=utf-8').send(`${error.message}\n`);
  return reply.type('application/json').send({ error: error.toBody() });
}
