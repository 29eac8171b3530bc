import { Slices } from '../common/slices.js';
import type { NodeLink } from '../coordinator/cluster/node-link.js';
import type { ReadDeps } from '../coordinator/read/routing.js';
import { isHidden } from '../git/ref-name.js';
import { REFS_PER_PAGE, type Read, type RefQuery, type RefSearch, type RefSnapshot } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { openStream } from './content/stream.js';

/** Up to this many refs come as the answer to a call, which costs less than a stream. */
const REFS_PER_CALL = 2 * REFS_PER_PAGE;

/**
 * Yields the refs of one generation, no older than `record`, at the caller's pace. There is always a first page, and any
 * page may be empty. Another replica is tried only until the first page has arrived.
 */
export async function* refPages(
  deps: ReadDeps,
  record: RepositoryRecord,
  query: RefQuery | RefSearch,
  signal?: AbortSignal,
): AsyncGenerator<RefSnapshot> {
  const { header, body, close } = await openStream(deps, record, signal, (node, read, stop) => {
    const others = record.replicas.flatMap((name) => (name === node.name ? [] : deps.cluster.node(name)));
    return pagesFrom(node, others, { ...read, ...query }, stop);
  });
  try {
    const slices = new Slices(signal);
    yield header;
    for await (const page of body as AsyncIterable<unknown>) {
      if (slices.due) await slices.pause();
      yield page as RefSnapshot;
    }
  } finally {
    close();
  }
}

/** Leaves out the refs that `transfer.hideRefs` rules hide. */
export async function* withoutHidden(
  pages: AsyncIterable<RefSnapshot>,
  rules: string[] | undefined,
): AsyncGenerator<RefSnapshot> {
  for await (const page of pages)
    yield rules ? { ...page, refs: page.refs.filter(([ref]) => !isHidden(ref, rules)) } : page;
}

async function* pagesFrom(
  first: NodeLink,
  others: NodeLink[],
  request: Read & (RefQuery | RefSearch),
  signal: AbortSignal,
): AsyncGenerator<RefSnapshot> {
  const bounded = { ...request, atMost: REFS_PER_CALL };
  // Every push begins with a listing, so it must not wait for a frozen node. A search runs Git, and is not repeated.
  const { node, whole } =
    'patterns' in bounded
      ? { node: first, whole: await first.call('searchRefs', bounded, signal) }
      : await first.hedged(others, async (node) => ({ node, whole: await node.call('listRefs', bounded, signal) }));
  if (whole.isTooMany) return yield* node.stream('refPages', request, [], signal);
  // A node of an older release answers with every ref, however many there are.
  for (let start = 0; start === 0 || start < whole.refs.length; start += REFS_PER_PAGE) {
    yield { ...whole, refs: whole.refs.slice(start, start + REFS_PER_PAGE) };
  }
}
