/** A coordinator sends something on each of its connections at every tick. */
export const TICK_MS = 100;
/** A connection on which nothing has arrived for this long is closed. */
export const DEAD_MS = 1500;
const MIN_SILENT_TICKS = 5;
/** A gap between two messages counts for this many ticks afterwards. */
const REMEMBERED_TICKS = 600;

/**
 * Judges another coordinator by the gaps between its messages. It counts ticks, not time, so that a pause of this
 * process is not blamed on the other.
 */
export class Pulse {
  readonly #onSilence = new Set<() => void>();
  #ticks = 0;
  #heardAt = 0;
  #longestGap = { ticks: 0, endedAt: 0 };

  /**
   * Whether writes should stop waiting for the coordinator. That takes twice the longest gap from which it has lately
   * come back, so a coordinator that is merely overloaded is not taken over from again and again.
   */
  get isSilent(): boolean {
    return this.#gap >= Math.max(MIN_SILENT_TICKS, 2 * this.#longestGap.ticks);
  }

  get isDead(): boolean {
    return this.#gap * TICK_MS >= DEAD_MS;
  }

  get #gap(): number {
    return this.#ticks - this.#heardAt;
  }

  tick(): void {
    this.#ticks++;
    if (this.isSilent) for (const giveUp of this.#onSilence) giveUp();
  }

  heard(): void {
    const { ticks, endedAt } = this.#longestGap;
    if (this.#gap >= ticks || this.#ticks - endedAt > REMEMBERED_TICKS) {
      this.#longestGap = { ticks: this.#gap, endedAt: this.#ticks };
    }
    this.#heardAt = this.#ticks;
  }

  /** Resolves like `work`, or to undefined once the coordinator is silent. The work itself goes on. */
  unlessSilent<T>(work: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => resolve(undefined);
      this.#onSilence.add(giveUp);
      void work.then(resolve, reject).finally(() => this.#onSilence.delete(giveUp));
    });
  }
}
