import { randomUUID } from 'node:crypto';

/** Anything else could forge or flood a log line. */
const SANE = /^[\w.:=+/@-]{1,128}$/;

/** The client's own ID for its request if that is sane, and otherwise a new one. */
export function requestIdFrom(given: unknown): string {
  return typeof given === 'string' && SANE.test(given) ? given : randomUUID();
}

/** A read has no caller to carry its request's ID to a node. The signal that cancels it does that. */
export type RequestSignal = AbortSignal & { requestId?: string };

export function forRequest(signal: AbortSignal, requestId: string | undefined): RequestSignal {
  return Object.assign(signal, { requestId });
}
