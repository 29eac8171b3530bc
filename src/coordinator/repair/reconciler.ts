import { Condition, ignore } from '../../common/async.js';
import { hasReason, messageOf } from '../../common/errors.js';
import { skipEqualPages } from '../cluster/inventory.js';
import type { NodeEvents, NodeLink } from '../cluster/node-link.js';
import type { Peers } from '../cluster/peers.js';
import type { CheckOptions, ReplicaChecks } from '../cluster/replica-checks.js';
import { type EvictionDeps, evict, evictPurged } from '../placement/eviction.js';
import { reserveFor } from '../recovery/adoption.js';
import { Redirect } from '../write/term.js';
import type { Writers } from '../write/writers.js';
import type { RepairLoad } from './load.js';
import { discover, fullScan, type ScanDeps } from './scans.js';

const FIRST_RETRY_MS = 600;
const LAST_RETRY_MS = 30_000;
const DISCOVERY_WAIT_MS = 3000;
const MAX_CHECKS = 256;

export interface ReconcilerDeps extends EvictionDeps, ScanDeps {
  peers: Peers;
  writers: Writers;
  repairs: RepairLoad;
}

/**
 * Brings the copies on the nodes in line with the store. It finds the copies that differ, and has them repaired or
 * deleted.
 */
export class Reconciler implements NodeEvents, ReplicaChecks {
  readonly #checks = new Map<string, Promise<void>>();
  /**
   * The nodes whose list of repositories must be compared with the store, for example because the node or the store has
   * been down.
   */
  readonly #undiscovered = new Set<NodeLink>();
  readonly #scanDue = new Condition();
  readonly #discovered = new Condition();
  #discovering = false;
  #scanAt = 0;
  #retryMs = FIRST_RETRY_MS;
  #era = 0;

  constructor(readonly deps: ReconcilerDeps) {}

  start(): void {
    const { routines } = this.deps;
    routines.repeat(
      'full scan',
      () => Math.max(0, this.#scanAt - performance.now()),
      () => this.#fullScan(),
      this.#scanDue,
    );
    this.noteEra(true);
  }

  returned(node: NodeLink): void {
    this.#retryMs = FIRST_RETRY_MS;
    this.deps.repairs.failures.endPauses();
    this.#undiscovered.add(node);
    this.#scanWithin(0);
    for (const writer of this.deps.writers.values()) void writer.repairs.schedule(writer.laneTo(node.name));
  }

  unresolved(node: NodeLink, repos: string[]): void {
    for (const repo of repos) void this.check(repo, node.name);
  }

  scanSoon(): void {
    this.#scanWithin(this.#retryMs);
  }

  searchNodes(): void {
    for (const node of this.deps.cluster.nodes) this.#undiscovered.add(node);
    this.scanSoon();
  }

  async awaitDiscovery(): Promise<boolean> {
    this.noteEra();
    if (!this.#discovering) return false;
    await this.#discovered.until(() => !this.#discovering, DISCOVERY_WAIT_MS);
    return true;
  }

  check(repo: string, node: string, { mayForward = true, now = false }: CheckOptions = {}): Promise<void> {
    const { routines, logger, cluster } = this.deps;
    const key = `${repo} ${node} ${mayForward}`;
    const underWay = this.#checks.get(key);
    // The check under way may have skipped the repair because of its pause.
    if (underWay && now) return underWay.then(() => this.check(repo, node, { mayForward, now }));
    if (!underWay && !routines.signal.aborted) {
      if (this.#checks.size >= MAX_CHECKS) return Promise.resolve(this.scanSoon());
      const checking = this.#check(repo, node, { mayForward, now })
        .catch((error: unknown) => {
          logger.debug({ repo, node, why: messageOf(error) }, 'could not check a replica');
          this.#undiscovered.add(cluster.node(node));
          this.scanSoon();
        })
        .finally(() => this.#checks.delete(key));
      this.#checks.set(key, checking);
      routines.start('check', checking);
    }
    return this.#checks.get(key) ?? Promise.resolve();
  }

  async #check(repo: string, node: string, { mayForward, now }: CheckOptions): Promise<void> {
    const { deps } = this;
    const { store, cluster, peers } = deps;
    const record = await store.byId(repo);
    if (record?.purged) return evictPurged(deps, record, node);
    if (!record) {
      // The store has lost even the row that was reserved for the repository's creation. A new row provides an epoch
      // with which the precommitted round can be fenced.
      const { facts, pending } = await cluster.node(node).call('testify', { repo });
      return pending && !facts ? reserveFor(store, repo, pending) : undefined;
    }
    const writer = deps.writers.of(record);
    const reconcile = async (): Promise<void> => {
      if (now) deps.repairs.failures.forget(repo, cluster.node(node));
      await writer.check(node);
      if (!writer.lanes.includes(writer.laneTo(node))) await evict(deps, writer, node);
      else if (!writer.laneTo(node).isOpen && cluster.node(node).healthy) this.scanSoon();
    };
    await reconcile().catch(async (error: unknown) => {
      if (hasReason(error, 'fenced')) writer.leadership.observe(error.details.epoch);
      if (!(error instanceof Redirect) || !mayForward) throw error;
      const { writer: address, epoch } = error.record;
      if (
        await peers
          .channelTo(address ?? '')
          ?.call('check', { repo, epoch, node, now })
          .catch(ignore)
      )
        return;
      writer.leadership.overrule(epoch);
      await reconcile();
    });
  }

  /** Searches the nodes for lost writes if the store has begun a new era, and so may have been rolled back. */
  noteEra(isNew = this.#era !== this.deps.store.era): void {
    if (!isNew) return;
    this.#era = this.deps.store.era;
    for (const node of this.deps.cluster.nodes) this.#undiscovered.add(node);
    this.#discovering = true;
    this.#scanWithin(0);
  }

  #scanWithin(ms: number): void {
    this.#scanAt = Math.min(this.#scanAt, performance.now() + ms);
    this.#scanDue.notify();
  }

  async #fullScan(): Promise<void> {
    if (performance.now() < this.#scanAt) return;
    const { deps } = this;
    this.#scanAt = Number.POSITIVE_INFINITY;
    const nodes = deps.cluster.nodes.filter((node) => node.healthy && this.#undiscovered.delete(node));
    // For as long as they all agree with the store, the nodes share one pass through it.
    const from = nodes.length > 1 ? await skipEqualPages(deps.store, nodes, '', false).catch(() => '') : '';
    const search = async (node: NodeLink): Promise<void> => {
      if ((await discover(deps, node, from).catch(ignore))?.size !== 0) this.#undiscovered.add(node);
    };
    if (from !== undefined) await Promise.all(nodes.map(search));
    this.#discovering = false;
    this.#discovered.notify();
    const staleCount = await fullScan(deps).catch(ignore);
    const isUnfinished = staleCount === undefined || [...this.#undiscovered].some((node) => node.healthy);
    if (isUnfinished) this.scanSoon();
    this.#retryMs = isUnfinished || staleCount > 0 ? Math.min(this.#retryMs * 2, LAST_RETRY_MS) : FIRST_RETRY_MS;
  }
}
