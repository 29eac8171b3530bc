import type { ClusterView } from '../src/api/types.js';

const TOKEN_KEY = 'comitia-token';
const TIMEOUT_MS = 20_000;

export type Query = Record<string, string | number | undefined>;

export class ApiError extends Error {
  constructor(readonly body: { code: string; message: string; oldest?: number }) {
    super(body.message);
  }
}

export function hasCode(error: unknown, code: string): error is ApiError {
  return error instanceof ApiError && error.body.code === code;
}

/** The token stays in this tab, and is never a cookie, so no other site can make a request with it. */
export const session = {
  /** Counts sign-ins. Pages put it in their cache keys, so data from one sign-in is not shown after the next. */
  serial: 0,
  get token(): string | null {
    return sessionStorage.getItem(TOKEN_KEY);
  },
  /** Assumed to be true until the server refuses a request for the cluster's status. */
  isClusterAdmin: true,
  /** A token is often pasted with a line break or quotes. */
  begin(pasted: string): void {
    sessionStorage.setItem(TOKEN_KEY, pasted.trim().replace(/^(["'])(.*)\1$/, '$2'));
    session.isClusterAdmin = true;
    session.serial++;
  },
  end(): void {
    sessionStorage.removeItem(TOKEN_KEY);
  },
};

export function searchOf(query: Query): string {
  const given = Object.entries(query).flatMap(([key, value]) =>
    value === undefined || value === '' ? [] : [[key, String(value)]],
  );
  return given.length > 0 ? `?${new URLSearchParams(given)}` : '';
}

/** The URL is relative, so that a proxy may serve the coordinator under a path. */
export async function get<Body>(path: string, query: Query = {}): Promise<Body> {
  // A header holds bytes, so the token is encoded as UTF-8 with one character for each byte.
  const token = Array.from(new TextEncoder().encode(session.token ?? ''), (byte) => String.fromCharCode(byte)).join('');
  const headers = { authorization: `Bearer ${token}` };
  let response: Response;
  let body: Body & { error?: ApiError['body'] };
  try {
    response = await fetch(`api/v1${path}${searchOf(query)}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw new Error('the coordinator does not answer');
  }
  if (response.ok) return body;
  throw body.error ? new ApiError(body.error) : new Error(`the answer has the status ${response.status}`);
}

/** Returns undefined if the token is not a cluster admin's. */
export async function getCluster(): Promise<ClusterView | undefined> {
  try {
    return session.isClusterAdmin ? await get<ClusterView>('/cluster') : undefined;
  } catch (error) {
    if (!hasCode(error, 'forbidden')) throw error;
    session.isClusterAdmin = false;
    return undefined;
  }
}
