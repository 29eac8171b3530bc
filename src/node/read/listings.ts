/** Lists the refs of one generation: a few as the answer to a call, and many as a stream of pages. */

import { Slices } from '../../common/slices.js';
import type { ListedRef } from '../../git/advertisement.js';
import { readRefLines } from '../../git/ref-formats.js';
import { type RefName, refFromText, refToText } from '../../git/ref-name.js';
import { streamGit } from '../../git/run.js';
import {
  type Calls,
  type Exchange,
  REFS_PER_PAGE,
  type RefQuery,
  type RefSearch,
  type RefSnapshot,
  type Streams,
} from '../../rpc/contract.js';
import type { Committed, Replica } from '../transaction/replica.js';
import { snapshotOf } from '../transaction/snapshot.js';
import { asInvalidRequest, type ReadDeps } from './reads.js';

type Ref = [RefName, string];
type Send = (page: RefSnapshot) => Promise<void>;

export function listRefs(
  deps: Pick<ReadDeps, 'transactions'>,
  query: Calls['listRefs']['request'],
  signal: AbortSignal,
): Promise<RefSnapshot> {
  return deps.transactions.readRefs(query, signal, (replica) =>
    gathered(replica, query.atMost, (send) => sendListing(replica, query, send, signal)),
  );
}

export function searchRefs(
  deps: ReadDeps,
  search: Calls['searchRefs']['request'],
  signal: AbortSignal,
): Promise<RefSnapshot> {
  return deps.transactions.read(search, signal, async (replica) => {
    // Only Git can tell how many refs match, and it should not have to search twice.
    if (replica.refs.values.size > (search.atMost ?? Number.POSITIVE_INFINITY)) return tooMany(replica);
    return gathered(replica, undefined, (send) => sendMatches(deps, replica, search, send, signal));
  });
}

export function refPages(
  deps: ReadDeps,
  request: Streams['refPages']['request'],
  { send, signal }: Exchange<'refPages'>,
): Promise<void> {
  return 'patterns' in request
    ? deps.transactions.read(request, signal, (replica) => sendMatches(deps, replica, request, send, signal))
    : deps.transactions.readRefs(request, signal, (replica) => sendListing(replica, request, send, signal));
}

async function sendListing(replica: Replica, query: RefQuery, send: Send, signal: AbortSignal): Promise<void> {
  const { prefixes = [''], after, limit } = query;
  const { refs } = replica;
  const slices = new Slices(signal);
  const withHead = query.withHead && prefixes.some((prefix) => 'HEAD'.startsWith(prefix));
  const pages = new Pages(replica, { metadata: replica.intactMetadata(), refs }, withHead, query.peel);
  const sorted = await slices.sorted(prefixes, (a, b) => (a < b ? -1 : 1));
  for (const ref of refs.under(sorted, after, limit)) {
    if (ref && pages.add(ref)) await send(await pages.take());
    if (slices.due) await slices.pause();
  }
  await send(await pages.take());
}

function sendMatches(
  { scratch }: ReadDeps,
  replica: Replica,
  search: RefSearch,
  send: Send,
  signal: AbortSignal,
): Promise<void> {
  const { head, refs, ...snapshot } = snapshotOf(replica);
  const pages = new Pages(replica, replica.written, search.withHead, search.peel);
  // Node.js encodes arguments as UTF-8, so a pattern cannot be passed as raw bytes. The ref names are encoded in the
  // same way, so that the patterns still match them.
  function* encoded(): Generator<Ref> {
    for (const [ref, oid] of refs) yield [refFromText(ref), oid];
  }
  const args = [
    'for-each-ref',
    '--format=%(objectname) %(refname)',
    `--sort=${search.descending ? '-' : ''}${search.sort ?? 'refname'}`,
    ...(search.pointsAt ?? []).map((oid) => `--points-at=${oid}`),
    '--',
    ...search.patterns,
  ];
  const find = async (gitDir: string, sendPage: Send): Promise<void> => {
    for await (const found of readRefLines(streamGit({ args, gitDir, signal }))) {
      for (const [ref, oid] of found) if (pages.add([refToText(ref), oid])) await sendPage(await pages.take());
    }
    await sendPage(await pages.take());
  };
  return scratch
    .withRepository({ ...snapshot, refs: encoded() }, (gitDir) =>
      scratch.jobs.run('read', replica.id, (slot) => find(gitDir, slot.sending(send)), signal),
    )
    .catch(asInvalidRequest);
}

/** Collects the refs of one state into pages. */
class Pages {
  readonly #state: Omit<RefSnapshot, 'refs'>;
  readonly #refs: Ref[] = [];

  constructor(
    readonly replica: Replica,
    { metadata, refs }: Committed,
    withHead: boolean | undefined,
    readonly peels: boolean | undefined,
  ) {
    const { generation, head } = metadata;
    this.#state = { generation, head };
    const oid = withHead && refs.values.get(head);
    if (oid) this.add(['HEAD', oid]);
  }

  /** Returns whether the page is full. */
  add(ref: Ref): boolean {
    return this.#refs.push(ref) >= REFS_PER_PAGE;
  }

  async take(): Promise<RefSnapshot> {
    const { objects, refs: all } = this.replica;
    const refs = this.#refs.splice(0);
    return { ...this.#state, refs: this.peels ? await objects.peel(refs, all.values.size) : refs };
  }
}

class TooMany extends Error {}

/** Joins the pages that `list` sends, unless they have more than `atMost` refs. */
async function gathered(
  replica: Replica,
  atMost: number | undefined,
  list: (send: Send) => Promise<void>,
): Promise<RefSnapshot> {
  let { generation, head } = replica.intactMetadata();
  const refs: ListedRef[] = [];
  try {
    await list(async (page) => {
      ({ generation, head } = page);
      if (refs.push(...page.refs) > (atMost ?? Number.POSITIVE_INFINITY)) throw new TooMany();
    });
  } catch (error) {
    if (error instanceof TooMany) return tooMany(replica);
    throw error;
  }
  return { generation, head, refs };
}

function tooMany(replica: Replica): RefSnapshot {
  const { generation, head } = replica.intactMetadata();
  return { generation, head, refs: [], isTooMany: true };
}
