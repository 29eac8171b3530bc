/** Signs and sends one attempt at a webhook delivery, as the Standard Webhooks specification describes it. */

import { createHmac } from 'node:crypto';
import { request as httpRequest, type IncomingMessage, type OutgoingHttpHeaders, type RequestOptions } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { deferred, onAbort } from '../../common/async.js';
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

/** Formats a key as the prefixed base64 secret that every Standard Webhooks library accepts. */
export function standardSecret(key: Buffer): string {
  return SECRET_PREFIX + key.toString('base64');
}

/** Yields a delivery's body, which may be too large to hold. Each call yields the same text. */
type Body = () => AsyncIterable<string>;

/** Sends a delivery. Returns why it failed, or undefined if the receiver accepted it. */
export async function post(webhook: Webhook, id: string, body: Body, stop: AbortSignal): Promise<string | undefined> {
  const attempt = new AbortController();
  const forget = onAbort(stop, () => attempt.abort(stop.reason));
  let timer: NodeJS.Timeout | undefined;
  try {
    const headers = await headersFor(webhook, id, body);
    timer = setTimeout(() => attempt.abort(new Error(`no answer for ${ANSWER_MS / 1000} s`)), ANSWER_MS);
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

/** The signature and the length go ahead of the body, so the body is read once for them and again to be sent. */
async function headersFor({ secret }: Webhook, id: string, body: Body): Promise<OutgoingHttpHeaders> {
  const timestamp = Math.floor(Date.now() / 1000);
  const signature = createHmac('sha256', keyOf(secret)).update(`${id}.${timestamp}.`);
  let length = 0;
  for await (const text of body()) {
    signature.update(text);
    length += Buffer.byteLength(text);
  }
  return {
    'content-type': 'application/json',
    'content-length': length,
    'user-agent': `Comitia/${VERSION}`,
    'webhook-id': id,
    'webhook-timestamp': String(timestamp),
    'webhook-signature': `v1,${signature.digest('base64')}`,
  };
}

/** Sends the request and returns the HTTP status. It avoids `fetch`, which refuses the ports that browsers block. */
async function statusOf(url: URL, options: RequestOptions, body: Body): Promise<number> {
  // Node would treat port 0 as the scheme's default port.
  if (url.port === '0') throw new Error('no receiver can listen on port 0');
  const answer = deferred<IncomingMessage>();
  const request = (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, options, answer.resolve);
  request.on('error', answer.reject);
  request.on('close', () => answer.reject(new Error('the connection closed without an answer')));
  try {
    // A receiver may answer before it reads. The rest is then written without waiting, since it may never be read.
    for await (const text of body()) {
      await Promise.race([new Promise((written) => request.write(text, written)), answer.promise]);
    }
  } catch (error) {
    request.destroy();
    throw error;
  }
  request.end();
  const response = await answer.promise;
  // The connection is reused if the body arrived with the status. Otherwise it is closed, since the body may never end.
  response.resume();
  setImmediate(() => response.complete || response.destroy());
  return response.statusCode ?? 0;
}
