import { Condition, ignore } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import type { NodeEvents, NodeLink } from '../cluster/node-link.js';
import type { Coordinator } from '../coordinator.js';
import { evict, evictPurged } from '../placement/placement.js';
import { purge } from '../placement/purge.js';
import { reserveFor } from '../recovery/adoption.js';
import { Redirect } from '../write/leadership.js';
import { discover, fullScan, incrementalScan, scanNode } from './scans.js';
import { verifyRepository } from './verification.js';

const PING_MS = 250;
const MEMBERS_MS = 1000;
const PATROL_MS = 5000;
const NODE_PATROL_MS = 30_000;
const VERIFY_MS = 2000;
const PRUNE_MS = 60_000;
const FIRST_RETRY_MS = 600;
const LAST_RETRY_MS = 30_000;
const DISCOVERY_WAIT_MS = 3000;
const DAY_MS = 24 * 3600_000;
const MAX_CHECKS = 256;

/** The coordinator's background work: health checks, the search for replicas to repair, and pruning the store. */
export class Reconciler implements NodeEvents {
  readonly #checks = new Map<string, Promise<void>>();
  /** The nodes whose holdings have not been compared with the store since either was last away. */
  readonly #undiscovered = new Set<NodeLink>();
  readonly #wakeSweeper = new Condition();
  readonly #discovered = new Condition();
  #discovering = false;
  #sweepAt = 0;
  #retryMs = FIRST_RETRY_MS;
  #era = 0;

  constructor(readonly coordinator: Coordinator) {}

  start(): void {
    const { routines, cluster, options } = this.coordinator;
    const every = (name: string, ms: number, task: () => Promise<unknown>): void =>
      routines.repeat(
        name,
        () => ms,
        () => task().catch(unlessUnavailable),
      );
    every('health checks', PING_MS, async () => {
      for (const node of cluster.nodes) void node.probe();
    });
    every('reading the members', MEMBERS_MS, () => this.#readMembers());
    let cursor = '';
    every('patrol', PATROL_MS, async () => {
      cursor = await incrementalScan(this.coordinator, cursor);
    });
    const cursors = new Map<NodeLink, string>();
    every('patrol of the nodes', NODE_PATROL_MS, async () => {
      for (const node of cluster.nodes.filter(({ healthy }) => healthy)) {
        cursors.set(node, await scanNode(this.coordinator, node, cursors.get(node) ?? ''));
      }
    });
    every('verification', Math.min(VERIFY_MS, options.verifyMs), () => this.#verify());
    every('pruning', Math.min(PRUNE_MS, options.retentionMs), () => this.#prune());
    routines.repeat(
      'sweep',
      () => Math.max(0, this.#sweepAt - performance.now()),
      () => this.#fullScan(),
      this.#wakeSweeper,
    );
    this.#noteEra(true);
  }

  returned(node: NodeLink): void {
    this.#retryMs = FIRST_RETRY_MS;
    this.#undiscovered.add(node);
    this.#sweepWithin(0);
    for (const writer of this.coordinator.writers.values())
      void writer.repairScheduler.schedule(writer.laneTo(node.name));
  }

  unresolved(node: NodeLink, repos: string[]): void {
    for (const repo of repos) void this.check(repo, node.name);
  }

  /** After a repair has failed. The pause grows while that keeps happening. */
  scanSoon(): void {
    this.#sweepWithin(this.#retryMs);
  }

  /** Has every node's holdings compared with the store again. */
  searchNodes(): void {
    for (const node of this.coordinator.cluster.nodes) this.#undiscovered.add(node);
    this.scanSoon();
  }

  /** Waits a little for the search for repositories that the store has lost. Returns whether there was one. */
  async awaitDiscovery(): Promise<boolean> {
    this.#noteEra();
    if (!this.#discovering) return false;
    await this.#discovered.until(() => !this.#discovering, DISCOVERY_WAIT_MS);
    return true;
  }

  /** Has a copy that looks wrong settled, and repaired or deleted if it needs that. It never rejects. */
  check(repo: string, node: string, mayForward = true): Promise<void> {
    const { routines, logger, cluster } = this.coordinator;
    const key = `${repo} ${node} ${mayForward}`;
    if (!this.#checks.has(key) && !routines.signal.aborted) {
      if (this.#checks.size >= MAX_CHECKS) return Promise.resolve(this.scanSoon());
      const checking = this.#check(repo, node, mayForward)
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

  async #check(repo: string, node: string, mayForward: boolean): Promise<void> {
    const { coordinator } = this;
    const { store, cluster, peers } = coordinator;
    const record = await store.byId(repo);
    if (record?.purged) return evictPurged(coordinator, record, node);
    if (!record) {
      // The store has lost even the row of a creation. With a new one, there is an epoch to fence its round.
      const { facts, pending } = await cluster.node(node).call('testify', { repo });
      return pending && !facts ? reserveFor(coordinator, repo, pending) : undefined;
    }
    const writer = coordinator.writerOf(record);
    const attend = async (): Promise<void> => {
      await writer.check(node);
      if (!writer.lanes.includes(writer.laneTo(node))) await evict(writer, node);
      else if (!writer.laneTo(node).isOpen && cluster.node(node).healthy) this.scanSoon();
    };
    await attend().catch(async (error: unknown) => {
      if (hasReason(error, 'fenced')) writer.leadership.observe(error.details.epoch);
      if (!(error instanceof Redirect) || !mayForward) throw error;
      const { writer: address, epoch } = error.record;
      if (
        await peers
          .channelTo(address ?? '')
          ?.call('check', { repo, epoch, node })
          .catch(ignore)
      )
        return;
      writer.leadership.overrule(epoch);
      await attend();
    });
  }

  async #readMembers(): Promise<void> {
    const { peers } = this.coordinator;
    peers.forwarding.reclaim();
    await this.coordinator.readMembers();
    await peers.heartbeat();
    this.#noteEra();
  }

  #noteEra(isNew = this.#era !== this.coordinator.store.era): void {
    if (!isNew) return;
    this.#era = this.coordinator.store.era;
    for (const node of this.coordinator.cluster.nodes) this.#undiscovered.add(node);
    this.#discovering = true;
    this.#sweepWithin(0);
  }

  #sweepWithin(ms: number): void {
    this.#sweepAt = Math.min(this.#sweepAt, performance.now() + ms);
    this.#wakeSweeper.notify();
  }

  async #fullScan(): Promise<void> {
    if (performance.now() < this.#sweepAt) return;
    const { coordinator } = this;
    this.#sweepAt = Number.POSITIVE_INFINITY;
    const search = async (node: NodeLink): Promise<void> => {
      if (!node.healthy || !this.#undiscovered.delete(node)) return;
      if ((await discover(coordinator, node).catch(ignore))?.size !== 0) this.#undiscovered.add(node);
    };
    await Promise.all(coordinator.cluster.nodes.map(search));
    this.#discovering = false;
    this.#discovered.notify();
    const suspects = await fullScan(coordinator).catch(ignore);
    const isUnfinished = suspects === undefined || [...this.#undiscovered].some((node) => node.healthy);
    if (isUnfinished) this.scanSoon();
    this.#retryMs = isUnfinished || suspects > 0 ? Math.min(this.#retryMs * 2, LAST_RETRY_MS) : FIRST_RETRY_MS;
  }

  /** One repository at a time, and no more than half of the time. */
  async #verify(): Promise<void> {
    const { store, options, routines } = this.coordinator;
    for (;;) {
      const began = performance.now();
      const record = await store.maintenance.claimVerification(Date.now() - options.verifyMs);
      if (!record || routines.signal.aborted) return;
      if (record.generation > 0 && (await verifyRepository(this.coordinator, record)).faults.size === 0) {
        await this.coordinator.housekeeping.optimize(record, { force: false, keep: 'logged' });
      }
      await new Condition().wait(performance.now() - began, routines.signal);
    }
  }

  async #prune(): Promise<void> {
    const { store, options } = this.coordinator;
    const [expiry, yesterday] = [Date.now() - options.retentionMs, Date.now() - DAY_MS];
    this.coordinator.dropIdleWriters();
    await store.maintenance.prune({ log: expiry, answers: yesterday });
    for (const record of await store.maintenance.expired({ deleted: expiry, reserved: yesterday })) {
      await purge(this.coordinator, record).catch(unlessUnavailable);
    }
  }
}

/** A store or node that is away has been reported already, and the work is tried again. */
function unlessUnavailable(error: unknown): void {
  if (!(error instanceof ComitiaError)) throw error;
}
