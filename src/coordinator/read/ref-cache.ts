/**
 * Answers ref listings from memory. A copy of the refs serves a reader only if it has exactly the state that the reader
 * has just found in the store, so nothing ever has to be invalidated.
 */

import type { Logger } from 'pino';
import { atMost, type Deferred, deferred } from '../../common/async.js';
import type { Limits } from '../../common/limits.js';
import { isZeroOid } from '../../git/object-id.js';
import type { RefName } from '../../git/ref-name.js';
import type { RefChange } from '../../protocol/ref-map.js';
import type { RefQuery, RefSnapshot } from '../../rpc/contract.js';
import { isSameState, type State, stateOf } from '../../rpc/state.js';
import type { LogEntry, RepositoryRecord } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import { bytesOf, mayBeTag, RefCopy } from './ref-copy.js';

/** One repository may take this share of the cache. */
const LARGEST_SHARE = 1 / 4;
const ENTRY_BYTES = 1500;
const STEP_BYTES = 1000;
const PEELED_BYTES = 220;
/** A copy that has fallen this far behind is given up, so that catching up never holds the event loop for long. */
const MAX_BACKLOG_BYTES = 256 * 1024;
/** How long a reader waits for a decided round to be committed, before it asks a replica. */
const COMMIT_WAIT_MS = 100;
/** Each page is compared with each prefix, so a query with more prefixes than this is left to the nodes. */
const MAX_PREFIXES = 32;

export interface RefCacheDeps {
  cluster: Pick<Cluster, 'node'>;
  limits: Pick<Limits, 'refCacheBytes'>;
  logger: Logger;
}

/** A node's process that is known to have committed a state. */
interface Holder {
  node: NodeLink;
  incarnation: string | undefined;
}

/**
 * A round that this coordinator has sent to the store. It has no holders until it has ended. No reader sees it before
 * then, because a store that goes back in time recovers only what a replica has committed.
 */
interface Step {
  from: State;
  to: State;
  head: RefName;
  changes: RefChange[];
  bytes: number;
  holders: Holder[];
  ended: Deferred<void>;
}

interface Version {
  copy: RefCopy;
  state: State;
  holders: Holder[];
  /** Whether the copy has the state's checksum. It is computed when the copy is first needed. */
  isSound?: boolean | Promise<boolean>;
}

/** What is known about one repository. */
class Entry {
  version?: Version;
  /** The rounds that have not been applied to the copy. Readers apply them, so a write pays next to nothing. */
  backlog: Step[] = [];
  readonly peeled = new Map<string, string>();
  /** Set once a node has said that the repository has too many refs to send them for a query that wants only some. */
  isLarge = false;
  isRefilling = false;
  /** What the entry counts for in the cache's total. */
  bytes = 0;

  get backlogBytes(): number {
    return this.backlog.reduce((sum, { bytes }) => sum + bytes, 0);
  }
}

/** Takes in a node's answer to a query that the cache could not answer. */
export interface Refill {
  isLarge: boolean;
  markLarge(): void;
  add(page: RefSnapshot): void;
  /** Call it after the last page, with the node that sent the pages. */
  end(node: NodeLink): void;
  /** Call it last, however the listing has ended. */
  release(): void;
}

export class RefCache {
  /** How many listings it has been asked for, and how many of those it has answered. */
  readonly listings = { asked: 0, answered: 0 };
  /** By repository ID, the least recently read first. */
  readonly #entries = new Map<string, Entry>();
  #bytes = 0;
  /** What the refills under way have collected. They last as long as their clients take to read. */
  #collectedBytes = 0;

  constructor(readonly deps: RefCacheDeps) {}

  get bytes(): number {
    return this.#bytes;
  }

  /** Whether the cache deals with such a query at all. */
  takes({ prefixes = [] }: RefQuery): boolean {
    return prefixes.length <= MAX_PREFIXES && this.#largest > ENTRY_BYTES;
  }

  /** Returns the pages of the answer, if memory has them. `record` must have been read after the request arrived. */
  async list(record: RepositoryRecord, query: RefQuery): Promise<RefSnapshot[] | undefined> {
    const entry = this.#entries.get(record.id);
    this.listings.asked++;
    if (!entry?.version || !this.takes(query)) return undefined;
    const last = entry.backlog.find(({ to }) => isSameState(to, record));
    if (!last && !isSameState(entry.version.state, record)) return undefined;
    if (last?.holders.length === 0) await atMost(COMMIT_WAIT_MS, last.ended.promise);
    if (entry.version && entry.version.isSound !== true) await this.#verify(record.id, entry, entry.version);
    if (last) this.#catchUp(record.id, entry, last);
    const { version } = entry;
    if (version?.isSound !== true || !isSameState(version.state, record)) return undefined;
    // Whether a repository can be read should not depend on what happens to be in memory.
    if (!version.holders.some(isUp)) return undefined;
    if (this.#entries.get(record.id) === entry) this.#touch(record.id, entry);
    const pages = version.copy.list(query, entry.peeled);
    if (pages) this.listings.answered++;
    return pages;
  }

  /** Call it before the query is sent, so that the rounds that are decided meanwhile are noted. */
  refill(record: RepositoryRecord, query: RefQuery): Refill {
    const { id } = record;
    const entry = this.#entries.get(id) ?? new Entry();
    const replaced = entry.version;
    let pages: RefSnapshot[] | undefined = asksForAll(query) && !entry.isRefilling ? [] : undefined;
    let collected = 0;
    const release = (): void => {
      if (!pages) return;
      pages = undefined;
      entry.isRefilling = false;
      this.#collectedBytes -= collected;
    };
    entry.isRefilling ||= pages !== undefined;
    this.#touch(id, entry);
    this.#account(id, entry);
    return {
      isLarge: entry.isLarge,
      markLarge: () => {
        entry.isLarge = true;
      },
      add: (page) => {
        const bytes = pages ? page.refs.reduce((sum, listed) => sum + bytesOf(listed), 0) : 0;
        collected += bytes;
        this.#collectedBytes += bytes;
        if (this.#collectedBytes > this.#largest) release();
        pages?.push(page);
        if (query.peel && (pages || entry.version)) this.#notePeeled(id, entry, page);
      },
      end: (node) => {
        // A copy that has moved on meanwhile is at least as good.
        if (!pages || (entry.version && entry.version !== replaced)) return;
        const copy = RefCopy.of(pages);
        // The node may have been ahead of the record.
        const states = [record, ...entry.backlog.map(({ to }) => to)];
        const state = states.find(({ generation }) => generation === copy.generation);
        if (!state) return;
        entry.version = { copy, state: stateOf(state), holders: [holderOf(node)] };
        this.#account(id, entry);
      },
      release,
    };
  }

  /** Notes a round before its decision, which a reader may find in the store sooner than the writer hears of it. */
  expect(from: RepositoryRecord, to: RepositoryRecord, written: LogEntry[]): void {
    const entry = this.#entries.get(from.id);
    if (!entry) return;
    const changes: RefChange[] = [];
    let bytes = STEP_BYTES;
    const room = MAX_BACKLOG_BYTES - entry.backlogBytes;
    for (const { updates } of written) {
      for (const { ref, new: oid } of updates) {
        if (bytes > room) break;
        const change: RefChange = [detached(ref), isZeroOid(oid) ? null : detached(oid)];
        changes.push(change);
        bytes += bytesOf(change);
      }
    }
    if (bytes > room) {
      this.#evict(from.id);
      return;
    }
    const { head } = to;
    entry.backlog.push({ from: stateOf(from), to: stateOf(to), head, changes, bytes, holders: [], ended: deferred() });
    this.#account(from.id, entry);
  }

  /** Notes how a round has ended. A round that no node has committed is forgotten. */
  conclude(id: string, round: string, committedOn: string[]): void {
    const entry = this.#entries.get(id);
    const step = entry?.backlog.findLast(({ to }) => to.round === round);
    if (!entry || !step) return;
    step.holders = committedOn.map((name) => holderOf(this.deps.cluster.node(name)));
    step.ended.resolve();
    if (committedOn.length > 0) return;
    entry.backlog = entry.backlog.filter((other) => other !== step);
    this.#account(id, entry);
  }

  get #largest(): number {
    return this.deps.limits.refCacheBytes * LARGEST_SHARE;
  }

  async #verify(id: string, entry: Entry, version: Version): Promise<void> {
    version.isSound ??= version.copy.checksum().then((checksum) => checksum === version.state.checksum);
    version.isSound = await version.isSound;
    if (!version.isSound && entry.version === version) this.#discard(id, entry);
  }

  /** Applies the rounds up to `last`, as far as they follow on from the copy. */
  #catchUp(id: string, entry: Entry, last: Step): void {
    if (entry.version?.isSound !== true || last.holders.length === 0) return;
    for (const step of entry.backlog.splice(0, entry.backlog.indexOf(last) + 1)) {
      const before: Version = entry.version;
      if (!isSameState(step.from, before.state)) continue;
      const { copy, checksum } = before.copy.next(step.changes, step.head, before.state.checksum);
      if (checksum !== step.to.checksum) {
        this.#discard(id, entry);
        return;
      }
      entry.version = { copy, state: step.to, holders: step.holders, isSound: true };
    }
    this.#account(id, entry);
  }

  #discard(id: string, entry: Entry): void {
    this.deps.logger.error({ repo: id }, "the refs in memory do not have the repository's checksum, and are dropped");
    entry.version = undefined;
    this.#account(id, entry);
  }

  #notePeeled(id: string, entry: Entry, { refs }: RefSnapshot): void {
    for (const [ref, oid, peeled = oid] of refs) if (mayBeTag(ref)) entry.peeled.set(oid, peeled);
    if (entry.peeled.size * PEELED_BYTES > this.#largest) entry.peeled.clear();
    this.#account(id, entry);
  }

  #touch(id: string, entry: Entry): void {
    this.#entries.delete(id);
    this.#entries.set(id, entry);
  }

  /** Counts an entry's memory again, and makes room. */
  #account(id: string, entry: Entry): void {
    if (this.#entries.get(id) !== entry) return;
    if ((entry.version?.copy.bytes ?? 0) > this.#largest) entry.version = undefined;
    const bytes =
      ENTRY_BYTES + (entry.version?.copy.bytes ?? 0) + entry.backlogBytes + entry.peeled.size * PEELED_BYTES;
    this.#bytes += bytes - entry.bytes;
    entry.bytes = bytes;
    if (this.#bytes <= this.deps.limits.refCacheBytes) return;
    for (const oldest of this.#entries.keys()) {
      this.#evict(oldest);
      if (this.#bytes <= this.deps.limits.refCacheBytes) break;
    }
  }

  #evict(id: string): void {
    this.#bytes -= this.#entries.get(id)?.bytes ?? 0;
    this.#entries.delete(id);
  }
}

/** Every ref's name begins with `refs/`. */
export function asksForAll({ prefixes = [''], after, limit }: RefQuery): boolean {
  return after === undefined && limit === undefined && prefixes.some((prefix) => 'refs/'.startsWith(prefix));
}

function holderOf(node: NodeLink): Holder {
  return { node, incarnation: node.status?.incarnation };
}

function isUp({ node, incarnation }: Holder): boolean {
  return node.healthy && node.status?.incarnation === incarnation;
}

/** A string that was cut from a request's body would keep the whole body in memory. */
function detached(text: string): string {
  return Buffer.from(text, 'latin1').toString('latin1');
}
