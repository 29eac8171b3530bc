import { ignore } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { NodeLink } from '../cluster/node-link.js';

/** How many rounds a replica may trail by. Past that, a copy is the quicker way to catch up. */
const MAX_TRAILING = 1000;

/**
 * The ordered way to one replica, so that nobody waits for the slowest. A step that fails closes the lane, since
 * the later ones build on it. Repair opens it again.
 */
export class Lane {
  /** A copy has taken the replica to this generation, so it passes over the rounds that led there. */
  reached = 0;
  #closer = new AbortController();
  #tail: Promise<void> = Promise.resolve();
  #depth = 0;

  constructor(
    readonly node: NodeLink,
    readonly onClose: (lane: Lane, why: unknown) => void,
  ) {}

  get isOpen(): boolean {
    return !this.#closer.signal.aborted;
  }

  /** The steps that have not ended. */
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

  /** Resolves when the steps that it has now have ended. */
  drained(): Promise<void> {
    return this.#tail;
  }

  /** `step` must end soon after its signal aborts. */
  run<T>(step: (signal: AbortSignal) => Promise<T>): Promise<T> {
    if (this.#depth >= MAX_TRAILING) this.close(new ComitiaError('unavailable', `it trails by ${MAX_TRAILING} rounds`));
    const { signal } = this.#closer;
    this.#depth++;
    const result = this.#tail.then(async () => {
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

  /** Only between rounds. The node itself checks that its replica is where the next round needs it. */
  reopen(): void {
    this.reached = 0;
    if (!this.isOpen) this.#closer = new AbortController();
  }
}
