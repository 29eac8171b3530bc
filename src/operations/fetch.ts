/** Clone and fetch, for any transport. Ref listings come from a node's snapshot, and packs from Git. */

import { createHash } from 'node:crypto';
import { forRequest, type RequestSignal } from '../common/request-id.js';
import { Slices } from '../common/slices.js';
import type { FetchCache } from '../coordinator/read/fetch-cache.js';
import { uploadPackFrom } from '../coordinator/read/routing.js';
import { servicePreamble } from '../git/advertisement.js';
import { asBytes, PacketReader, toBytes } from '../git/pkt-line.js';
import {
  advertiseV0,
  advertiseV2,
  answerLsRefs,
  type FetchOptions,
  parseLsRefs,
  readV2Request,
  type V2Request,
  wantsV2,
} from '../git/upload-pack.js';
import type { RefQuery, RefSnapshot } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository, type Repo } from './names.js';
import { refPages, withoutHidden } from './ref-pages.js';
import type { RefsDeps } from './refs.js';

const CHUNK_BYTES = 256 * 1024;

export interface FetchDeps extends RefsDeps {
  fetches: FetchCache;
}

export interface Fetch {
  repo: Repo;
  options: FetchOptions;
  signal: AbortSignal;
  /** Authorizes each further request of a session again, given the repository's `id:ID`. */
  readmit?(id: string): Promise<Repo>;
  /** Waits while the client does local work between two requests, such as indexing a pack. */
  awaitClient?(arrival: Promise<unknown>): Promise<void>;
}

/** The body of smart HTTP's `info/refs`. In protocol v2 it begins with `v2Preamble`. */
export async function* advertiseFetch(deps: FetchDeps, fetch: Fetch, v2Preamble = ''): AsyncGenerator<Buffer> {
  const { options } = fetch;
  const record = await findRepository(deps, fetch.repo);
  if (wantsV2(options)) return yield toBytes(v2Preamble + advertiseV2(record.objectFormat, options));
  const pages = listing(deps, record, fetch, { peel: true });
  yield* asBytes(advertiseV0(pages, record.objectFormat, options), servicePreamble('git-upload-pack'));
}

/** Answers one request of smart HTTP. */
export async function* serveFetchRequest(deps: FetchDeps, fetch: Fetch, body: Buffer): AsyncGenerator<Buffer> {
  const record = await findRepository(deps, fetch.repo);
  const reader = new PacketReader(body);
  if (wantsV2(fetch.options)) {
    const request = await readV2Request(reader, deps.limits.bodyBytes);
    if (request) yield* serveV2(deps, record, fetch, request);
    return;
  }
  // Broken framing is refused here, so that it is not sent to each replica in turn.
  while ((await reader.next()).kind !== 'end');
  yield* sharedPack(deps, record, { ...fetch.options, protocol: undefined }, chunksOf(body), fetch.signal);
}

/** Serves a whole connection, as over SSH: the advertisement, and whatever the client then asks. */
export async function* serveFetchSession(
  deps: FetchDeps,
  fetch: Fetch,
  input: AsyncIterable<Buffer>,
): AsyncGenerator<Buffer> {
  const { options, signal } = fetch;
  const record = await findRepository(deps, fetch.repo);
  if (!wantsV2(options)) return yield* uploadPackFrom(deps, record, { ...options, protocol: undefined }, input, signal);
  yield toBytes(advertiseV2(record.objectFormat, options));
  const reader = new PacketReader(input);
  for (;;) {
    await fetch.awaitClient?.(reader.hasMore());
    const request = await readV2Request(reader, deps.limits.bodyBytes);
    if (!request) return;
    const id = `id:${record.id}`;
    yield* serveV2(deps, await findRepository(deps, (await fetch.readmit?.(id)) ?? id), fetch, request);
  }
}

async function* serveV2(
  deps: FetchDeps,
  record: RepositoryRecord,
  fetch: Fetch,
  request: V2Request,
): AsyncGenerator<Buffer> {
  if (request.command === 'fetch') {
    yield* sharedPack(deps, record, { ...fetch.options, protocol: 'version=2' }, request.packets, fetch.signal);
  } else {
    const query = parseLsRefs(request.args);
    yield* asBytes(answerLsRefs(listing(deps, record, fetch, { prefixes: query.prefixes, peel: query.peel }), query));
  }
}

/**
 * Serves a pack through the fetch cache. The cache key includes the epoch, which rises when objects are dropped, and
 * the time of the last verification, which may have replaced a damaged copy.
 */
async function* sharedPack(
  deps: FetchDeps,
  record: RepositoryRecord,
  options: FetchOptions,
  request: Buffer[],
  signal: RequestSignal,
): AsyncGenerator<Buffer> {
  const { id, round, epoch, verifiedAt } = record;
  const digest = createHash('sha256');
  await new Slices(signal).forEach(request, (chunk) => digest.update(chunk));
  const key = JSON.stringify([id, round, epoch, verifiedAt, options, digest.digest('hex')]);
  const ask = (stop: AbortSignal): AsyncGenerator<Buffer> =>
    uploadPackFrom(deps, record, options, request, forRequest(stop, signal.requestId));
  yield* deps.fetches.serve(key, ask, signal);
}

function listing(
  deps: FetchDeps,
  record: RepositoryRecord,
  { options, signal }: Fetch,
  query: RefQuery,
): AsyncGenerator<RefSnapshot> {
  return withoutHidden(refPages(deps, record, { ...query, withHead: true }, signal), options.hideRefs);
}

function chunksOf(body: Buffer): Buffer[] {
  const count = Math.ceil(body.length / CHUNK_BYTES);
  return Array.from({ length: count }, (_, index) => body.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES));
}
