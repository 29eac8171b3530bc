import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';

const START_OF_TIME = Date.UTC(2030, 0, 1);
const EVENTS_AT_ONCE = 128;
const MAX_EVENTS = 2_000_000;
const realImmediate = setImmediate;

/** The scheduler whose seed is being run. */
let running;

export class Random {
  #state;

  constructor(seed) {
    this.#state = crypto.hash('sha256', String(seed), 'buffer').readInt32BE();
  }

  /** A counter, passed through the finalizer of MurmurHash3. */
  next() {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  chance(probability) {
    return this.next() < probability;
  }

  below(count) {
    return Math.floor(this.next() * count);
  }

  /** Each order of magnitude is as likely as any other. */
  between(least, most) {
    return least * (most / least) ** this.next();
  }

  pick(items) {
    return items[this.below(items.length)];
  }

  shuffled(items) {
    const left = [...items];
    return items.map(() => left.splice(this.below(left.length), 1)[0]);
  }

  hex(digits) {
    let text = '';
    while (text.length < digits) text += (2 ** 16 + this.below(2 ** 16)).toString(16).slice(1);
    return text;
  }
}

/** One life of a program. No promise is shared between two, so all that follows from an event runs in its process. */
export class Process {
  alive = true;
  /** While it is paused: the events that have come due. */
  held;
  sockets = new Set();

  constructor(name, clockSkewMs = 0) {
    this.name = name;
    this.clockSkewMs = clockSkewMs;
  }
}

const precedes = (a, b) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Runs events in the order of simulated time, and lets the promises of each settle before the next. */
export class Scheduler {
  now = 0;
  events = 0;
  /** The process of the clients, the faults and the checks. */
  outside = new Process('world');
  current = this.outside;
  #heap = [];
  #made = 0;
  #end;

  constructor(seed) {
    this.random = new Random(seed);
  }

  after(ms, process, action) {
    const event = { at: this.now + ms, order: this.#made++, process, action };
    this.#push(event);
    return event;
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, this.current, resolve));
  }

  pause(process) {
    process.held ??= [];
  }

  resume(process) {
    for (const event of process.held ?? []) this.#push(event);
    process.held = undefined;
  }

  /** Resolves when `main` has ended or `fail` was called, to the error if there is one. */
  run(main) {
    running = this;
    return new Promise((resolve) => {
      const step = () => {
        try {
          if (!this.#end) this.#step();
        } catch (error) {
          this.fail(error);
        }
      };
      // Node runs all promise reactions between two immediates.
      const turn = () => {
        if (this.#end) return resolve(this.#end.error);
        for (let count = 0; count < EVENTS_AT_ONCE; count++) realImmediate(step);
        realImmediate(turn);
      };
      const end = (error) => this.fail(error);
      this.after(0, this.outside, () => main().then(() => end(), end));
      turn();
    });
  }

  fail(error) {
    this.#end ??= { error };
  }

  #step() {
    for (;;) {
      const event = this.#pop();
      const { process, action } = event;
      if (!action || !process.alive) continue;
      if (process.held) {
        process.held.push(event);
        continue;
      }
      if (++this.events > MAX_EVENTS) throw new Error(`${process.name} is busy without end`);
      if (event.at > this.now) this.now = event.at;
      this.current = process;
      if (event.everyMs) {
        event.at = this.now + event.everyMs;
        this.#push(event);
      }
      return action();
    }
  }

  #push(event) {
    const heap = this.#heap;
    let at = heap.length;
    for (; at > 0 && precedes(event, heap[(at - 1) >> 1]); at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
    heap[at] = event;
  }

  #pop() {
    const heap = this.#heap;
    const [first] = heap;
    const last = heap.pop();
    if (first === last) return first;
    let at = 0;
    for (let child = 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && precedes(heap[child + 1], heap[child])) child++;
      if (!precedes(heap[child], last)) break;
      heap[at] = heap[child];
      at = child;
    }
    heap[at] = last;
    return first;
  }
}

/** Node's own signal costs more than all the rest of a simulated call. */
class Signal {
  aborted = false;
  reason;
  listeners = [];

  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }

  addEventListener(_, listener) {
    this.listeners.push(listener);
  }

  removeEventListener(_, listener) {
    const at = this.listeners.indexOf(listener);
    if (at >= 0) this.listeners.splice(at, 1);
  }

  setMaxListeners() {}
}

class Controller {
  signal = new Signal();

  abort(reason = new Error('This operation was aborted')) {
    const { signal } = this;
    if (signal.aborted) return;
    signal.aborted = true;
    signal.reason = reason;
    while (signal.listeners.length > 0) signal.listeners.shift()();
  }
}

/** Hands this process's timers, clocks and randomness to the running scheduler, for good. */
export function takeOverProcess() {
  const timeout = (action, ms) => running.after(Math.max(1, ms || 0), running.current, action);
  const clear = (event) => {
    if (event) event.action = undefined;
  };
  Object.assign(globalThis, {
    setTimeout: timeout,
    setInterval: (action, everyMs) => Object.assign(timeout(action, everyMs), { everyMs }),
    setImmediate: (action) => running.after(0, running.current, action),
    clearTimeout: clear,
    clearInterval: clear,
    AbortController: Controller,
  });
  timers.setTimeout = (ms) => running.sleep(Math.max(1, ms));
  timers.setImmediate = () => running.sleep(0);
  Object.defineProperty(globalThis, 'performance', { value: { now: () => running.now } });
  Date.now = () => START_OF_TIME + Math.floor(running.now) + running.current.clockSkewMs;
  Math.random = () => running.random.next();
  crypto.randomUUID = () => running.random.hex(12);
  crypto.randomBytes = (size) => Buffer.from(running.random.hex(2 * size), 'hex');
  syncBuiltinESMExports();
  process.on('unhandledRejection', (error) => running.fail(error));
}
