import type { Logger } from 'pino';
import { atMost, Condition, deferred, ignore } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import { InvariantViolation, invariant } from '../../common/invariant.js';
import type { Limits } from '../../common/limits.js';
import type { RepositoryRecord } from '../../store/store.js';
import { isCurrent } from '../cluster/replica-status.js';
import { noSuchRepository, notDeleted } from '../errors.js';
import type { Housekeeping } from '../housekeeping/housekeeping.js';
import type { Batch, QueuedWrite } from './batch.js';
import type { Electorate } from './electorate.js';
import { Lane } from './lane.js';
import { Leadership, type LeadershipDeps } from './leadership.js';
import { type RoundDeps, runRound } from './round.js';
import { Redirect, type Term } from './term.js';
import type { Write, WriteResult } from './write.js';
import { WriteQueue } from './write-queue.js';

/** How long a write waits for running replicas to catch up, when there is no quorum without them. */
const CATCH_UP_TIMEOUT_MS = 10_000;
/** Before a hand-over, the writer runs at most this many more rounds for the writes that are waiting. */
const LAST_ROUNDS = 8;
/** How long a hand-over waits for the lanes to drain, and then for the new writer to take over. */
const HAND_OVER_WAIT_MS = 1000;

export interface WriterDeps extends LeadershipDeps, RoundDeps {
  logger: Logger;
  limits: Limits;
  decisions: Condition;
  housekeeping: Housekeeping;
}

interface Task {
  run(term: Term): Promise<void>;
  fail(error: unknown): void;
  force: boolean;
}

/** Repairs the replicas whose lanes have closed. */
export interface LaneRepairs {
  readonly isIdle: boolean;
  /**
   * Starts a repair if one is due, and resolves when it has ended. It never rejects. A repair is urgent if a write has
   * no quorum without it.
   */
  schedule(lane: Lane, isUrgent?: boolean): Promise<void>;
  /** Why the lane's last repair failed, if it did. */
  failureOf(lane: Lane): unknown;
}

/** The only place where this coordinator changes a repository. It queues the writes, and runs one round at a time. */
export class Writer {
  readonly id: string;
  readonly leadership: Leadership;
  readonly repairs: LaneRepairs;
  /**
   * Notified when there is new work, when a repair has reopened a lane or ended, and when another writer has taken
   * over.
   */
  readonly changed = new Condition();
  /** The nodes that are being given a copy, and are not yet assigned a replica. */
  readonly learners = new Set<string>();
  lastUsed = performance.now();
  #replicas: string[];
  readonly #lanes = new Map<string, Lane>();
  readonly #queue: WriteQueue;
  readonly #tasks: Task[] = [];
  #working = false;
  #isInRound = false;
  /** Set once an invariant has been broken. Every later write is refused with it. */
  #halted?: ComitiaError;

  constructor(
    readonly deps: WriterDeps,
    { id, replicas }: RepositoryRecord,
    repairsFor: (writer: Writer) => LaneRepairs,
  ) {
    this.repairs = repairsFor(this);
    this.id = id;
    this.leadership = new Leadership(deps, id);
    this.#replicas = replicas;
    this.#queue = new WriteQueue(deps.limits);
  }

  /** The lanes of the assigned replicas. */
  get lanes(): Lane[] {
    return this.#replicas.map((name) => this.laneTo(name));
  }

  /** The assigned replicas, and how many of them a write needs. */
  get electorate(): Electorate {
    return { lanes: this.lanes, threshold: this.deps.cluster.threshold(this.#replicas.length) };
  }

  get isHalted(): boolean {
    return this.#halted !== undefined;
  }

  get waiting(): number {
    return this.#queue.length;
  }

  get isIdle(): boolean {
    return !this.#working && this.learners.size === 0 && this.repairs.isIdle && !this.lanes.some((lane) => lane.isBusy);
  }

  laneTo(name: string): Lane {
    let lane = this.#lanes.get(name);
    if (!lane) {
      lane = new Lane(this.deps.cluster.node(name), (closed, why) => this.#onClose(closed, why));
      this.#lanes.set(name, lane);
    }
    return lane;
  }

  /** Queues a write. It throws a `Redirect` if the write was not applied and another coordinator should run it. */
  async submit(write: Write): Promise<WriteResult> {
    const result = this.#queue.add(write);
    this.#wake();
    return result;
  }

  /**
   * Runs `task` as the writer, while no round is running. If another writer is alive, it throws a `Redirect` unless
   * `force` is set.
   */
  betweenRounds<T>(task: (term: Term) => T | Promise<T>, force = false): Promise<T> {
    const result = deferred<T>();
    const run = (term: Term): Promise<void> => Promise.resolve(term).then(task).then(result.resolve, result.reject);
    this.#tasks.push({ run, fail: result.reject, force });
    this.#wake();
    return result.promise;
  }

  /** Becomes the writer, and waits for running replicas to catch up if there is no quorum without them. */
  async gatherQuorum(): Promise<void> {
    await this.deps.cluster.requireQuorum(this.#replicas);
    await this.betweenRounds(ignore, true);
    for (const lane of this.lanes) void this.repairs.schedule(lane, !this.#hasQuorum());
    await this.changed.until(() => this.#hasQuorum(), CATCH_UP_TIMEOUT_MS);
  }

  /**
   * Resolves once another coordinator can take over without failing a round or leaving a replica behind. No round
   * begins until that coordinator has taken over, or `HAND_OVER_WAIT_MS` has passed.
   */
  async pauseForHandOver(): Promise<void> {
    for (let rounds = Math.min(this.waiting, LAST_ROUNDS); rounds > 0 && this.waiting > 0; rounds--) {
      await this.betweenRounds(ignore);
    }
    const paused = deferred();
    const pause = async (term: Term): Promise<void> => {
      const lanes = this.lanes.filter(({ node }) => !node.isSilent);
      await atMost(HAND_OVER_WAIT_MS, Promise.all(lanes.map((lane) => lane.drained())));
      paused.resolve();
      await this.changed.until(() => this.leadership.term !== term, HAND_OVER_WAIT_MS);
    };
    this.betweenRounds(pause).catch(paused.reject);
    return paused.promise;
  }

  /**
   * Finds out whether a replica is current, and repairs it if not. A busy lane is skipped, because its next round makes
   * the same check.
   */
  async check(node: string): Promise<void> {
    const { checked } = await this.betweenRounds(({ base, record }) => {
      const lane = this.laneTo(node);
      if (!record.replicas.includes(node) || !lane.isOpen || lane.isBusy) return {};
      const compare = async (signal: AbortSignal): Promise<void> => {
        const report = await lane.node.call('settle', { repo: this.id, base }, signal);
        if (isCurrent(report, base)) return;
        throw new ComitiaError('unavailable', `its replica is ${report.condition}, at generation ${report.generation}`);
      };
      return { checked: lane.run(compare) };
    });
    await checked?.catch(ignore);
    await this.repairs.schedule(this.laneTo(node));
  }

  /**
   * Runs one round, and returns the writes that have no answer yet. Other classes may call it only in `betweenRounds`.
   */
  async runRound(term: Term, batch: Batch, electorate = this.electorate): Promise<QueuedWrite[]> {
    const { decisions, housekeeping } = this.deps;
    try {
      invariant(!this.#isInRound, 'a writer runs one round at a time');
      this.#isInRound = true;
      const { record, retry } = await runRound(this.deps, term, electorate, batch);
      this.leadership.advance(term, record);
      this.#replicas = record?.replicas ?? this.#replicas;
      if (record?.generation !== term.record.generation) decisions.notify();
      if (term.record.generation > 0 && record?.checksum !== term.record.checksum) {
        housekeeping.noteRound(record ?? term.record, batch);
      }
      return retry;
    } catch (caught) {
      const error = this.#haltIfBroken(caught);
      batch.fail(error);
      throw error;
    } finally {
      this.#isInRound = false;
    }
  }

  /**
   * Halts the writer if `error` is a broken invariant: this coordinator then refuses to change the repository until it
   * restarts. The term ends, so that another coordinator can take over. Returns the error to pass on.
   */
  #haltIfBroken(error: unknown): unknown {
    if (!(error instanceof InvariantViolation)) return error;
    this.deps.logger.error({ err: error, repo: this.id }, "the repository's writer has halted");
    this.leadership.resign();
    const message = `this coordinator takes no writes to the repository until it is restarted, because ${error.message}`;
    this.#halted = new ComitiaError('unavailable', message);
    return this.#halted;
  }

  #onClose(lane: Lane, why: unknown): void {
    if (hasReason(why, 'fenced')) {
      this.leadership.observe(why.details.epoch);
      return;
    }
    const level = hasReason(why, 'unreachable') || !this.lanes.includes(lane) ? 'debug' : 'info';
    const fields = { repo: this.id, node: lane.node.name, why: messageOf(why) };
    this.deps.logger[level](fields, 'a replica has dropped out');
    void this.repairs.schedule(lane);
  }

  #wake(): void {
    this.lastUsed = performance.now();
    this.changed.notify();
    if (this.#working) return;
    this.#working = true;
    this.deps.routines.start('writing', this.#work());
  }

  async #work(): Promise<void> {
    while (this.#tasks.length > 0 || this.#queue.length > 0) {
      // Waiting tasks and rounds take turns, so neither can starve the other.
      for (const task of this.#tasks.splice(0)) await this.#lead(task.force).then(task.run, task.fail);
      try {
        if (this.#queue.length > 0) await this.#nextRound(await this.#lead(false));
      } catch (error) {
        this.#queue.fail(error);
      }
    }
    this.#working = false;
  }

  async #lead(force: boolean): Promise<Term> {
    if (this.#halted) throw this.#halted;
    const before = this.leadership.term;
    const term = await this.leadership.lead(force).catch((error: unknown) => Promise.reject(this.#haltIfBroken(error)));
    if (term === before) return term;
    this.#replicas = term.record.replicas;
    for (const lane of this.lanes) if (hasReason(lane.closedBecause, 'fenced')) lane.reopen();
    return term;
  }

  async #nextRound(term: Term): Promise<void> {
    const { record } = term;
    this.#queue.rejectWhere(({ type, forwarded, attachment }) => {
      // The sender of a forwarded write relies on the write never being applied after its epoch has ended.
      if (forwarded && forwarded.epoch !== record.epoch) return new Redirect(record);
      if (type === 'restore') return record.deletedAt === null ? notDeleted(record) : undefined;
      return record.deletedAt === null ? attachment?.lost : noSuchRepository(record.name);
    });
    if (this.#queue.length === 0) return;
    for (const lane of this.lanes) void this.repairs.schedule(lane, !this.#hasQuorum());
    const hasQuorum = this.#hasQuorum();
    this.leadership.noQuorumAt = hasQuorum ? undefined : record.generation;
    if (!hasQuorum) return this.#awaitQuorum();
    this.#queue.putBack(await this.runRound(term, this.#queue.take()));
  }

  #hasQuorum(): boolean {
    const { lanes, threshold } = this.electorate;
    return lanes.filter((lane) => !lane.problem).length >= threshold;
  }

  /**
   * Refuses the waiting writes at once if too many nodes are down, and after a while if the replicas do not catch up.
   */
  async #awaitQuorum(): Promise<void> {
    const { cluster } = this.deps;
    await cluster.requireQuorum(this.#replicas);
    if (this.#hasQuorum()) return;
    const problems = new Map(this.lanes.flatMap(({ node, problem }) => (problem ? [[node.name, problem]] : [])));
    this.#queue.fail(cluster.noQuorum(this.#replicas, problems), CATCH_UP_TIMEOUT_MS);
    if (this.#tasks.length === 0) await this.changed.wait(100);
  }
}
