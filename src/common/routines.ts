import { setMaxListeners } from 'node:events';
import type { Logger } from 'pino';
import { Condition, ignore } from './async.js';
import { ComitiaError } from './errors.js';

/** Owns a service's background tasks. One signal stops them all, and every failure is logged. */
export class Routines {
  readonly #stop = new AbortController();
  readonly #running = new Set<Promise<void>>();

  constructor(readonly logger: Logger) {
    setMaxListeners(0, this.#stop.signal);
  }

  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  start(name: string, work: Promise<unknown>): void {
    const running: Promise<void> = work.then(ignore, this.#report(name)).finally(() => this.#running.delete(running));
    this.#running.add(running);
  }

  /** Runs `task` again and again, with a pause before each run that `wake` can cut short. */
  repeat(name: string, pauseMs: () => number, task: () => Promise<unknown>, wake = new Condition()): void {
    const loop = async (): Promise<void> => {
      for (;;) {
        await wake.wait(pauseMs(), this.signal);
        if (this.signal.aborted) return;
        await task().catch(this.#report(name));
      }
    };
    this.start(name, loop());
  }

  async stop(): Promise<void> {
    this.#stop.abort(new ComitiaError('unavailable', 'the process is stopping'));
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  #report(name: string): (error: unknown) => void {
    return (error) => {
      if (!this.signal.aborted) this.logger.error({ err: error }, `${name} failed`);
    };
  }
}
