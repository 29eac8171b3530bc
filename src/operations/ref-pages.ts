import { Slices } from '../common/slices.js';
import type { NodeLink } from '../coordinator/cluster/node-link.js';
import { asksForAll, type RefCache, type Refill } from '../coordinator/read/ref-cache.js';
import { RefCopy } from '../coordinator/read/ref-copy.js';
import { type ReadDeps, readFrom } from '../coordinator/read/routing.js';
import { isHidden } from '../git/ref-name.js';
import { REFS_PER_PAGE, type RefQuery, type RefSearch, type RefSnapshot } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { openStream } from './content/stream.js';

/** Up to this many refs come as the answer to a call, which costs less than a stream. */
const REFS_PER_CALL = 2 * REFS_PER_PAGE;
/** A repository with up to this many refs is listed whole for the cache, even if a query wants only some of them. */
const FEW_REFS = REFS_PER_PAGE - 1;

export interface RefPagesDeps extends ReadDeps {
  refCache: RefCache;
}

/**
 * Yields the refs of one generation, no older than `record`, at the caller's pace. There is always a first page, and any
 * page may be empty. Readers share the pages, so the caller must not change them.
 */
export async function* refPages(
  deps: RefPagesDeps,
  record: RepositoryRecord,
  query: RefQuery | RefSearch,
  signal?: AbortSignal,
): AsyncGenerator<RefSnapshot> {
  const { refCache } = deps;
  if ('patterns' in query || !refCache.takes(query)) return yield* fromReplica(deps, record, query, signal);
  const pages = (await refCache.list(record, query)) ?? (await fromAllRefs(deps, record, query, signal));
  if (!pages) {
    const refill = refCache.refill(record, query);
    try {
      return yield* fromReplica(deps, record, query, signal, refill);
    } finally {
      refill.release();
    }
  }
  const slices = new Slices(signal);
  for (const page of pages) {
    if (slices.due) await slices.pause();
    yield page;
  }
}

/** Leaves out the refs that `transfer.hideRefs` rules hide. */
export function withoutHidden(
  pages: AsyncGenerator<RefSnapshot>,
  rules: string[] | undefined,
): AsyncGenerator<RefSnapshot> {
  async function* visible(): AsyncGenerator<RefSnapshot> {
    for await (const page of pages) yield { ...page, refs: page.refs.filter(([ref]) => !isHidden(ref, rules)) };
  }
  return rules ? visible() : pages;
}

/** Answers a query for some refs from a listing of all, which fills the cache. It does so only for a small repository. */
async function fromAllRefs(
  deps: RefPagesDeps,
  record: RepositoryRecord,
  query: RefQuery,
  signal?: AbortSignal,
): Promise<RefSnapshot[] | undefined> {
  if (asksForAll(query) || query.limit !== undefined) return undefined;
  const all = { peel: query.peel };
  const refill = deps.refCache.refill(record, all);
  try {
    if (refill.isLarge) return undefined;
    const { node, whole } = await inOneCall(deps, record, { ...all, atMost: FEW_REFS }, signal);
    if (whole.isTooMany || whole.refs.length > FEW_REFS) {
      refill.markLarge();
      return undefined;
    }
    refill.add(whole);
    refill.end(node);
    return RefCopy.of([whole]).list(query, new Map(whole.refs.map(([, oid, peeled = oid]) => [oid, peeled])));
  } finally {
    refill.release();
  }
}

/** Another replica is tried only until the first page has arrived. */
async function* fromReplica(
  deps: ReadDeps,
  record: RepositoryRecord,
  query: RefQuery | RefSearch,
  signal?: AbortSignal,
  refill?: Refill,
): AsyncGenerator<RefSnapshot> {
  let { node: source, whole } = await inOneCall(deps, record, { ...query, atMost: REFS_PER_CALL }, signal);
  async function* streamed(): AsyncGenerator<RefSnapshot> {
    const { header, body, close } = await openStream(deps, record, signal, (node, read, stop) => {
      source = node;
      return node.stream('refPages', { ...read, ...query }, [], stop);
    });
    try {
      yield header;
      yield* body as AsyncIterable<unknown> as AsyncIterable<RefSnapshot>;
    } finally {
      close();
    }
  }
  const slices = new Slices(signal);
  for await (const page of whole.isTooMany ? streamed() : inPages(whole)) {
    if (slices.due) await slices.pause();
    refill?.add(page);
    yield page;
  }
  refill?.end(source);
}

function inOneCall(
  deps: ReadDeps,
  record: RepositoryRecord,
  query: (RefQuery | RefSearch) & { atMost: number },
  signal?: AbortSignal,
): Promise<{ node: NodeLink; whole: RefSnapshot }> {
  return readFrom(deps, record, signal, async (first, read, stop) => {
    // A push may begin with a listing, so it must not wait for a frozen node. A search runs Git, and is not repeated.
    if ('patterns' in query) return { node: first, whole: await first.call('searchRefs', { ...read, ...query }, stop) };
    const others = record.replicas.flatMap((name) => (name === first.name ? [] : deps.cluster.node(name)));
    const request = { ...read, ...query };
    return first.hedged(others, async (node) => ({ node, whole: await node.call('listRefs', request, stop) }));
  });
}

/** A node of an older release answers a call with every ref, however many there are. */
function* inPages(whole: RefSnapshot): Generator<RefSnapshot> {
  for (let start = 0; start === 0 || start < whole.refs.length; start += REFS_PER_PAGE) {
    yield { ...whole, refs: whole.refs.slice(start, start + REFS_PER_PAGE) };
  }
}
