import type { Logger } from 'pino';
import { LfsTickets } from '../access/lfs-tickets.js';
import type { AllowedHost } from '../common/allowed-hosts.js';
import { atMost, Condition, ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import type { Tls } from '../common/network.js';
import { Routines } from '../common/routines.js';
import type { Connection } from '../rpc/client.js';
import type { Peer } from '../rpc/contract.js';
import type { Wire } from '../rpc/tunnel.js';
import type { Store } from '../store/store.js';
import { startBackgroundWork } from './background.js';
import { Cluster, type Quorum } from './cluster/cluster.js';
import { NodeRegistry } from './cluster/node-registry.js';
import { Peers } from './cluster/peers.js';
import { Events } from './events/events.js';
import { Housekeeping } from './housekeeping/housekeeping.js';
import { LfsTraffic } from './lfs/traffic.js';
import { RequestBodies } from './objects/request-bodies.js';
import { SpoolFolder } from './objects/spool-folder.js';
import { peerHandlers } from './peer-handlers.js';
import { Mover } from './placement/mover.js';
import { Quotas } from './policy/quotas.js';
import { FetchCache } from './read/fetch-cache.js';
import { RefCache } from './read/ref-cache.js';
import { StoreRollbackGuard } from './recovery/rollback-guard.js';
import { RepairLoad } from './repair/load.js';
import { Reconciler } from './repair/reconciler.js';
import { RepairScheduler } from './repair/repair-scheduler.js';
import { Activity } from './telemetry/activity.js';
import { Changes } from './telemetry/changes.js';
import { HealthSummaries } from './telemetry/health-summary.js';
import { Traces } from './telemetry/trace.js';
import { Admission } from './write/admission.js';
import { Forwarding } from './write/forwarding.js';
import { Idempotency } from './write/idempotency.js';
import { confirmDecided } from './write/lost-answers.js';
import { WriteRouter } from './write/router.js';
import { Writer } from './write/writer.js';
import { Writers } from './write/writers.js';

/** The coordinator's access to the store and the network. The simulator replaces it with models. */
export interface World {
  store: Store;
  connect(node: Peer): Connection;
  dial(coordinator: string, signal: AbortSignal): Promise<Wire>;
}

export interface CoordinatorOptions {
  /** The path of an SQLite file, or a PostgreSQL URL. */
  store: string;
  /** These nodes are registered in the store. On this coordinator, their addresses override the store's. */
  nodes: Peer[];
  /** The accepted cluster secrets. The coordinator sends the first secret in its own calls. */
  secrets: string[];
  tls: Tls;
  /** The default is three, or the number of active nodes if there are fewer. */
  replicationFactor: number | undefined;
  quorum: Quorum;
  retentionMs: number;
  verifyMs: number;
  nodeTimeoutMs: number;
  /** Reads go to the nodes of this zone first. */
  zone?: string;
  /** Git's fsck message IDs to allow, in addition to `OLD_HISTORY_FAULTS`. */
  fsckIgnore: string[];
  /** Where tenants' webhooks may be sent. By default nowhere. */
  webhookHosts?: AllowedHost[];
  maxTenantWebhooks?: number;
  limits: Limits;
  logger: Logger;
}

const OLD_HISTORY_FAULTS = ['badTimezone', 'missingSpaceBeforeDate', 'zeroPaddedFilemode'];
const TRAILING_GRACE_MS = 5000;

/**
 * Puts a coordinator together, and starts and stops it. It holds nothing that a crash could lose.
 * Each part is given this object, but knows it only as the small interface that the part itself declares.
 * Only start-up code imports this file.
 */
export class Coordinator {
  readonly logger: Logger;
  readonly limits: Limits;
  readonly retentionMs: number;
  readonly verifyMs: number;
  readonly fsckIgnore: string[];
  readonly webhookHosts: AllowedHost[];
  readonly maxTenantWebhooks: number;
  readonly zone: string | undefined;
  readonly secrets: string[];
  readonly routines: Routines;
  readonly store: Store;
  /** Set once the coordinator has begun to stop. */
  draining = false;
  #withdrawn?: Promise<void>;

  readonly cluster: Cluster;
  readonly nodeRegistry: NodeRegistry;
  readonly peers: Peers;

  readonly router: WriteRouter = new WriteRouter(this);
  readonly quotas: Quotas = new Quotas(this);
  readonly admission: Admission = new Admission(this.router, this);
  readonly forwarding: Forwarding = new Forwarding(this);
  readonly writers: Writers = new Writers(
    (record) => new Writer(this, record, (writer) => new RepairScheduler(this, writer)),
  );
  readonly idempotency: Idempotency;
  /** Notified when any repository's log may have grown. */
  readonly decisions = new Condition();
  readonly fetches: FetchCache;
  readonly refCache: RefCache = new RefCache(this);
  readonly bodies: RequestBodies;
  readonly lfsTraffic = new LfsTraffic();
  readonly lfsTickets: LfsTickets;
  readonly spoolFolder: SpoolFolder = new SpoolFolder(this);

  readonly rollbackGuard: StoreRollbackGuard = new StoreRollbackGuard(this);
  readonly reconciler: Reconciler = new Reconciler(this);
  readonly repairs = new RepairLoad();
  readonly mover: Mover = new Mover(this);
  readonly housekeeping: Housekeeping = new Housekeeping(this);
  readonly events: Events = new Events(this);

  readonly healthSummaries: HealthSummaries = new HealthSummaries(this);
  readonly traces = new Traces();
  readonly activity = new Activity();
  readonly changes: Changes = new Changes(this);

  constructor(options: CoordinatorOptions, { store, connect, dial }: World) {
    const { logger, limits, quorum, nodeTimeoutMs: timeoutMs, replicationFactor } = options;
    this.logger = logger;
    this.limits = limits;
    this.retentionMs = options.retentionMs;
    this.verifyMs = options.verifyMs;
    this.fsckIgnore = [...OLD_HISTORY_FAULTS, ...options.fsckIgnore];
    this.webhookHosts = options.webhookHosts ?? [];
    this.maxTenantWebhooks = options.maxTenantWebhooks ?? 0;
    this.zone = options.zone;
    this.secrets = options.secrets;
    this.routines = new Routines(logger);
    this.store = store;
    this.cluster = new Cluster({ connect, timeoutMs, events: this.reconciler, logger }, quorum, replicationFactor);
    this.nodeRegistry = new NodeRegistry(this, options.nodes);
    this.peers = new Peers(this, dial, {
      handlers: (channel) => peerHandlers(this, channel),
      lost: () => this.reconciler.searchNodes(),
    });
    this.idempotency = new Idempotency(store, (outcome) => confirmDecided(this, outcome));
    this.bodies = new RequestBodies(limits, this.spoolFolder);
    this.lfsTickets = new LfsTickets(store, options.secrets);
    this.fetches = new FetchCache(limits.fetchCacheBytes);
  }

  /** Registers and checks the nodes, and then starts the background work. */
  async begin(): Promise<void> {
    await this.nodeRegistry.start();
    startBackgroundWork(this);
  }

  /** Publishes this coordinator's address in the store, so that other coordinators can forward writes to it. */
  async advertise(address: string): Promise<void> {
    if (!this.store.isShared) return;
    this.peers.address = address;
    await this.peers.heartbeat().catch(ignore);
  }

  /** Throws unless the coordinator should be sent reads. Writes must also pass `requireWritable`. */
  async checkReady(): Promise<void> {
    if (this.draining) throw new ComitiaError('unavailable', 'the coordinator is stopping');
    await this.store.ping();
  }

  drain(): void {
    this.draining = true;
    this.events.watch.wakeAll();
    this.events.feedWatch.wakeAll();
  }

  /** Takes this coordinator off the store's list, so that the others do not report it as missing. */
  async withdraw(): Promise<void> {
    const { peers, store } = this;
    if (peers.address === null) return;
    this.#withdrawn ??= atMost(TRAILING_GRACE_MS, store.members.leave(peers.address));
    await this.#withdrawn;
  }

  /** Disconnects from the other coordinators once their forwarded writes are answered. They then take over. */
  async #leavePeers(): Promise<void> {
    const { peers, forwarding } = this;
    await forwarding.drained();
    await new Promise((sent) => setImmediate(sent));
    peers.close();
  }

  /** Stops the coordinator. Replicas that lag get time to finish their rounds first, so that they need no repair. */
  async stop(): Promise<void> {
    this.drain();
    await this.#leavePeers();
    await this.withdraw();
    const lanes = [...this.writers.values()].flatMap((writer) => writer.lanes);
    await atMost(TRAILING_GRACE_MS, Promise.all(lanes.map((lane) => lane.drained())));
    const stopped = this.routines.stop();
    for (const node of this.cluster.nodes) node.close();
    await stopped;
    await this.store.close();
  }
}
