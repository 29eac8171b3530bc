import { type Logger, pino } from 'pino';
import { InvariantViolation } from '../../dist/common/invariant.js';
import { DataLossChecks } from './checks/data-loss.js';
import { Ledger } from './checks/ledger.js';
import { LfsChecks } from './checks/lfs.js';
import { ObjectChecks } from './checks/objects.js';
import { type Guarantee, Violation } from './checks/violation.js';
import { CoordinatorMachine } from './cluster/coordinator-machine.js';
import type { Machine } from './cluster/machine.js';
import { Network } from './cluster/network.js';
import { NodeMachine } from './cluster/node-machine.js';
import { StoreServer } from './cluster/store-server.js';
import { ObjectGraph } from './disk/object-graph.js';
import type { Plan } from './plan.js';
import type { Random } from './runtime/random.js';
import type { Scheduler } from './runtime/scheduler.js';
import { Clients } from './workload/clients.js';
import { Forks } from './workload/forks.js';
import { LfsClients } from './workload/lfs.js';
import { Operator } from './workload/operator.js';

/** Is told of a step of the protocol that `server` has done for `caller`. It returns true to hear of no more. */
type Watcher = (step: string, caller: string, server: string) => boolean;

const SILENT_LOGGER = pino({ level: 'silent' }, { write() {} });

/** A simulated cluster, and the record of what happens in it. */
export class World {
  readonly random: Random;
  readonly logger: Logger;
  readonly machines = new Map<string, Machine>();
  readonly nodes: NodeMachine[];
  readonly coordinators: CoordinatorMachine[];
  readonly network: Network = new Network(this);
  readonly store: StoreServer = new StoreServer(this);
  readonly ledger: Ledger = new Ledger(this);
  readonly clients: Clients = new Clients(this);
  readonly operator: Operator = new Operator(this);
  readonly objects = new ObjectGraph();
  readonly objectChecks: ObjectChecks = new ObjectChecks(this);
  readonly lfsClients: LfsClients = new LfsClients(this);
  readonly lfsChecks: LfsChecks = new LfsChecks(this);
  readonly forks: Forks = new Forks(this);
  readonly recoveries: DataLossChecks = new DataLossChecks(this);
  /** How often each branch was reached. */
  readonly counts = new Map<string, number>();
  readonly watchers = new Set<Watcher>();
  /** While it is set, now and then a message or a disk is very slow. */
  isStormy = false;

  /** `transcript` is an array to add lines to, if they are wanted. */
  constructor(
    readonly scheduler: Scheduler,
    readonly plan: Plan,
    readonly transcript?: string[],
  ) {
    this.random = scheduler.random;
    const levels = ['debug', 'info', 'warn', 'error'].map((level) => [level, this.#log.bind(this, level)]);
    this.logger = Object.assign(SILENT_LOGGER.child({}), Object.fromEntries(levels));
    this.nodes = Array.from({ length: plan.nodes + plan.spareNodes }, (_, at) => new NodeMachine(this, `n${at + 1}`));
    this.coordinators = Array.from(
      { length: plan.coordinators },
      (_, at) => new CoordinatorMachine(this, `c${at + 1}`),
    );
  }

  /** The nodes that the store knows. A spare node is not among them until it is added. */
  get members(): NodeMachine[] {
    return this.nodes.filter(({ name }) => this.store.stateOf(name));
  }

  async start(): Promise<void> {
    for (const node of this.nodes) node.start();
    await this.until('progress', 'the nodes do not start', () => this.nodes.every((node) => node.accept), 5);
    for (const machine of this.coordinators) machine.start();
    await this.until('progress', 'no coordinator starts', () => this.coordinators.every(({ accept }) => accept), 5);
  }

  note(text: string): void {
    const { now, current } = this.scheduler;
    this.transcript?.push(`${now.toFixed(3).padStart(10)} ${current.name.padEnd(5)} ${text}`);
  }

  count(branch: string): void {
    this.counts.set(branch, (this.counts.get(branch) ?? 0) + 1);
  }

  /** The running process has just done `step` for `caller`, and has not answered yet. */
  reach(step: string, caller: string): void {
    const server = this.scheduler.current.name;
    for (const watcher of this.watchers) if (watcher(step, caller, server)) this.watchers.delete(watcher);
  }

  delay(usualMs: number): number {
    const { random, plan } = this;
    if (this.isStormy && random.chance(plan.slowShare)) return random.between(5, plan.slowestMs);
    return usualMs * (0.2 + 1.6 * random.next());
  }

  later(ms: number, action: () => void): void {
    this.scheduler.after(ms, this.scheduler.outside, action);
  }

  violate(promise: Guarantee, what: string): void {
    this.scheduler.fail(new Violation(promise, what));
  }

  /** The product turns any error into an answer, so its own mistakes are picked out here. */
  checkError(error: unknown): void {
    const cause = (error instanceof Error && error.cause) || error;
    const isMistake = [TypeError, RangeError, ReferenceError].some((type) => cause instanceof type);
    if (cause instanceof InvariantViolation) this.violate('invariant', cause.message);
    else if (isMistake) this.scheduler.fail(cause);
  }

  /** Waits until `holds`, and reports a violation of `promise` if that takes too long. `what` gives its message. */
  async until(
    promise: Guarantee,
    what: string | (() => string),
    holds: () => unknown,
    everyMs = 100,
    patienceMs = 120_000,
  ): Promise<void> {
    const deadline = this.scheduler.now + patienceMs;
    while (!(await holds())) {
      if (this.scheduler.now > deadline) throw new Violation(promise, typeof what === 'string' ? what : what());
      await this.scheduler.sleep(everyMs);
    }
  }

  /** Each line that the product logs counts as a branch. */
  #log(level: string, fields: string | { err?: Error }, message = String(fields)): void {
    const err = typeof fields === 'string' ? undefined : fields.err;
    if (err) this.checkError(err);
    if (typeof fields !== 'string') this.count(`logged: ${message.replace(/:.*| generation \d+/, '')}`);
    if (this.transcript) this.note(`${level}: ${message} ${JSON.stringify({ ...Object(fields), err: err?.message })}`);
  }
}
