import { Random } from './random.js';

const EVENTS_AT_ONCE = 128;
const MAX_EVENTS = 2_000_000;
const realImmediate = setImmediate;

/** The scheduler whose seed is being run. */
export let running: Scheduler;

export interface Event {
  at: number;
  /** Orders the events that are due at the same time. */
  order: number;
  process: Process;
  /** Unset once the event has been cancelled. */
  action?: () => void;
  everyMs?: number;
}

/** A connection, as the process that owns it sees it. */
export interface OpenSocket {
  close(): void;
  reset(): void;
}

/** One run of a program, from start to death. Processes share no promises, so all that an event causes runs in its process. */
export class Process {
  alive = true;
  /** While it is paused: the events that have come due. */
  held?: Event[];
  sockets = new Set<OpenSocket>();

  constructor(
    readonly name: string,
    readonly clockSkewMs = 0,
  ) {}
}

const precedes = (a: Event, b: Event): boolean => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Runs events in the order of simulated time, and lets the promises of each settle before the next. */
export class Scheduler {
  now = 0;
  events = 0;
  /** The process of the clients, the faults and the checks. */
  outside = new Process('world');
  current = this.outside;
  readonly random: Random;
  readonly #heap: Event[] = [];
  #made = 0;
  #end?: { error: unknown };

  constructor(seed: number) {
    this.random = new Random(seed);
  }

  after(ms: number, process: Process, action: () => void): Event {
    const event = { at: this.now + ms, order: this.#made++, process, action };
    this.#push(event);
    return event;
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, this.current, resolve));
  }

  pause(process: Process): void {
    process.held ??= [];
  }

  resume(process: Process): void {
    for (const event of process.held ?? []) this.#push(event);
    process.held = undefined;
  }

  /** Resolves when `main` has ended or `fail` was called, to the error if there is one. */
  run(main: () => Promise<void>): Promise<unknown> {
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
      const end = (error?: unknown) => this.fail(error);
      this.after(0, this.outside, () => main().then(() => end(), end));
      turn();
    });
  }

  fail(error: unknown): void {
    this.#end ??= { error };
  }

  #step(): void {
    for (;;) {
      const event = this.#pop();
      if (!event) throw new Error('nothing is left to happen');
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
      action();
      return;
    }
  }

  #push(event: Event): void {
    const heap = this.#heap;
    let at = heap.length;
    while (at > 0) {
      const parent = heap[(at - 1) >> 1];
      if (!parent || !precedes(event, parent)) break;
      heap[at] = parent;
      at = (at - 1) >> 1;
    }
    heap[at] = event;
  }

  #pop(): Event | undefined {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (!last || first === last) return first;
    let at = 0;
    for (let left = heap[1]; left; left = heap[2 * at + 1]) {
      const right = heap[2 * at + 2];
      const child = right && precedes(right, left) ? right : left;
      if (!precedes(child, last)) break;
      heap[at] = child;
      at = 2 * at + (child === left ? 1 : 2);
    }
    heap[at] = last;
    return first;
  }
}
