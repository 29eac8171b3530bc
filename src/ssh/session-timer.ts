import { ComitiaError, idleFor } from '../common/errors.js';
import type { Limits } from '../common/limits.js';

/**
 * Ends a command that has stalled, which usually means that it moves no bytes. But Git opens its session first, and
 * only then runs its `pre-push` hook and compresses its pack. During such a wait it is enough that the client is alive.
 */
export class SessionTimer {
  readonly #idle: NodeJS.Timeout;
  #deadline?: NodeJS.Timeout;
  #stopped = false;

  /** `answersWhileBusy` says whether the client can be expected to answer keep-alives during `awaitClient`. */
  constructor(
    readonly limits: Pick<Limits, 'idleMs' | 'clientWaitMs'>,
    answersWhileBusy: boolean,
    readonly expire: (why: ComitiaError) => void,
  ) {
    this.#idle = setTimeout(() => {
      if (answersWhileBusy || !this.#deadline) expire(idleFor(limits.idleMs));
    }, limits.idleMs);
  }

  /** Call it when the command has sent or received bytes. */
  moved(): void {
    if (!this.#stopped) this.#idle.refresh();
  }

  /** Call it when anything arrives on the connection, even the answer to a keep-alive. */
  heard(): void {
    if (this.#deadline) this.moved();
  }

  /** Waits while the client does local work, for at most `--client-wait`. */
  async awaitClient(arrival: Promise<unknown>): Promise<void> {
    const waitMs = this.limits.clientWaitMs;
    this.#deadline = setTimeout(() => {
      const why = `the client has sent nothing for ${waitMs / 1000} s (--client-wait)`;
      this.expire(new ComitiaError('unavailable', why, { reason: 'idle' }));
    }, waitMs);
    try {
      await arrival;
    } finally {
      clearTimeout(this.#deadline);
      this.#deadline = undefined;
      this.moved();
    }
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#idle);
    clearTimeout(this.#deadline);
  }
}
