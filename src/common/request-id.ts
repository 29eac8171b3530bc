import { randomUUID } from 'node:crypto';

/** An ID with other characters, or a longer ID, could forge or flood a log line. */
const SANE = /^[\w.:=+/@-]{1,128}$/;

/** Returns the client's own ID for its request if that is safe to log, and otherwise a new ID. */
export function requestIdFrom(given: unknown): string {
  return typeof given === 'string' && SANE.test(given) ? given : randomUUID();
}

/** An abort signal that also carries the request's ID. A read passes only its signal down, and nodes log the ID. */
export type RequestSignal = AbortSignal & { requestId?: string };

export function forRequest(signal: AbortSignal, requestId: string | undefined): RequestSignal {
  return Object.assign(signal, { requestId });
}
