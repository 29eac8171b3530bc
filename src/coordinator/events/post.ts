/** One attempt at a delivery, as the Standard Webhooks specification describes it. */

import { createHmac } from 'node:crypto';
import { request as httpRequest, type RequestOptions } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { onAbort } from '../../common/async.js';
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

/** The same key in the one form that every library of the specification takes. */
export function standardSecret(key: Buffer): string {
  return SECRET_PREFIX + key.toString('base64');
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
    const status = await statusOf(new URL(webhook.url), { method: 'POST', headers, signal: attempt.signal }, body);
    return status >= 200 && status < 300 ? undefined : `HTTP status ${status}`;
  } catch (error) {
    stop.throwIfAborted();
    const cause = (error as Error).cause ?? error;
    return messageOf(cause).trim() || String(Object(cause).code);
  } finally {
    clearTimeout(timer);
    forget();
  }
}

/** It does not use `fetch`, which refuses the ports that browsers block. */
function statusOf(url: URL, options: RequestOptions, body: string): Promise<number> {
  return new Promise((resolve, reject) => {
    // Node would take it for the scheme's default port.
    if (url.port === '0') throw new Error('no receiver can listen on port 0');
    const request = (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, options, (response) => {
      resolve(response.statusCode ?? 0);
      // The connection is kept if the body came with the status. Nothing waits for one that may never end.
      response.resume();
      setImmediate(() => response.complete || response.destroy());
    });
    request.on('error', reject).on('close', () => reject(new Error('the connection closed without an answer')));
    request.end(body);
  });
}
