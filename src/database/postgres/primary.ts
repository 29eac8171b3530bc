import { setMaxListeners } from 'node:events';
import { abortable, atMost, ignore } from '../../common/async.js';
import { messageOf } from '../../common/errors.js';
import { FreshReads } from '../../common/fresh-reads.js';
import { Connections } from './connections.js';
import type { Statement } from './pipeline.js';
import type { Host, PostgresUrl } from './url.js';

const PROBE_MS = 2000;
/** How often the hosts are probed while a statement has been waiting for this long, or writes are refused. */
const URGENT_PROBE_MS = 250;
/** After a silence this long, another server may have been promoted. A failover never takes less. */
const SILENCE_MS = 3000;
/** How long the other hosts then have to say so. */
const CONFIRM_MS = 1000;
/** A commit that has waited this long for a synchronous standby shows that there is none. */
const STANDBY_WAIT_S = 3;

const STANDBY = 'it is a standby, which may be behind';

/** The start time tells one run of one server from every other. */
export const STARTED = 'extract(epoch from pg_postmaster_start_time())::text';

/** A query that has a row only in the right database, and the error message for any other database. */
export interface Guard extends Statement {
  refusal: string;
}

/** What a probe has found on a primary. */
interface HostState {
  started: string;
  /** It rises with each promotion. It is 0 if the URL has only one host, since some services do not reveal it. */
  timeline: number;
  writeProblem?: string;
}

/** One run of a primary, at one host. */
export interface Server {
  host: Host;
  started: string;
  timeline: number;
  era: number;
  /** Their signal aborts when another server takes this one's place. */
  connections: Connections;
}

/** Finds the primary among the URL's hosts, and follows it through restarts and failovers. */
export class Primary {
  guard?: Guard;
  #server?: Server;
  #replaced = new AbortController();
  #heardAt = Number.NEGATIVE_INFINITY;
  #probedAt = performance.now();
  /** The statements that await an answer, oldest first. */
  readonly #waiting = new Set<{ since: number }>();
  readonly #closed = new AbortController();
  readonly #states = new Map<Host, HostState | Error>();
  readonly #probes = new Map<Host, () => Promise<void>>();
  readonly #timer = setInterval(() => this.#probeIfDue(), URGENT_PROBE_MS).unref();

  constructor(readonly url: PostgresUrl) {
    setMaxListeners(0, this.#closed.signal, this.#replaced.signal);
    for (const host of url.hosts) {
      const connections = new Connections(host, url.connectMs, this.#closed.signal);
      const probes = new FreshReads(() => this.#probe(connections));
      this.#probes.set(host, () => probes.get(''));
    }
  }

  /** The server that was the primary last. Every transaction checks that it still is. */
  get server(): Server | undefined {
    return this.#server;
  }

  get writeProblem(): string | undefined {
    const state = this.#server && this.#states.get(this.#server.host);
    return state instanceof Error ? undefined : state?.writeProblem;
  }

  /** Asks every host, and returns as soon as one has shown that it is the primary. */
  async find(): Promise<Server> {
    const answers = [...this.#probes].map(async ([host, probe]) => {
      await probe();
      if (host !== this.#server?.host || this.#states.get(host) instanceof Error) throw this.#states.get(host);
    });
    const before = this.#server;
    const isConfirmed = await abortable(Promise.any(answers), this.#replaced.signal).then(
      () => true,
      () => false,
    );
    this.#closed.signal.throwIfAborted();
    if (this.#server && (isConfirmed || this.#server !== before)) return this.#server;
    throw this.#describeFailure();
  }

  /** Waits for `work`, and looks for a new primary meanwhile if it takes long. */
  async watch<T>(work: Promise<T>): Promise<T> {
    const entry = { since: performance.now() };
    this.#waiting.add(entry);
    return work.finally(() => this.#waiting.delete(entry));
  }

  /**
   * Whether an answer that `server` has just given can be believed. A primary that wakes from a freeze answers as if
   * nothing had happened, so after a long silence the other hosts are asked first.
   */
  async confirm(server: Server): Promise<boolean> {
    const others = [...this.#probes].filter(([host]) => host !== server.host);
    if (others.length > 0 && performance.now() - this.#heardAt > SILENCE_MS) {
      await atMost(CONFIRM_MS, Promise.all(others.map(([, probe]) => probe())));
    }
    if (server !== this.#server) return false;
    this.#heardAt = performance.now();
    return true;
  }

  close(): void {
    const why = new Error('the database is closed');
    clearInterval(this.#timer);
    this.#closed.abort(why);
    this.#replaced.abort(why);
  }

  #probeIfDue(): void {
    const now = performance.now();
    const [oldest] = this.#waiting;
    const isUrgent = this.writeProblem !== undefined || now - (oldest?.since ?? now) >= URGENT_PROBE_MS;
    if (!isUrgent && now - this.#probedAt < PROBE_MS) return;
    this.#probedAt = now;
    for (const probe of this.#probes.values()) probe().catch(ignore);
  }

  async #probe(connections: Connections): Promise<void> {
    const state = await this.#ask(connections).catch((error: unknown) => new Error(messageOf(error)));
    this.#states.set(connections.host, state);
    if (!this.#closed.signal.aborted) this.#choose();
  }

  async #ask(connections: Connections): Promise<HostState> {
    const { guard, url } = this;
    const timeline = url.hosts.length > 1 ? 'left(pg_walfile_name(pg_current_wal_lsn()), 8)' : `'0'`;
    const sql = `select ${STARTED} as started, case when not pg_is_in_recovery() then ${timeline} end as timeline,
      current_setting('default_transaction_read_only')::boolean as read_only,
      exists (${guard?.sql ?? 'select'}) as guarded,
      exists (select from pg_stat_activity where wait_event = 'SyncRep'
        and query_start < now() - interval '${STANDBY_WAIT_S} s') as stalled`;
    const connection = await connections.take();
    const { results, error } = await connection.run([{ sql, parameters: guard?.parameters }], url.connectMs);
    connections.release(connection);
    const row = results[0]?.rows[0];
    if (!row) throw error;
    if (row.timeline === null) throw new Error(STANDBY);
    if (!row.guarded) throw new Error(guard?.refusal);
    const state = { started: String(row.started), timeline: Number.parseInt(String(row.timeline), 16) };
    if (row.read_only && url.needsWritable) throw new Error('it is read-only');
    if (row.read_only) return { ...state, writeProblem: 'it is read-only' };
    return row.stalled ? { ...state, writeProblem: 'it is waiting for a synchronous standby' } : state;
  }

  /**
   * Chooses the primary on the highest timeline, and stays with the same host if there are several. A lower timeline
   * than before means a former primary, unless it is on the same host or all other hosts are standbys: that is a restore.
   */
  #choose(): void {
    const before = this.#server;
    const rank = ({ host, timeline }: HostState & { host: Host }): number => 2 * timeline + +(host === before?.host);
    const standbys = [...this.#states.values()].filter((state) => state instanceof Error && state.message === STANDBY);
    const lowest = before && standbys.length < this.url.hosts.length - 1 ? before.timeline : 0;
    const [best] = [...this.#states]
      .flatMap(([host, state]) => (state instanceof Error ? [] : { ...state, host }))
      .filter(({ host, timeline }) => host === before?.host || timeline >= lowest)
      .sort((a, b) => rank(b) - rank(a));
    if (!best || (best.host === before?.host && best.started === before.started)) return;
    const { host, started, timeline } = best;
    const replaced = this.#replaced;
    this.#replaced = new AbortController();
    setMaxListeners(0, this.#replaced.signal);
    const connections = new Connections(host, this.url.connectMs, this.#replaced.signal);
    const era = before ? before.era + Number(started !== before.started) : 0;
    this.#server = { host, started, timeline, era, connections };
    // A promotion explains the silence, so `confirm` need not wait for the host that has failed.
    if (before && timeline > before.timeline) this.#heardAt = performance.now();
    replaced.abort(new Error(host === before?.host ? 'it has restarted' : `${host.name} has become the primary`));
  }

  #describeFailure(): Error {
    const { hosts } = this.url;
    const problems = hosts.map((host) => {
      const state = this.#states.get(host);
      const why = state instanceof Error ? state.message : 'it is a former primary, on an older timeline';
      return hosts.length > 1 ? `${host.name}: ${why}` : why;
    });
    return new Error(`${hosts.length > 1 ? 'no host is the primary. ' : ''}${problems.join('; ')}`);
  }
}
