import { hasReason, messageOf } from '../../common/errors.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import type { Lane } from '../write/lane.js';
import { Redirect } from '../write/term.js';
import type { LaneRepairs, Writer } from '../write/writer.js';
import { type RepairDeps, repair } from './repair.js';

export interface RepairSchedulerDeps extends RepairDeps {
  reconciler: ReplicaChecks;
}

/**
 * Schedules one writer's repairs. Each replica has one repair at a time, and a failed repair is followed by a pause
 * that grows with each failure.
 */
export class RepairScheduler implements LaneRepairs {
  readonly #running = new Map<Lane, { ended: Promise<void>; urgency: AbortController }>();

  constructor(
    readonly deps: RepairSchedulerDeps,
    readonly writer: Writer,
  ) {}

  get isIdle(): boolean {
    return this.#running.size === 0;
  }

  /** Repairs the replica of a closed lane, if its node can write. It never rejects. */
  schedule(lane: Lane, isUrgent = false): Promise<void> {
    if (!lane.isOpen && !this.#running.has(lane) && this.#isDue(lane, isUrgent)) {
      const urgency = new AbortController();
      const ended = this.#repair(lane, urgency.signal);
      this.#running.set(lane, { ended, urgency });
      this.deps.routines.start('repair', ended);
    }
    const running = this.#running.get(lane);
    if (isUrgent) running?.urgency.abort();
    return running?.ended ?? Promise.resolve();
  }

  failureOf(lane: Lane): unknown {
    return this.deps.repairs.failures.errorOf(this.writer.id, lane.node);
  }

  #isDue(lane: Lane, isUrgent: boolean): boolean {
    const { deps } = this;
    const { lanes } = this.writer;
    const rested = deps.repairs.failures.isDue(this.writer.id, lane.node, isUrgent);
    return rested && !lane.node.writeProblem && lanes.includes(lane) && !deps.routines.signal.aborted;
  }

  async #repair(lane: Lane, urgency: AbortSignal): Promise<void> {
    const { writer } = this;
    const { logger, routines, reconciler } = this.deps;
    try {
      await repair(this.deps, writer, lane, undefined, urgency);
    } catch (error) {
      // Another coordinator is the writer now, and it will find by itself that the replica needs repair.
      if (error instanceof Redirect) return;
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
