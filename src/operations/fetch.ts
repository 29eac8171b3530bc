/** Clone and fetch, for any transport. Ref listings come from a node's snapshot, and packs from Git. */

import { createHash } from 'node:crypto';
import { forRequest, type RequestSignal } from '../common/request-id.js';
import { Slices } from '../common/slices.js';
import type { RequestBodies } from '../coordinator/objects/request-bodies.js';
import type { FetchCache } from '../coordinator/read/fetch-cache.js';
import { uploadPackFrom } from '../coordinator/read/routing.js';
import { servicePreamble } from '../git/advertisement.js';
import { asBytes, PacketReader, toBytes } from '../git/pkt-line.js';
import {
  advertiseV0,
  advertiseV2,
  answerLsRefs,
  type FetchOptions,
  nextV2Request,
  parseLsRefs,
  readV0Request,
  readV2Request,
  type V2Request,
  wantsV2,
} from '../git/upload-pack.js';
import type { RefQuery, RefSnapshot } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository, type Repo } from './names.js';
import { refPages, withoutHidden } from './ref-pages.js';
import type { RefsDeps } from './refs.js';

export interface FetchDeps extends RefsDeps {
  fetches: FetchCache;
  bodies: RequestBodies;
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
export async function* serveFetchRequest(
  deps: FetchDeps,
  fetch: Fetch,
  input: AsyncIterable<Buffer>,
): AsyncGenerator<Buffer> {
  yield* serveOne(deps, fetch, input, () => findRepository(deps, fetch.repo));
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
  const id = `id:${record.id}`;
  const current = async (): Promise<RepositoryRecord> => findRepository(deps, (await fetch.readmit?.(id)) ?? id);
  do await fetch.awaitClient?.(reader.hasMore());
  while (yield* serveOne(deps, fetch, nextV2Request(reader), current));
}

/**
 * Answers the request in `input`, and returns false if there is none. The request counts against the budget for bodies
 * until its answer begins, and is then dropped, so a client that downloads slowly holds neither budget nor memory.
 */
async function* serveOne(
  deps: FetchDeps,
  fetch: Fetch,
  input: AsyncIterable<Buffer>,
  find: () => Promise<RepositoryRecord>,
): AsyncGenerator<Buffer, boolean> {
  const { options, signal } = fetch;
  // A repository's fetches have a share of their own, so that they go on while its writes are stuck.
  const ownerOf = async (): Promise<string> => `fetch ${(await find()).id}`;
  const body = await deps.bodies.receive(input, ownerOf, () => signal);
  try {
    const request = wantsV2(options)
      ? await readV2Request(new PacketReader(body.chunks), deps.limits.bodyBytes)
      : await readV0Request(body.chunks);
    if (!request) return false;
    const record = await find();
    const answer =
      request.command !== undefined
        ? serveV2(deps, record, fetch, request)
        : sharedPack(deps, record, { ...options, protocol: undefined }, request.packets, signal);
    for await (const chunk of answer) {
      request.packets.length = 0;
      body.release();
      yield chunk;
    }
    return true;
  } finally {
    body.release();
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
