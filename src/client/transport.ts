import { request as httpRequest, type IncomingMessage } from 'node:http';
import type { ConnectionOptions } from 'node:tls';
import { ComitiaError, type ErrorBody, messageOf } from '../common/errors.js';

export interface Connection {
  /** The coordinator's URL, without a trailing slash. */
  url: string;
  token: string;
  tls?: ConnectionOptions;
  /** Ends every request. There is no timeout otherwise, since a mirror may take hours. */
  signal?: AbortSignal;
}

export interface Call {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** Below `/api/v1`, already percent-encoded. */
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: object;
  idempotencyKey?: string;
  accept?: string;
}

/** Lets the kernel notice a peer that vanished while a long answer was awaited. */
const KEEPALIVE_MS = 30_000;

/** One request and its answer. Every failure is a `ComitiaError`, whose code says whether a write may have landed. */
export class Exchange {
  readonly #connection: Connection;
  readonly #call: Call;

  constructor(connection: Connection, call: Call) {
    this.#connection = connection;
    this.#call = call;
  }

  async json<T>(): Promise<T> {
    const response = await this.#send();
    return this.#parse(response, await this.#read(response));
  }

  /** The objects of an answer that has one a line. */
  async *lines<T>(): AsyncGenerator<T> {
    const response = await this.#send();
    if (response.statusCode !== 200) yield this.#parse(response, await this.#read(response));
    let rest = '';
    for await (const chunk of this.#chunks(response)) {
      const lines = (rest + chunk).split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines) if (line) yield this.#parse(response, line);
    }
    if (rest) yield this.#parse(response, rest);
  }

  /** The request may have arrived, but no answer of Comitia's came back. */
  unanswered(why: string): ComitiaError {
    const code = this.#call.method === 'GET' ? 'unavailable' : 'outcome_unknown';
    return new ComitiaError(code, `no answer from ${this.#connection.url}: ${why}`);
  }

  async #send(): Promise<IncomingMessage> {
    const { url, token, tls, signal } = this.#connection;
    const { method, path, query = {}, body, idempotencyKey, accept = 'application/json' } = this.#call;
    const base = new URL(url);
    const secure = base.protocol === 'https:';
    const request = secure ? (await import('node:https')).request : httpRequest;
    const search = Object.entries(query)
      .flatMap(([key, value]) => (value === undefined ? [] : `${key}=${encodeURIComponent(value)}`))
      .join('&');
    const payload = body && Buffer.from(JSON.stringify(body));
    const headers = {
      accept,
      authorization: `Bearer ${token}`,
      ...(payload && { 'content-type': 'application/json', 'content-length': payload.length }),
      ...(idempotencyKey !== undefined && { 'idempotency-key': idempotencyKey }),
    };
    const target = `${base.pathname.replace(/\/$/, '')}/api/v1${path}${search && `?${search}`}`;

    return new Promise((resolve, reject) => {
      // A connection of its own: on a reused one, "closed while idle" and "broke after the write" look the same.
      const outgoing = request(base, { ...tls, method, path: target, headers, signal, agent: false }, resolve);
      let connected = false;
      outgoing.on('socket', (socket) => {
        socket.once(secure ? 'secureConnect' : 'connect', () => {
          connected = true;
          socket.setKeepAlive(true, KEEPALIVE_MS);
        });
      });
      outgoing.on('error', (error: NodeJS.ErrnoException) => {
        const why = error.message.trim() || String(error.code);
        reject(connected ? this.unanswered(why) : new ComitiaError('unavailable', `cannot reach ${url}: ${why}`));
      });
      outgoing.end(payload);
    });
  }

  async *#chunks(response: IncomingMessage): AsyncGenerator<string> {
    try {
      yield* response.setEncoding('utf8');
    } catch (error) {
      throw this.unanswered(`the connection broke (${messageOf(error)})`);
    }
  }

  async #read(response: IncomingMessage): Promise<string> {
    let text = '';
    for await (const chunk of this.#chunks(response)) text += chunk;
    return text;
  }

  #parse<T>({ statusCode: status = 0 }: IncomingMessage, text: string): T {
    const body = parseObject(text);
    const error = body?.error as Partial<ErrorBody> | undefined;
    if (typeof error?.code === 'string' && typeof error.message === 'string') {
      throw ComitiaError.fromBody(error as ErrorBody);
    }
    if (body && status < 300) return body as T;
    const why = `HTTP status ${status}, with a body that is not Comitia's`;
    // A proxy that redirects or refuses has passed nothing on. One that fails may have.
    if (status >= 300 && status < 500) throw new ComitiaError('unavailable', `${this.#connection.url} answered ${why}`);
    throw this.unanswered(why);
  }
}

function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(text);
    return value && typeof value === 'object' ? value : undefined;
  } catch {
    return undefined;
  }
}
