import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';
import { type Event, running } from './scheduler.js';

const START_OF_TIME = Date.UTC(2030, 0, 1);

/** A minimal `AbortSignal`, because Node's own costs more than all the rest of a simulated call. */
class Signal {
  aborted = false;
  reason: unknown;
  readonly listeners: (() => void)[] = [];

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  addEventListener(_type: string, listener: () => void): void {
    this.listeners.push(listener);
  }

  removeEventListener(_type: string, listener: () => void): void {
    const at = this.listeners.indexOf(listener);
    if (at >= 0) this.listeners.splice(at, 1);
  }

  setMaxListeners(): void {}
}

class Controller {
  signal = new Signal();

  abort(reason: unknown = new Error('This operation was aborted')): void {
    const { signal } = this;
    if (signal.aborted) return;
    signal.aborted = true;
    signal.reason = reason;
    while (signal.listeners.length > 0) signal.listeners.shift()?.();
  }
}

/** Hands this process's timers, clocks and randomness to the running scheduler, for good. */
export function takeOverProcess(): void {
  const timeout = (action: () => void, ms?: number) => running.after(Math.max(1, ms || 0), running.current, action);
  const clear = (event?: Event) => {
    if (event) event.action = undefined;
  };
  Object.assign(globalThis, {
    setTimeout: timeout,
    setInterval: (action: () => void, everyMs: number) => Object.assign(timeout(action, everyMs), { everyMs }),
    setImmediate: (action: () => void) => running.after(0, running.current, action),
    clearTimeout: clear,
    clearInterval: clear,
    AbortController: Controller,
  });
  Object.assign(timers, {
    setTimeout: (ms: number) => running.sleep(Math.max(1, ms)),
    setImmediate: () => running.sleep(0),
  });
  Object.defineProperty(globalThis, 'performance', { value: { now: () => running.now } });
  Date.now = () => START_OF_TIME + Math.floor(running.now) + running.current.clockSkewMs;
  Math.random = () => running.random.next();
  Object.assign(crypto, {
    randomUUID: () => running.random.hex(12),
    randomBytes: (size: number) => Buffer.from(running.random.hex(2 * size), 'hex'),
  });
  syncBuiltinESMExports();
  process.on('unhandledRejection', (error) => running.fail(error));
}
