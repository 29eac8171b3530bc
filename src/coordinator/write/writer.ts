import { atMost, Condition, deferred, ignore } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Coordinator } from '../coordinator.js';
import { RepairScheduler } from '../repair/repair-scheduler.js';
import { matches } from '../repair/replica-state.js';
import { carry } from './carry.js';
import { Lane } from './lane.js';
import { Leadership, noSuchRepository, Redirect, type Term } from './leadership.js';
import type { Write, WriteResult } from './write.js';
import { type Batch, type Waiting, WriteQueue } from './write-queue.js';

/** How long a write waits for replicas that are up to catch up, when it has no quorum without them. */
const CATCH_UP_PATIENCE_MS = 10_000;
/** Before a hand-over: the rounds for writes that are waiting, and the time for each of its two waits. */
const LAST_ROUNDS = 8;
const STAND_BY_MS = 1000;

interface Task {
  run(term: Term): Promise<void>;
  fail(error: unknown): void;
  force: boolean;
}

/** The one place where this coordinator changes a repository: a queue of writes, carried one round at a time. */
export class Writer {
  readonly id: string;
  readonly leadership: Leadership;
  readonly repairScheduler = new RepairScheduler(this);
  /** Notified when there is new work, and when a repair has ended. */
  readonly news = new Condition();
  /** The nodes to which a copy is being made, before they are assigned a replica. */
  readonly learners = new Set<string>();
  lastUsed = performance.now();
  #replicas: string[];
  readonly #lanes = new Map<string, Lane>();
  readonly #queue: WriteQueue;
  readonly #between: Task[] = [];
  #working = false;

  constructor(
    readonly coordinator: Coordinator,
    { id, replicas }: RepositoryRecord,
  ) {
    this.id = id;
    this.leadership = new Leadership(coordinator, id);
    this.#replicas = replicas;
    this.#queue = new WriteQueue(coordinator.options.limits);
  }

  /** One for each assigned replica. */
  get lanes(): Lane[] {
    return this.#replicas.map((name) => this.laneTo(name));
  }

  get waiting(): number {
    return this.#queue.length;
  }

  get isIdle(): boolean {
    return (
      !this.#working &&
      this.learners.size === 0 &&
      this.repairScheduler.isIdle &&
      !this.lanes.some((lane) => lane.isBusy)
    );
  }

  laneTo(name: string): Lane {
    let lane = this.#lanes.get(name);
    if (!lane) {
      lane = new Lane(this.coordinator.cluster.node(name), (closed, why) => this.#onClose(closed, why));
      this.#lanes.set(name, lane);
    }
    return lane;
  }

  /** Throws a `Redirect` if the write was not applied, and another coordinator should take it. */
  async submit(write: Write): Promise<WriteResult> {
    const result = this.#queue.add(write);
    this.#wake();
    return result;
  }

  /** Runs `task` as the writer, while no round does. Without `force` it throws a `Redirect` rather than take over. */
  betweenRounds<T>(task: (term: Term) => T | Promise<T>, force = false): Promise<T> {
    const result = deferred<T>();
    const run = (term: Term): Promise<void> => Promise.resolve(term).then(task).then(result.resolve, result.reject);
    this.#between.push({ run, fail: result.reject, force });
    this.#wake();
    return result.promise;
  }

  /** Takes over, and waits for replicas that are up to catch up if there is no quorum without them. */
  async gatherQuorum(): Promise<void> {
    await this.coordinator.cluster.requireQuorum(this.#replicas);
    await this.betweenRounds(ignore, true);
    for (const lane of this.lanes) void this.repairScheduler.schedule(lane);
    await this.news.until(() => this.#hasQuorum(), CATCH_UP_PATIENCE_MS);
  }

  /**
   * Resolves once another coordinator can take over without failing a round or leaving a replica behind. No round
   * begins until it has, or has had its time.
   */
  async pauseForHandOver(): Promise<void> {
    for (let rounds = Math.min(this.waiting, LAST_ROUNDS); rounds > 0 && this.waiting > 0; rounds--) {
      await this.betweenRounds(ignore);
    }
    const still = deferred();
    const pause = async (term: Term): Promise<void> => {
      const lanes = this.lanes.filter(({ node }) => !node.isSilent);
      await atMost(STAND_BY_MS, Promise.all(lanes.map((lane) => lane.drained())));
      still.resolve();
      await this.news.until(() => this.leadership.term !== term, STAND_BY_MS);
    };
    this.betweenRounds(pause).catch(still.reject);
    return still.promise;
  }

  /** Finds out whether a replica is current, and repairs it if not. A busy lane finds out by itself. */
  async check(node: string): Promise<void> {
    const { checked } = await this.betweenRounds(({ base, record }) => {
      const lane = this.laneTo(node);
      if (!record.replicas.includes(node) || !lane.isOpen || lane.isBusy) return {};
      const settle = async (signal: AbortSignal): Promise<void> => {
        const report = await lane.node.call('settle', { repo: this.id, base }, signal);
        if (matches(report, base)) return;
        throw new ComitiaError('unavailable', `its replica is ${report.condition}, at generation ${report.generation}`);
      };
      return { checked: lane.run(settle) };
    });
    await checked?.catch(ignore);
    await this.repairScheduler.schedule(this.laneTo(node));
  }

  /** One round. Returns the writes that have no answer yet. Only for the queue, and for a task between its rounds. */
  async carry(term: Term, batch: Batch, lanes: Lane[], threshold: number): Promise<Waiting[]> {
    const { record, again } = await carry(this.coordinator, term, { lanes, threshold }, batch);
    this.leadership.advance(term, record);
    this.#replicas = record?.replicas ?? this.#replicas;
    if (record?.generation !== term.record.generation) this.coordinator.decisions.notify();
    if (term.record.generation > 0 && record?.checksum !== term.record.checksum)
      this.coordinator.housekeeping.note(this.id);
    return again;
  }

  #onClose(lane: Lane, why: unknown): void {
    if (hasReason(why, 'fenced')) {
      this.leadership.observe(why.details.epoch);
      return;
    }
    const level = hasReason(why, 'unreachable') || !this.lanes.includes(lane) ? 'debug' : 'info';
    const fields = { repo: this.id, node: lane.node.name, why: messageOf(why) };
    this.coordinator.logger[level](fields, 'a replica has dropped out');
    void this.repairScheduler.schedule(lane);
  }

  #wake(): void {
    this.lastUsed = performance.now();
    this.news.notify();
    if (this.#working) return;
    this.#working = true;
    this.coordinator.routines.start('writing', this.#work());
  }

  async #work(): Promise<void> {
    while (this.#between.length > 0 || this.#queue.length > 0) {
      // A round follows the tasks that are waiting, so neither kind can starve the other.
      for (const task of this.#between.splice(0)) await this.#lead(task.force).then(task.run, task.fail);
      try {
        if (this.#queue.length > 0) await this.#nextRound(await this.#lead(false));
      } catch (error) {
        this.#queue.fail(error);
      }
    }
    this.#working = false;
  }

  async #lead(force: boolean): Promise<Term> {
    const before = this.leadership.term;
    const term = await this.leadership.lead(force);
    if (term === before) return term;
    this.#replicas = term.record.replicas;
    for (const lane of this.lanes) if (hasReason(lane.closedBecause, 'fenced')) lane.reopen();
    return term;
  }

  async #nextRound(term: Term): Promise<void> {
    const { record } = term;
    this.#queue.dismiss(({ type, forwarded, attachment }) => {
      // Its sender relies on the end of that epoch being the end of the write.
      if (forwarded && forwarded.epoch !== record.epoch) return new Redirect(record);
      if (type === 'restore') return record.deletedAt === null ? notDeleted(record) : undefined;
      return record.deletedAt === null ? attachment?.lost : noSuchRepository(record.name);
    });
    if (this.#queue.length === 0) return;
    const { lanes } = this;
    for (const lane of lanes) void this.repairScheduler.schedule(lane);
    if (!this.#hasQuorum()) return this.#awaitQuorum();
    const threshold = this.coordinator.cluster.threshold(lanes.length);
    this.#queue.putBack(await this.carry(term, this.#queue.take(), lanes, threshold));
  }

  #hasQuorum(): boolean {
    const usable = this.lanes.filter((lane) => !lane.problem);
    return usable.length >= this.coordinator.cluster.threshold(this.#replicas.length);
  }

  /** Refuses the waiting writes at once if too many nodes are down, and after a while if they do not catch up. */
  async #awaitQuorum(): Promise<void> {
    const { cluster } = this.coordinator;
    await cluster.requireQuorum(this.#replicas);
    if (this.#hasQuorum()) return;
    const problems = new Map(this.lanes.flatMap(({ node, problem }) => (problem ? [[node.name, problem]] : [])));
    this.#queue.fail(cluster.noQuorum(this.#replicas, problems), CATCH_UP_PATIENCE_MS);
    if (this.#between.length === 0) await this.news.wait(100);
  }
}

export function notDeleted({ name }: RepositoryRecord): ComitiaError {
  return new ComitiaError('conflict', `the repository ${name} is not deleted`);
}
