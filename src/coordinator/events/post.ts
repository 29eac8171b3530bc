/** One attempt at a delivery, as the Standard Webhooks specification describes it. */

import { createHmac } from 'node:crypto';
import { ignore, onAbort } from '../../common/async.js';
import { messageOf } from '../../common/errors.js';
import { VERSION } from '../../common/version.js';
import type { Webhook } from '../../store/webhooks.js';

export const SECRET_PREFIX = 'whsec_';
const ANSWER_MS = 15_000;

export function keyOf(secret: string): Buffer {
  return secret.startsWith(SECRET_PREFIX)
    ? Buffer.from(secret.slice(SECRET_PREFIX.length), 'base64')
    : Buffer.from(secret);
}

/** Returns why the receiver has not taken it, if it has not. */
export async function post(webhook: Webhook, id: string, body: string, stop: AbortSignal): Promise<string | undefined> {
  const timestamp = Math.floor(Date.now() / 1000);
  const signature = createHmac('sha256', keyOf(webhook.secret)).update(`${id}.${timestamp}.${body}`).digest('base64');
  const headers = {
    'content-type': 'application/json',
    'user-agent': `Comitia/${VERSION}`,
    'webhook-id': id,
    'webhook-timestamp': String(timestamp),
    'webhook-signature': `v1,${signature}`,
  };
  const attempt = new AbortController();
  const timer = setTimeout(() => attempt.abort(new Error(`no answer for ${ANSWER_MS / 1000} s`)), ANSWER_MS);
  const forget = onAbort(stop, () => attempt.abort(stop.reason));
  try {
    const { signal } = attempt;
    const response = await fetch(webhook.url, { method: 'POST', headers, body, redirect: 'manual', signal });
    await response.body?.cancel().catch(ignore);
    return response.ok ? undefined : `HTTP status ${response.status}`;
  } catch (error) {
    stop.throwIfAborted();
    const cause = (error as Error).cause ?? error;
    return messageOf(cause).trim() || String(Object(cause).code);
  } finally {
    clearTimeout(timer);
    forget();
  }
}
