/** A job pauses once it has spent this long, in all, waiting for others since it last got its slot. */
const PATIENCE_MS = 100;

/** Tells `GitSlots` what a job does with its slot. */
export interface SlotAccount {
  pause(): void;
  /** Resolves when the job has a slot again. */
  resume(): Promise<void>;
  end(isRunning: boolean): void;
}

/**
 * A job's right to run Git. A job that waits for a client or another node is paused: it lends the slot to other jobs,
 * while its Git process sleeps on a pipe, and it waits for a slot again before it moves more bytes.
 */
export class Slot {
  #state: 'running' | 'paused' | 'ended' = 'running';
  #resuming?: Promise<void>;
  /** A session can wait in both directions at once. */
  #waits = 0;
  #waitedMs = 0;
  #waitingSince = 0;
  #timer?: NodeJS.Timeout;

  constructor(readonly account: SlotAccount) {}

  /** Waits for something that Git cannot go on without, and that is not up to this node. */
  async waitFor<T>(event: Promise<T>): Promise<T> {
    if (this.#waits++ === 0) this.#startClock();
    const value = await event.finally(() => {
      if (--this.#waits > 0) return;
      clearTimeout(this.#timer);
      this.#waitedMs += performance.now() - this.#waitingSince;
    });
    if (this.#state === 'paused') this.#resuming ??= this.#resume();
    await this.#resuming;
    return value;
  }

  /** Wraps `send`, so that the job pauses while the receiver is not keeping up. */
  sending<T>(send: (message: T) => Promise<void>): (message: T) => Promise<void> {
    return (message) => this.waitFor(send(message));
  }

  /**
   * Passes `input` on, and pauses the job while it is slow to arrive. After a chunk for which `isLast` holds, Git works
   * without more input, so the wait for the input's end is no pause.
   */
  async *reading(input: AsyncIterator<Buffer>, isLast?: (chunk: Buffer) => boolean): AsyncGenerator<Buffer> {
    for (let isNeeded = true; ; ) {
      const next: IteratorResult<Buffer> = await (isNeeded ? this.waitFor(input.next()) : input.next());
      if (next.done) return;
      isNeeded &&= !isLast?.(next.value);
      yield next.value;
    }
  }

  release(): void {
    const state = this.#state;
    if (state === 'ended') return;
    this.#state = 'ended';
    clearTimeout(this.#timer);
    const { account } = this;
    // A job that ends while it is in line for a slot gives that slot straight back.
    if (this.#resuming)
      this.#resuming.then(
        () => account.end(true),
        () => account.end(false),
      );
    else account.end(state === 'running');
  }

  #startClock(): void {
    if (this.#state !== 'running') return;
    this.#waitingSince = performance.now();
    const pause = (): void => {
      this.#state = 'paused';
      this.account.pause();
    };
    this.#timer = setTimeout(pause, Math.max(1, PATIENCE_MS - this.#waitedMs));
  }

  async #resume(): Promise<void> {
    await this.account.resume();
    if (this.#state === 'ended') return;
    this.#resuming = undefined;
    this.#state = 'running';
    this.#waitedMs = 0;
    if (this.#waits > 0) this.#startClock();
  }
}
