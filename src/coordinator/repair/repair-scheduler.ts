import { hasReason, messageOf } from '../../common/errors.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import type { Lane } from '../write/lane.js';
import { Redirect } from '../write/term.js';
import type { LaneRepairs, Writer } from '../write/writer.js';
import { type RepairDeps, repair } from './repair.js';

const RETRY_MS = 500;

export interface RepairSchedulerDeps extends RepairDeps {
  reconciler: ReplicaChecks;
}

/**
 * Schedules one writer's repairs. Each replica has one repair at a time, and a failed repair is followed by a pause.
 */
export class RepairScheduler implements LaneRepairs {
  /** Why the last repair of each replica failed, and when. */
  readonly #failures = new Map<Lane, { at: number; error: unknown }>();
  readonly #running = new Map<Lane, Promise<void>>();

  constructor(
    readonly deps: RepairSchedulerDeps,
    readonly writer: Writer,
  ) {}

  get isIdle(): boolean {
    return this.#running.size === 0;
  }

  /** Repairs the replica of a closed lane, if its node can write. It never rejects. */
  schedule(lane: Lane): Promise<void> {
    if (!lane.isOpen && !this.#running.has(lane) && this.#isDue(lane)) {
      const repairing = this.#repair(lane);
      this.#running.set(lane, repairing);
      this.deps.routines.start('repair', repairing);
    }
    return this.#running.get(lane) ?? Promise.resolve();
  }

  failureOf(lane: Lane): unknown {
    return this.#failures.get(lane)?.error;
  }

  #isDue(lane: Lane): boolean {
    const { deps } = this;
    const { lanes } = this.writer;
    const rested = performance.now() - (this.#failures.get(lane)?.at ?? -RETRY_MS) >= RETRY_MS;
    return rested && !lane.node.writeProblem && lanes.includes(lane) && !deps.routines.signal.aborted;
  }

  async #repair(lane: Lane): Promise<void> {
    const { writer } = this;
    const { logger, routines, reconciler } = this.deps;
    try {
      await repair(this.deps, writer, lane);
      this.#failures.delete(lane);
    } catch (error) {
      // Another coordinator is the writer now, and it will find by itself that the replica needs repair.
      if (error instanceof Redirect) return;
      this.#failures.set(lane, { at: performance.now(), error });
      if (hasReason(error, 'fenced')) writer.leadership.observe(error.details.epoch);
      const level = hasReason(error, 'unreachable') || routines.signal.aborted ? 'debug' : 'warn';
      logger[level]({ repo: writer.id, node: lane.node.name, why: messageOf(error) }, 'could not repair a replica');
    } finally {
      this.#running.delete(lane);
      writer.changed.notify();
    }
    // The lane is closed if the repair failed, and it may also have closed again while the repair was ending.
    if (!lane.isOpen) reconciler.scanSoon();
  }
}
