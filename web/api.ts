import type { Identity } from '../src/api/access.js';

const TOKEN_KEY = 'comitia-token';
const TIMEOUT_MS = 20_000;
const NO_ANSWER = 'the coordinator does not answer';
/** What a server or a proxy answers to a header that it cannot parse, or that is too long. */
const BAD_HEADER = [400, 431];

export type Query = Record<string, string | number | undefined>;

export class ApiError extends Error {
  constructor(readonly body: { code: string; message: string; reason?: string; oldest?: number }) {
    super(body.message);
  }
}

export function hasCode(error: unknown, code: string): error is ApiError {
  return error instanceof ApiError && error.body.code === code;
}

/** The token stays in this tab, and is never a cookie, so no other site can make a request with it. */
export const session = {
  /** Counts sign-ins and sign-outs. Pages put it in their cache keys, so that one session's data is not shown in the next. */
  serial: 0,
  get token(): string | null {
    return sessionStorage.getItem(TOKEN_KEY);
  },
  /** Undefined until the server has accepted the token. */
  identity: undefined as Identity | undefined,
  /** A token is often pasted with a line break or quotes. */
  begin(pasted: string): void {
    sessionStorage.setItem(TOKEN_KEY, pasted.trim().replace(/^(["'])(.*)\1$/, '$2'));
    session.serial++;
  },
  end(): void {
    sessionStorage.removeItem(TOKEN_KEY);
    session.identity = undefined;
    session.serial++;
  },
};

export function searchOf(query: Query): string {
  const given = Object.entries(query).flatMap(([key, value]) =>
    value === undefined || value === '' ? [] : [[key, String(value)]],
  );
  return given.length > 0 ? `?${new URLSearchParams(given)}` : '';
}

/** A visitor of a public repository has no token. */
function credentials(): HeadersInit {
  if (session.token === null) return {};
  // A header holds bytes, so the token is encoded as UTF-8 with one character for each byte.
  const token = Array.from(new TextEncoder().encode(session.token), (byte) => String.fromCharCode(byte)).join('');
  return { authorization: `Bearer ${token}` };
}

export function get<Body>(path: string, query: Query = {}, signal?: AbortSignal): Promise<Body> {
  return call(path + searchOf(query), { headers: credentials(), signal });
}

/** For the routes that answer with bytes. A download has no time limit. */
export function open(path: string, query: Query, signal?: AbortSignal): Promise<Response> {
  return send(path + searchOf(query), { headers: credentials(), signal });
}

/** For the routes that take no token. */
export function post<Body>(path: string, body: object): Promise<Body> {
  return call(path, { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) });
}

async function call<Body>(path: string, request: RequestInit): Promise<Body> {
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(request.signal ? [request.signal] : [])]);
  const body = await (await send(path, { ...request, signal })).json().catch(() => undefined);
  if (body) return body;
  throw new Error(NO_ANSWER);
}

/** The URL is relative, so that a proxy may serve the coordinator under a path. */
async function send(path: string, request: RequestInit): Promise<Response> {
  const response = await fetch(`api/v1${path}`, request).catch(() => undefined);
  if (!response) throw new Error(NO_ANSWER);
  if (response.ok) return response;
  const body = await response.json().catch(() => undefined);
  if (typeof body?.error?.code === 'string') throw new ApiError(body.error);
  const { status } = response;
  throw new Error(`${status > 500 ? NO_ANSWER : 'the request was refused'} (status ${status})`, { cause: status });
}

/** Throws `unauthenticated` unless the token is valid, even if it is so malformed that the API never sees it. */
export async function whoami(): Promise<Identity> {
  const invalid = new ApiError({ code: 'unauthenticated', message: 'the token is not valid' });
  if (!session.token || /(?!\t)\p{Cc}/u.test(session.token)) throw invalid;
  return get<Identity>('/whoami').catch((error: Error) => {
    throw BAD_HEADER.includes(Number(error.cause)) ? invalid : error;
  });
}
