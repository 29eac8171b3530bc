import type { Logger } from 'pino';
import { atMost, Condition, ignore, Semaphore } from '../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { formatAddress, type Tls } from '../common/network.js';
import { Routines } from '../common/routines.js';
import type { Connection } from '../rpc/client.js';
import type { Peer } from '../rpc/contract.js';
import type { Wire } from '../rpc/tunnel.js';
import type { RepositoryRecord, Store } from '../store/store.js';
import { Cluster, type Quorum } from './cluster/cluster.js';
import { Peers } from './cluster/peers.js';
import { Events } from './events/events.js';
import { Housekeeping } from './housekeeping/housekeeping.js';
import { Mover } from './placement/mover.js';
import { FetchCache } from './read/fetch-cache.js';
import { StoreRollbackGuard } from './recovery/rollback-guard.js';
import { HealthSummaries } from './repair/health-summary.js';
import { Reconciler } from './repair/reconciler.js';
import { Activity } from './telemetry/activity.js';
import { FAILURES, type Observer, type WriteOutcome } from './telemetry/observer.js';
import { Traces } from './telemetry/trace.js';
import { confirmDecided } from './write/decision.js';
import { Idempotency } from './write/idempotency.js';
import { contested, Redirect } from './write/leadership.js';
import type { Write, WriteResult } from './write/write.js';
import { Writer } from './write/writer.js';

/** All that a coordinator sees of the outside, beside the clock. */
export interface World {
  store: Store;
  connect(node: Peer): Connection;
  dial(coordinator: string, signal: AbortSignal): Promise<Wire>;
}

export interface CoordinatorOptions {
  /** The path of an SQLite file, or a PostgreSQL URL. */
  store: string;
  /** Registered in the store. For this coordinator, these addresses win over the store's. */
  nodes: Peer[];
  /** The first is sent to the nodes. */
  secrets: string[];
  tls: Tls;
  /** Three by default, or as many as there are nodes. */
  replicationFactor: number | undefined;
  quorum: Quorum;
  retentionMs: number;
  verifyMs: number;
  nodeTimeoutMs: number;
  /** Git's fsck message IDs to allow, beside those that real old histories need. */
  fsckIgnore: string[];
  limits: Limits;
  logger: Logger;
}

const OLD_HISTORY_FAULTS = ['badTimezone', 'missingSpaceBeforeDate', 'zeroPaddedFilemode'];
const COPIES_AT_ONCE = 4;
const WRITER_IDLE_MS = 60_000;
const MAX_HOPS = 16;
const TRAILING_GRACE_MS = 5000;

/** The parts of a running coordinator. It holds nothing that a crash could lose. */
export class Coordinator {
  readonly logger: Logger;
  readonly routines: Routines;
  readonly store: Store;
  readonly cluster: Cluster;
  readonly peers: Peers;
  readonly idempotency: Idempotency;
  readonly fetches: FetchCache;
  readonly fsckIgnore: string[];
  readonly rollbackGuard = new StoreRollbackGuard(this);
  readonly reconciler = new Reconciler(this);
  readonly mover = new Mover(this);
  readonly healthSummaries = new HealthSummaries(this);
  readonly housekeeping = new Housekeeping(this);
  readonly events = new Events(this);
  readonly traces = new Traces();
  readonly activity = new Activity();
  readonly writers = new Map<string, Writer>();
  readonly repairs = { running: 0, completed: 0, failed: 0, slots: new Semaphore(COPIES_AT_ONCE) };
  /** Notified when any repository's log may have grown. */
  readonly decisions = new Condition();
  observer?: Observer;
  draining = false;
  #storeIsAway = false;
  readonly #memberReads = { begun: 0, taken: 0 };

  constructor(
    readonly options: CoordinatorOptions,
    { store, connect, dial }: World,
  ) {
    const { logger, quorum, nodeTimeoutMs: timeoutMs, replicationFactor } = options;
    this.logger = logger;
    this.store = store;
    this.routines = new Routines(logger);
    this.cluster = new Cluster({ connect, timeoutMs, events: this.reconciler, logger }, quorum, replicationFactor);
    this.peers = new Peers(this, dial);
    this.idempotency = new Idempotency(store, (outcome) => confirmDecided(this, outcome));
    this.fetches = new FetchCache(options.limits.fetchCacheBytes);
    this.fsckIgnore = [...OLD_HISTORY_FAULTS, ...options.fsckIgnore];
  }

  /** Meets the nodes, and starts the background work. */
  async begin(): Promise<void> {
    const { cluster, store, options } = this;
    for (const node of options.nodes) await store.members.register(node);
    await this.readMembers();
    if (cluster.nodes.length === 0) throw new Error('there are no nodes: name them with --node');
    await Promise.all(cluster.nodes.map((node) => node.probe()));
    for (const { name, peer, problem } of cluster.nodes) {
      if (!problem) continue;
      const message = `the node ${name} at ${formatAddress(peer.address)} cannot be used: ${problem.message}`;
      if (hasReason(problem, 'foreign')) throw new Error(message);
      this.logger.warn(message);
    }
    this.reconciler.start();
    this.mover.start();
  }

  /** From now on, other coordinators forward writes to this one. */
  async advertise(address: string): Promise<void> {
    if (!this.store.isShared) return;
    this.peers.address = address;
    await this.peers.heartbeat().catch(ignore);
  }

  async readMembers(): Promise<void> {
    const read = ++this.#memberReads.begun;
    const records = await this.store.members.nodes().catch((error: unknown) => {
      if (!this.#storeIsAway) this.logger.error(messageOf(error));
      this.#storeIsAway = true;
      throw error;
    });
    if (this.#storeIsAway) this.logger.info('the store answers again');
    this.#storeIsAway = false;
    // A store that has gone back in time may have forgotten some.
    const forgotten = this.cluster.nodes.filter((node) => !records.some(({ name }) => name === node.name));
    for (const { peer } of forgotten) await this.store.members.register(peer);
    // Two reads of the store may be answered out of order.
    if (read < this.#memberReads.taken) return;
    this.#memberReads.taken = read;
    const given = new Map(this.options.nodes.map((node) => [node.name, node]));
    this.cluster.update(records.map((record) => ({ ...record, ...given.get(record.name) })));
  }

  /** Has a write carried by the repository's writer: this coordinator, or another that is alive. */
  submit(found: RepositoryRecord, write: Write): Promise<WriteResult> {
    return this.track(write, () => this.#deliver(found, write));
  }

  /** Notes how a write ends, for the metrics and for its idempotency key. */
  async track(write: Write, deliver: () => Promise<WriteResult>): Promise<WriteResult> {
    const began = performance.now();
    const note = (outcome: WriteOutcome): void => {
      const ms = performance.now() - began;
      this.activity.note(ms, FAILURES.includes(outcome));
      this.observer?.writeEnded(write.type, outcome, ms);
    };
    try {
      const result = await deliver();
      if (result.committedOn.length === 0 && write.claim) this.idempotency.noteUndecided(write.claim);
      if (result.committedOn.length > 0) note('committed');
      else note(result.verdicts.some(({ refusal }) => refusal) ? 'refused' : 'unchanged');
      return result;
    } catch (error) {
      note(ComitiaError.from(error).code);
      throw error;
    }
  }

  async #deliver(found: RepositoryRecord, write: Write): Promise<WriteResult> {
    for (let hops = 0, record = found; hops < MAX_HOPS; hops++) {
      if (await this.writerOf(record).leadership.defersTo(record)) {
        const result = await this.peers.forwarding.send(record, write);
        if (result) return result;
        this.writerOf(record).leadership.overrule(record.epoch);
      }
      try {
        return await this.writerOf(record).submit(write);
      } catch (error) {
        if (!(error instanceof Redirect)) throw error;
        record = error.record;
      }
    }
    throw contested();
  }

  /** Do not keep the result across a wait: an idle writer is dropped. */
  writerOf(record: RepositoryRecord): Writer {
    const writer = this.writers.get(record.id) ?? new Writer(this, record);
    this.writers.set(record.id, writer);
    writer.leadership.observe(record.epoch);
    writer.lastUsed = performance.now();
    return writer;
  }

  dropIdleWriters(): void {
    for (const [id, writer] of this.writers) {
      if (writer.isIdle && performance.now() - writer.lastUsed > WRITER_IDLE_MS) this.writers.delete(id);
    }
  }

  /** Throws unless the coordinator should be sent new work. */
  async checkReady(): Promise<void> {
    if (this.draining) throw new ComitiaError('unavailable', 'the coordinator is stopping');
    await this.store.ping();
  }

  drain(): void {
    this.draining = true;
    this.events.watch.wakeAll();
  }

  /** Hangs up on the other coordinators, once their writes are answered. They then take over. */
  async #leavePeers(): Promise<void> {
    const { peers, store } = this;
    await peers.forwarding.drained();
    await new Promise((sent) => setImmediate(sent));
    peers.close();
    if (peers.address !== null) await atMost(TRAILING_GRACE_MS, store.members.leave(peers.address));
  }

  /** Lets trailing replicas finish first, so that they need no repair. */
  async stop(): Promise<void> {
    this.drain();
    await this.#leavePeers();
    const lanes = [...this.writers.values()].flatMap((writer) => writer.lanes);
    await atMost(TRAILING_GRACE_MS, Promise.all(lanes.map((lane) => lane.drained())));
    const stopped = this.routines.stop();
    for (const node of this.cluster.nodes) node.close();
    await stopped;
    await this.store.close();
  }
}
