import { setTimeout as sleep } from 'node:timers/promises';
import { atMost, ignore } from '../../common/async.js';
import { invariant } from '../../common/invariant.js';
import type { Routines } from '../../common/routines.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Peers } from '../cluster/peers.js';
import { contested, noSuchRepository } from '../errors.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';
import { baseOf, epochAbove, Redirect, type Term } from './term.js';

/**
 * The longest random pause before retaking a repository that was just lost. It lets two coordinators that cannot reach
 * each other take turns, instead of fencing each other for ever.
 */
const MAX_YIELD_MS = 50;
const MAX_ATTEMPTS = 20;
/** How long a live writer may take to finish its rounds before it is fenced anyway. */
const HAND_OVER_MS = 5000;
/** How long a coordinator that lacks a quorum leaves a fenced repository to the recovery that has fenced it. */
const RECOVERY_WAIT_MS = 5000;
const RECOVERY_POLL_MS = 100;

export interface LeadershipDeps {
  store: Store;
  routines: Routines;
  rollbackGuard: StoreRollbackGuard;
  peers: Peers;
}

/**
 * Tracks whether this coordinator is a repository's writer, and takes over when needed. Taking over is always safe. The
 * rest of this class only keeps coordinators from fencing each other again and again.
 */
export class Leadership {
  /** The generation at which the last write found no quorum, if it found none. */
  noQuorumAt?: number;
  #term?: Term;
  /** The highest epoch that the store or a node has shown. */
  #epoch = 0;
  /** The epoch whose writer is taken over from even if it is alive. See `overrule`. */
  #overruled = -1;
  #lostAt = Number.NEGATIVE_INFINITY;

  constructor(
    readonly deps: LeadershipDeps,
    readonly id: string,
  ) {}

  /**
   * The current term, if this coordinator believes that it is the writer. Only the store's answer to a decision is
   * certain.
   */
  get term(): Term | undefined {
    return this.#term?.era === this.deps.store.era ? this.#term : undefined;
  }

  observe(epoch: number): void {
    this.#epoch = Math.max(this.#epoch, epoch);
    if (this.#term && this.#term.base.epoch < epoch) this.advance(this.#term, undefined);
  }

  /** Returns the term that it had. Two writers must never share a term, since they would repeat its sequence numbers. */
  resign(): Term | undefined {
    const { term } = this;
    this.#term = undefined;
    return term;
  }

  /** Goes on with a term from which this coordinator's previous writer of the repository has resigned. */
  resume(term: Term): void {
    this.#term = term;
  }

  /** Stops deferring to the writer of this epoch: this coordinator will take over even if that writer is alive. */
  overrule(epoch: number): void {
    this.#overruled = epoch;
  }

  /**
   * Moves the term on to the record that a round has left, with the next sequence number. Without a record, the term
   * ends.
   */
  advance(term: Term, record: RepositoryRecord | undefined): void {
    if (this.#term !== term) return;
    invariant(!record || record.epoch === term.base.epoch, 'a term has one epoch');
    this.#term = record && { record, base: baseOf(record, term.base.sequence + 1), era: term.era };
    if (!record) this.#lostAt = performance.now();
  }

  async defersTo({ writer, epoch }: RepositoryRecord): Promise<boolean> {
    if (writer === null || epoch === this.#overruled || this.term) return false;
    return this.deps.peers.isLive(writer);
  }

  /**
   * Makes this coordinator the writer, if it is not already. If another writer is alive, it throws a `Redirect` unless
   * `force` is set.
   */
  async lead(force: boolean): Promise<Term> {
    const { store, rollbackGuard, peers, routines } = this.deps;
    routines.signal.throwIfAborted();
    if (this.term) this.observe((await rollbackGuard.check(this.term.record)).epoch);
    if (this.term) return this.term;
    const patientUntil = performance.now() + RECOVERY_WAIT_MS;
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      const { era } = store;
      const found = await this.#recordAfterRecovery(patientUntil);
      // The check may read the record again, and find it purged.
      const record = found && !found.purged ? await rollbackGuard.check(found) : found;
      if (!record || record.purged) throw noSuchRepository(`id:${this.id}`);
      const defers = await this.defersTo(record);
      if (defers && !force) throw new Redirect(record);
      const address = record.writer ?? '';
      const writer = defers ? peers.channelTo(address) : undefined;
      const handOver = writer?.call('handOver', { repo: this.id, epoch: record.epoch });
      if (handOver) await atMost(HAND_OVER_MS, peers.answerFrom(address, handOver));
      const hasRival = record.writer !== null && record.writer !== peers.address;
      if (hasRival && !writer && performance.now() - this.#lostAt < MAX_YIELD_MS)
        await sleep(Math.random() * MAX_YIELD_MS);
      const raised = await store.raiseEpoch(
        this.id,
        record.epoch,
        epochAbove(record.epoch, this.#epoch),
        peers.address,
      );
      if (!raised || era !== store.era) continue;
      invariant(raised.epoch > record.epoch, 'a takeover raises the epoch');
      this.#term = { record: raised, base: baseOf(raised), era };
      writer?.call('tookOver', { repo: this.id, epoch: raised.epoch }).catch(ignore);
      return this.#term;
    }
    throw contested();
  }

  /**
   * Reads the record. A recovery, such as accepting data loss, fences the writer without naming a new one, and fails if
   * anyone takes over before its decision. Writes that have no quorum anyway therefore wait for that decision.
   */
  async #recordAfterRecovery(patientUntil: number): Promise<RepositoryRecord | undefined> {
    const { store, routines } = this.deps;
    let record = await store.byId(this.id);
    while (record?.writer === null && record.generation === this.noQuorumAt && performance.now() < patientUntil) {
      await sleep(RECOVERY_POLL_MS);
      routines.signal.throwIfAborted();
      record = await store.byId(this.id);
    }
    return record;
  }
}
