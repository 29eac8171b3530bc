import { ignore } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { NodeLink } from '../cluster/node-link.js';

/** How many rounds a replica may lag behind. Beyond that, a repair is the quicker way to catch up. */
const MAX_TRAILING = 1000;
/** The rounds that wait for a slow replica stay in memory, so their ref updates are limited too. */
const MAX_WAITING_UPDATES = 250_000;

/**
 * The ordered queue of steps, mostly rounds, for one replica. Each replica has its own lane, so that no write waits for
 * the slowest replica. A step that fails closes the lane, since the later steps build on it. A repair reopens the lane.
 */
export class Lane {
  /** The generation to which a repair has copied the replica. The replica skips the rounds up to this generation. */
  reached = 0;
  #closer = new AbortController();
  #tail: Promise<void> = Promise.resolve();
  #depth = 0;
  #waitingUpdates = 0;

  constructor(
    readonly node: NodeLink,
    readonly onClose: (lane: Lane, why: unknown) => void,
  ) {}

  get isOpen(): boolean {
    return !this.#closer.signal.aborted;
  }

  /** The number of steps that are waiting or running. */
  get depth(): number {
    return this.#depth;
  }

  get isBusy(): boolean {
    return this.#depth > 0;
  }

  /** Why the replica cannot take part in a round, if it cannot. */
  get problem(): unknown {
    return this.node.writeProblem ?? this.closedBecause;
  }

  get closedBecause(): unknown {
    return this.#closer.signal.reason;
  }

  /** Resolves when the steps that are in the lane now have ended. */
  drained(): Promise<void> {
    return this.#tail;
  }

  /** Runs `step` after the earlier steps. Its signal aborts when the lane closes, and the step must then end soon. */
  run<T>(step: (signal: AbortSignal) => Promise<T>, updates = 0): Promise<T> {
    if (this.#depth >= MAX_TRAILING) this.close(new ComitiaError('unavailable', `it trails by ${MAX_TRAILING} rounds`));
    if (this.#waitingUpdates > MAX_WAITING_UPDATES) {
      this.close(new ComitiaError('unavailable', `it trails by more than ${MAX_WAITING_UPDATES} ref updates`));
    }
    const { signal } = this.#closer;
    this.#depth++;
    this.#waitingUpdates += updates;
    const result = this.#tail.then(async () => {
      this.#waitingUpdates -= updates;
      try {
        signal.throwIfAborted();
        return await step(signal);
      } catch (error) {
        if (!signal.aborted) this.close(error);
        throw error;
      } finally {
        this.#depth--;
      }
    });
    this.#tail = result.then(ignore, ignore);
    return result;
  }

  close(why: unknown): void {
    if (!this.isOpen) return;
    this.#closer.abort(why);
    this.onClose(this, why);
  }

  /** Call it only between rounds. The node itself checks that its replica has the state that the next round needs. */
  reopen(): void {
    this.reached = 0;
    if (!this.isOpen) this.#closer = new AbortController();
  }
}
