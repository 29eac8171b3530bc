import type { Logger } from 'pino';
import { atMost, Condition, Semaphore } from '../common/async.js';
import { ComitiaError, hasReason } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { formatAddress, type Tls } from '../common/network.js';
import { Routines } from '../common/routines.js';
import type { Peer } from '../rpc/contract.js';
import { openStore } from '../store/open.js';
import type { RepositoryRecord, Store } from '../store/store.js';
import { Cluster, type Quorum } from './cluster.js';
import { Events } from './events/events.js';
import { Idempotency } from './idempotency.js';
import { NodeLink } from './node-link.js';
import { Traces } from './trace.js';
import { Upkeep } from './upkeep.js';
import { Vetting } from './vetting.js';
import { Writer } from './writer.js';

export interface CoordinatorOptions {
  /** The path of an SQLite file, or a PostgreSQL URL. */
  store: string;
  nodes: Peer[];
  /** The first is sent to the nodes. */
  secrets: string[];
  tls: Tls;
  /** Three by default, or as many as there are nodes. */
  replicationFactor: number | undefined;
  quorum: Quorum;
  retentionMs: number;
  nodeTimeoutMs: number;
  /** Git's fsck message IDs to allow, beside those that real old histories need. */
  fsckIgnore: string[];
  limits: Limits;
  logger: Logger;
}

const OLD_HISTORY_FAULTS = ['badTimezone', 'missingSpaceBeforeDate', 'zeroPaddedFilemode'];
const COPIES_AT_ONCE = 4;
const WRITER_IDLE_MS = 300_000;
const TRAILING_GRACE_MS = 5000;

/** The parts of a running coordinator. It holds nothing that a crash could lose. */
export class Coordinator {
  readonly logger: Logger;
  readonly routines: Routines;
  readonly cluster: Cluster;
  readonly vetting: Vetting;
  readonly idempotency: Idempotency;
  readonly fsckIgnore: string[];
  readonly upkeep = new Upkeep(this);
  readonly events = new Events(this);
  readonly traces = new Traces();
  readonly writers = new Map<string, Writer>();
  readonly repairs = { running: 0, completed: 0, slots: new Semaphore(COPIES_AT_ONCE) };
  /** Notified when any repository's log may have grown. */
  readonly decisions = new Condition();
  draining = false;

  private constructor(
    readonly options: CoordinatorOptions,
    readonly store: Store,
    nodes: Peer[],
  ) {
    const { logger, tls, secrets, quorum, nodeTimeoutMs, replicationFactor = Math.min(3, nodes.length) } = options;
    const membership = { clusterId: store.clusterId, secrets, tls };
    const links = nodes.map((node) => new NodeLink(node, membership, nodeTimeoutMs, this.upkeep, logger));
    this.logger = logger;
    this.routines = new Routines(logger);
    this.cluster = new Cluster(links, quorum, replicationFactor);
    this.vetting = new Vetting(store, this.cluster, logger);
    this.idempotency = new Idempotency(store);
    this.fsckIgnore = [...OLD_HISTORY_FAULTS, ...options.fsckIgnore];
  }

  static async start(options: CoordinatorOptions): Promise<Coordinator> {
    const store = await openStore(options.store);
    for (const node of options.nodes) await store.members.register(node);
    const coordinator = new Coordinator(options, store, await store.members.nodes());
    const { cluster } = coordinator;
    try {
      if (cluster.nodes.length === 0) throw new Error('there are no nodes: name them with --node');
      cluster.place();
      await Promise.all(cluster.nodes.map((node) => node.probe()));
      for (const { name, peer, problem } of cluster.nodes) {
        if (!problem) continue;
        const message = `the node ${name} at ${formatAddress(peer.address)} cannot be used: ${problem.message}`;
        if (hasReason(problem, 'foreign')) throw new Error(message);
        options.logger.warn(message);
      }
    } catch (error) {
      await coordinator.stop();
      throw error;
    }
    coordinator.upkeep.start();
    coordinator.events.start();
    return coordinator;
  }

  /** Do not keep the result across a wait: an idle writer is dropped. */
  writerOf(record: RepositoryRecord): Writer {
    const writer = this.writers.get(record.id) ?? new Writer(this, record);
    this.writers.set(record.id, writer);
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

  /** Lets trailing replicas finish first, so that they need no repair. */
  async stop(): Promise<void> {
    const lanes = [...this.writers.values()].flatMap((writer) => writer.lanes);
    await atMost(TRAILING_GRACE_MS, Promise.all(lanes.map((lane) => lane.drained())));
    const stopped = this.routines.stop();
    for (const node of this.cluster.nodes) node.close();
    await stopped;
    await this.store.close();
  }
}
