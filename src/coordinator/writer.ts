import { Condition, deferred, ignore } from '../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../common/errors.js';
import type { RepositoryRecord } from '../store/store.js';
import { carry, type Term } from './carry.js';
import type { Coordinator } from './coordinator.js';
import { Lane } from './lane.js';
import { repair } from './repair.js';
import type { Write, WriteResult } from './write.js';
import { WriteQueue } from './write-queue.js';

/** How long a write waits for replicas that are up to catch up, when it has no quorum without them. */
const CATCH_UP_PATIENCE_MS = 10_000;
const REPAIR_RETRY_MS = 500;

export function noSuchRepository(name: string): ComitiaError {
  return new ComitiaError('not_found', `there is no repository ${name}`, { reason: 'repository' });
}

/** The one place where this coordinator changes a repository: a queue of writes, carried one round at a time. */
export class Writer {
  readonly id: string;
  readonly lanes: Lane[];
  lastUsed = performance.now();
  readonly #replicas: string[];
  readonly #queue: WriteQueue;
  readonly #between: { run(term: Term): Promise<void>; fail(error: unknown): void }[] = [];
  readonly #repairs = new Map<Lane, Promise<void>>();
  readonly #repairFailedAt = new Map<Lane, number>();
  readonly #news = new Condition();
  #term?: Term;
  /** The highest epoch that a node has fenced this writer with. */
  #rivalEpoch = 0;
  #expected = 0;
  #working = false;

  constructor(
    readonly coordinator: Coordinator,
    { id, replicas }: RepositoryRecord,
  ) {
    this.id = id;
    this.#replicas = replicas;
    this.#queue = new WriteQueue(coordinator.options.limits);
    this.lanes = replicas.map(
      (name) => new Lane(coordinator.cluster.node(name), (lane, why) => this.#onClose(lane, why)),
    );
  }

  get isIdle(): boolean {
    return !this.#working && this.#repairs.size === 0 && !this.lanes.some((lane) => lane.isBusy);
  }

  async submit(write: Write): Promise<WriteResult> {
    const result = this.#queue.add(write);
    this.#wake();
    return result;
  }

  /** Runs `task` while no round does. Writes wait for it. */
  betweenRounds<T>(task: (term: Term) => T | Promise<T>): Promise<T> {
    const result = deferred<T>();
    const run = (term: Term): Promise<void> => Promise.resolve(term).then(task).then(result.resolve, result.reject);
    this.#between.push({ run, fail: result.reject });
    this.#wake();
    return result.promise;
  }

  /** Makes sure that the next round or task starts from a state no older than `generation`. */
  expect(generation: number): void {
    this.#expected = Math.max(this.#expected, generation);
  }

  /** Waits for replicas that are up to catch up, if there is no quorum without them. */
  async gatherQuorum(): Promise<void> {
    await this.coordinator.cluster.requireQuorum(this.#replicas);
    for (const lane of this.lanes) void this.mend(lane);
    await this.#news.until(() => this.#hasQuorum(), CATCH_UP_PATIENCE_MS);
  }

  /** Finds out whether a replica is current, and repairs it if not. A busy lane finds out by itself. */
  async check(lane: Lane): Promise<void> {
    if (lane.isOpen && !lane.isBusy) {
      const { checked } = await this.betweenRounds(({ base }) => ({
        checked: lane.run(async (signal) => {
          const { generation, checksum, condition } = await lane.node.call('settle', { repo: this.id, base }, signal);
          if (generation === base.generation && checksum === base.checksum && condition !== 'damaged') return;
          throw new ComitiaError('unavailable', `its replica is ${condition}, at generation ${generation}`);
        }),
      }));
      await checked.catch(ignore);
    }
    await this.mend(lane);
  }

  /** Repairs the replica of a closed lane, if its node is up. It never rejects. */
  mend(lane: Lane): Promise<void> {
    const { logger, routines, upkeep } = this.coordinator;
    const resting = performance.now() - (this.#repairFailedAt.get(lane) ?? -REPAIR_RETRY_MS) < REPAIR_RETRY_MS;
    if (!this.#repairs.has(lane) && !lane.isOpen && lane.node.healthy && !resting && !routines.signal.aborted) {
      const repairing = repair(this.coordinator, this, lane)
        .catch((error: unknown) => {
          this.#noteFence(error);
          this.#repairFailedAt.set(lane, performance.now());
          upkeep.sweepSoon();
          const level = hasReason(error, 'unreachable') || routines.signal.aborted ? 'debug' : 'warn';
          logger[level]({ repo: this.id, node: lane.node.name, why: messageOf(error) }, 'could not repair a replica');
        })
        .finally(() => {
          this.#repairs.delete(lane);
          this.#news.notify();
          // It may have closed again while this repair was ending.
          if (!lane.isOpen) upkeep.sweepSoon();
        });
      this.#repairs.set(lane, repairing);
      routines.start('repair', repairing);
    }
    return this.#repairs.get(lane) ?? Promise.resolve();
  }

  #onClose(lane: Lane, why: unknown): void {
    const level = hasReason(why, 'unreachable') ? 'debug' : 'info';
    this.coordinator.logger[level](
      { repo: this.id, node: lane.node.name, why: messageOf(why) },
      'a replica has dropped out',
    );
    this.#noteFence(why);
    void this.mend(lane);
  }

  #noteFence(error: unknown): void {
    if (!hasReason(error, 'fenced')) return;
    this.#rivalEpoch = Math.max(this.#rivalEpoch, error.details.epoch as number);
    if (this.#term && this.#term.base.epoch <= this.#rivalEpoch) this.#term = undefined;
  }

  #wake(): void {
    this.lastUsed = performance.now();
    this.#news.notify();
    if (this.#working) return;
    this.#working = true;
    this.coordinator.routines.start('writing', this.#work());
  }

  async #work(): Promise<void> {
    while (this.#between.length > 0 || this.#queue.length > 0) {
      try {
        // A round follows the tasks that are waiting, so neither kind can starve the other.
        for (let tasks = this.#between.length; tasks > 0; tasks--) {
          const term = await this.#lead();
          await this.#between.shift()?.run(term);
        }
        if (this.#queue.length > 0) await this.#nextRound(await this.#lead());
      } catch (error) {
        for (const task of this.#between.splice(0)) task.fail(error);
        this.#queue.fail(error);
      }
    }
    this.#working = false;
  }

  /** Becomes the repository's writer, unless it still is as far as it knows. */
  async #lead(): Promise<Term> {
    const { store, vetting, routines } = this.coordinator;
    routines.signal.throwIfAborted();
    await vetting.check(this.id, this.#replicas);
    if (this.#term && this.#term.base.generation >= this.#expected) return this.#term;
    let record: RepositoryRecord | undefined;
    while (!record) {
      const { epoch = 0 } = (await store.byId(this.id)) ?? {};
      record = await store.raiseEpoch(this.id, epoch, Math.max(epoch, this.#rivalEpoch) + 1, null);
    }
    const term = termOf(record, 0);
    this.#term = term;
    return term;
  }

  async #nextRound(term: Term): Promise<void> {
    if (term.record.deletedAt !== null) return this.#queue.fail(noSuchRepository(term.record.name));
    for (const lane of this.lanes) void this.mend(lane);
    if (!this.#hasQuorum()) return this.#awaitQuorum();
    const { record, again } = await carry(this.coordinator, term, this.lanes, this.#queue.take());
    this.#queue.putBack(again);
    if (this.#term === term) this.#term = record && termOf(record, term.base.sequence + 1);
    if (record?.generation !== term.record.generation) this.coordinator.decisions.notify();
  }

  #hasQuorum(): boolean {
    return this.lanes.filter((lane) => !lane.problem).length >= this.coordinator.cluster.threshold(this.lanes.length);
  }

  /** Refuses the waiting writes at once if too many nodes are down, and after a while if they do not catch up. */
  async #awaitQuorum(): Promise<void> {
    const { cluster } = this.coordinator;
    try {
      await cluster.requireQuorum(this.#replicas);
    } catch (error) {
      return this.#queue.fail(error);
    }
    if (this.#hasQuorum()) return;
    const problems = new Map(this.lanes.flatMap(({ node, problem }) => (problem ? [[node.name, problem]] : [])));
    this.#queue.fail(cluster.noQuorum(this.#replicas, problems), CATCH_UP_PATIENCE_MS);
    if (this.#between.length === 0) await this.#news.wait(100);
  }
}

function termOf(record: RepositoryRecord, sequence: number): Term {
  const { epoch, generation, checksum, round } = record;
  return { record, base: { epoch, sequence, generation, checksum, round } };
}
