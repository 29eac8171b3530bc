import { InvariantViolation } from '../../dist/common/invariant.js';
import { Clients } from './clients.js';
import { Ledger, Violation } from './ledger.js';
import { CoordinatorMachine, NodeMachine } from './machines.js';
import { Network } from './network.js';
import { StoreServer } from './store.js';

/** A simulated cluster, and the record of what happens in it. */
export class World {
  machines = new Map();
  network = new Network(this);
  store = new StoreServer(this);
  ledger = new Ledger(this);
  clients = new Clients(this);
  /** How often each branch was reached. */
  counts = new Map();
  /** While it is set, now and then a message or a disk is very slow. */
  isStormy = false;
  /** Each hears of every step of the protocol, until it returns true. */
  watchers = new Set();

  /** `transcript` is an array to add lines to, if they are wanted. */
  constructor(scheduler, plan, transcript) {
    this.scheduler = scheduler;
    this.random = scheduler.random;
    this.plan = plan;
    this.transcript = transcript;
    const log =
      (level) =>
      (fields, message = fields) => {
        if (fields.err) this.checkError(fields.err);
        if (typeof fields !== 'string') this.count(`logged: ${message.replace(/:.*| generation \d+/, '')}`);
        if (transcript) this.note(`${level}: ${message} ${JSON.stringify({ ...fields, err: fields.err?.message })}`);
      };
    this.logger = Object.fromEntries(['debug', 'info', 'warn', 'error'].map((level) => [level, log(level)]));
    this.nodes = Array.from({ length: plan.nodes }, (_, at) => new NodeMachine(this, `n${at + 1}`));
    this.coordinators = Array.from(
      { length: plan.coordinators },
      (_, at) => new CoordinatorMachine(this, `c${at + 1}`),
    );
  }

  async start() {
    for (const node of this.nodes) node.start();
    await this.until('progress', 'the nodes do not start', () => this.nodes.every((node) => node.accept), 5);
    for (const machine of this.coordinators) machine.start();
    await this.until('progress', 'no coordinator starts', () => this.coordinators.every(({ accept }) => accept), 5);
  }

  note(text) {
    const { now, current } = this.scheduler;
    this.transcript?.push(`${now.toFixed(3).padStart(10)} ${current.name.padEnd(5)} ${text}`);
  }

  count(branch) {
    this.counts.set(branch, (this.counts.get(branch) ?? 0) + 1);
  }

  /** The running process has just done `step` for `caller`, and has not answered yet. */
  reach(step, caller) {
    const server = this.scheduler.current.name;
    for (const watcher of this.watchers) if (watcher(step, caller, server)) this.watchers.delete(watcher);
  }

  delay(usualMs) {
    const { random, plan } = this;
    if (this.isStormy && random.chance(plan.slowShare)) return random.between(5, plan.slowestMs);
    return usualMs * (0.2 + 1.6 * random.next());
  }

  later(ms, action) {
    this.scheduler.after(ms, this.scheduler.outside, action);
  }

  violate(promise, what) {
    this.scheduler.fail(new Violation(promise, what));
  }

  /** The product turns any error into an answer, so its own mistakes are picked out here. */
  checkError(error) {
    const cause = error.cause ?? error;
    const isMistake = [TypeError, RangeError, ReferenceError, InvariantViolation].some((type) => cause instanceof type);
    if (isMistake) this.scheduler.fail(cause);
  }

  /** `what` may be a function, for a message about the last look. */
  async until(promise, what, holds, everyMs = 100, patienceMs = 120_000) {
    const deadline = this.scheduler.now + patienceMs;
    while (!(await holds())) {
      if (this.scheduler.now > deadline) throw new Violation(promise, typeof what === 'string' ? what : what());
      await this.scheduler.sleep(everyMs);
    }
  }
}
