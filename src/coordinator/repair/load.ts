import { Semaphore } from '../../common/async.js';
import type { NodeLink } from '../cluster/node-link.js';
import { RepairFailures } from './failures.js';

const STEPS_AT_ONCE = 4;

/** Comparing a replica with the store is quick, so it has a line of its own, and never waits behind long copies. */
type Step = 'compare' | 'copy';

/** Counts the repairs of all repositories on this coordinator, and limits how many it gives each node at once. */
export class RepairLoad {
  running = 0;
  completed = 0;
  failed = 0;
  readonly failures = new RepairFailures();
  readonly #lines = new Map<string, Semaphore>();

  /** Runs a step when it is its turn, or as soon as `urgency` aborts. The node's own limits apply in either case. */
  async inTurn<T>(step: Step, node: NodeLink, urgency: AbortSignal | undefined, task: () => Promise<T>): Promise<T> {
    const key = `${step} ${node.name}`;
    const line = this.#lines.get(key) ?? new Semaphore(STEPS_AT_ONCE);
    this.#lines.set(key, line);
    const hasTurn = await line.acquire(urgency).then(
      () => true,
      () => false,
    );
    try {
      return await task();
    } finally {
      if (hasTurn) line.release();
    }
  }
}
