import { Condition } from '../common/async.js';
import { messageOf } from '../common/errors.js';
import type { Coordinator } from './coordinator.js';
import type { NodeEvents, NodeLink } from './node-link.js';
import { matches, survey } from './replica-state.js';

const PING_MS = 500;
const FIRST_RETRY_MS = 600;
const SWEEP_MS = 30_000;
const PRUNE_MS = 60_000;
const ANSWER_RETENTION_MS = 24 * 3600_000;
const SWEPT_AT_ONCE = 8;
const MAX_CHECKS = 256;

/** The coordinator's background work: health checks, the search for replicas to repair, and pruning the store. */
export class Upkeep implements NodeEvents {
  readonly #wakeSweeper = new Condition();
  readonly #checks = new Map<string, Promise<void>>();
  #sweepAt = 0;
  #retryMs = FIRST_RETRY_MS;

  constructor(readonly coordinator: Coordinator) {}

  start(): void {
    const { routines, cluster, store, options } = this.coordinator;
    for (const node of cluster.nodes)
      routines.repeat(
        'health check',
        () => PING_MS,
        () => node.probe(),
      );
    routines.repeat(
      'sweep',
      () => Math.max(0, this.#sweepAt - performance.now()),
      () => this.#sweep(),
      this.#wakeSweeper,
    );
    routines.repeat(
      'pruning',
      () => Math.min(PRUNE_MS, options.retentionMs),
      async () => {
        this.coordinator.dropIdleWriters();
        await store.chores.prune({ log: Date.now() - options.retentionMs, answers: Date.now() - ANSWER_RETENTION_MS });
      },
    );
  }

  returned(node: NodeLink): void {
    this.#retryMs = FIRST_RETRY_MS;
    this.#sweepWithin(0);
    for (const writer of this.coordinator.writers.values()) {
      for (const lane of writer.lanes) if (lane.node === node) void writer.mend(lane);
    }
  }

  unresolved(node: NodeLink, repos: string[]): void {
    for (const repo of repos) void this.check(repo, node);
  }

  /** After a repair has failed. The pause grows while that keeps happening. */
  sweepSoon(): void {
    this.#sweepWithin(this.#retryMs);
  }

  /** Has a replica that looks wrong settled, and repaired if it needs that. It never rejects. */
  check(repo: string, node: NodeLink): Promise<void> {
    const { store, routines, logger } = this.coordinator;
    const key = `${repo} ${node.name}`;
    const run = async (): Promise<void> => {
      const record = await store.byId(repo);
      if (!record) return;
      const writer = this.coordinator.writerOf(record);
      const lane = writer.lanes.find((candidate) => candidate.node === node);
      if (!lane) return;
      writer.expect(record.generation);
      await writer.check(lane);
      if (!lane.isOpen && node.healthy) this.sweepSoon();
    };
    if (!this.#checks.has(key) && !routines.signal.aborted) {
      if (this.#checks.size >= MAX_CHECKS) return Promise.resolve(this.sweepSoon());
      const checking = run()
        .catch((error: unknown) => {
          logger.debug({ repo, node: node.name, why: messageOf(error) }, 'could not check a replica');
          this.sweepSoon();
        })
        .finally(() => this.#checks.delete(key));
      this.#checks.set(key, checking);
      routines.start('check', checking);
    }
    return this.#checks.get(key) ?? Promise.resolve();
  }

  #sweepWithin(ms: number): void {
    this.#sweepAt = Math.min(this.#sweepAt, performance.now() + ms);
    this.#wakeSweeper.notify();
  }

  async #sweep(): Promise<void> {
    if (performance.now() < this.#sweepAt) return;
    const { cluster, routines } = this.coordinator;
    this.#sweepAt = performance.now() + SWEEP_MS;
    const running = new Set<Promise<void>>();
    let suspects = 0;
    for await (const [record, reports] of survey(this.coordinator)) {
      routines.signal.throwIfAborted();
      for (const name of record.replicas) {
        const report = reports(record, name);
        if (!report || matches(report, record)) continue;
        suspects++;
        const checking: Promise<void> = this.check(record.id, cluster.node(name)).then(
          () => void running.delete(checking),
        );
        running.add(checking);
        if (running.size >= SWEPT_AT_ONCE) await Promise.race(running);
      }
    }
    this.#retryMs = suspects > 0 ? Math.min(this.#retryMs * 2, SWEEP_MS) : FIRST_RETRY_MS;
  }
}
