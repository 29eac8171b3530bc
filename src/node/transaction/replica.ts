import type { Logger } from 'pino';
import { Condition, Semaphore } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { RefName } from '../../git/ref-name.js';
import { applyChanges, checksumOf, NO_CHECKSUM, RefTable } from '../../protocol/ref-table.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import { isSameState, type Report, type State } from '../../rpc/contract.js';
import type { ReplicaFolder, ReplicaJournal, ReplicaObjects, ReplicaRefFiles } from '../storage/interfaces.js';
import type { JournalRecord } from '../storage/journal.js';
import { RecentValues } from './recent-values.js';

const GAP_WAIT_MS = 60_000;

/** The round that has the repository's lock. Only a voted one may be given up without word of its fate. */
export type HeldRound =
  | {
      phase: 'voted';
      since: number;
      record: JournalRecord;
      moveObjectsIn(): Promise<void>;
      blame(gitSaid: string): number;
      release(): void;
    }
  | { phase: 'precommitted'; since: number; record: JournalRecord };

export function reportOf(
  condition: Report['condition'],
  facts: ReplicaMetadata | undefined,
  precommitted?: number,
): Report {
  const { generation = 0, checksum = NO_CHECKSUM, round = '' } = (condition !== 'missing' && facts) || {};
  return { condition, generation, checksum, round, precommitted };
}

/**
 * One repository on this node. `facts` and `refs` show the last committed round and change together, so reads need
 * no lock. Everything that writes runs inside `locked`.
 */
export class Replica {
  condition: Report['condition'] = 'missing';
  facts?: ReplicaMetadata;
  refs = new RefTable();
  /** The highest that this node has seen. */
  epoch = 0;
  round?: HeldRound;
  /** The reads and stages under way. */
  readers = 0;
  /** Of the folder that was loaded. */
  stamp?: string;
  hasUnsyncedRefs = false;
  readonly advanced = new Condition();
  /** Collects the values that refs get during a repack. Unset if the replica changes in any other way. */
  laterValues?: Set<string>;
  readonly recentValues = new RecentValues();
  /** Held by a repack, and by a verification. */
  readonly housekeeping = new Semaphore();
  readonly path: string;
  readonly files: ReplicaRefFiles;
  readonly objects: ReplicaObjects;
  readonly #lock = new Semaphore();
  #loaded = false;
  /** The ref files are right, but the disk took no writes when the journal was replayed to make them durable. */
  #owesReplay = false;

  constructor(
    readonly id: string,
    readonly folder: ReplicaFolder,
    readonly journal: ReplicaJournal,
    readonly logger: Logger,
  ) {
    this.path = folder.path;
    this.files = folder.files;
    this.objects = folder.objects;
  }

  get isLoaded(): boolean {
    return this.#loaded && this.stamp === this.folder.stamp();
  }

  /** A failure that nobody foresaw may have left memory and disk apart, so the replica is then loaded again. */
  locked<T>(task: () => Promise<T>): Promise<T> {
    return this.#lock.run(async () => {
      try {
        if (!this.isLoaded) await this.load();
        return await task();
      } catch (error) {
        if (!(error instanceof ComitiaError)) this.distrust();
        throw error;
      }
    });
  }

  /** Runs `task` on an intact replica, under the lock, while no round is held. A busy one has a gap after each commit. */
  async betweenRounds(task: () => Promise<void>, signal: AbortSignal): Promise<void> {
    const attempt = async (): Promise<boolean> => {
      if (this.round) return false;
      this.intactMetadata();
      await task();
      return true;
    };
    for (const began = performance.now(); !(await this.locked(attempt)); signal.throwIfAborted()) {
      if (performance.now() - began > GAP_WAIT_MS) throw new ComitiaError('unavailable', 'a round holds its replica');
      await this.advanced.wait(100, signal);
    }
  }

  distrust(): void {
    this.#loaded = false;
  }

  report(): Report {
    const precommitted = this.round?.phase === 'precommitted' ? this.round.record.facts.generation : undefined;
    return reportOf(this.condition, this.facts, precommitted);
  }

  isAt(state: State): boolean {
    if (state.generation === 0) return this.condition === 'missing' && !this.facts;
    return this.condition === 'intact' && this.facts !== undefined && isSameState(this.facts, state);
  }

  /** Throws unless the replica can serve. */
  intactMetadata(): ReplicaMetadata {
    if (this.condition !== 'intact' || !this.facts) throw this.behind();
    return this.facts;
  }

  behind(state?: State): ComitiaError {
    const at = `at generation ${this.facts?.generation}${state ? `, and ${state.generation} is needed` : ''}`;
    return new ComitiaError('unavailable', `its replica is ${this.condition === 'intact' ? at : this.condition}`, {
      reason: 'behind',
    });
  }

  /** Recovers from whatever a crash left, and takes the state from the disk alone. */
  async load(): Promise<void> {
    this.#loaded = false;
    this.laterValues = undefined;
    this.recentValues.clear();
    await this.folder.close();
    const { facts, unsynced, precommitted, epoch } = await this.journal.history(this.id);
    const stamp = this.folder.stamp();
    let found: { refs: Map<RefName, string>; checksum: string } | undefined;
    const failures: unknown[] = [];
    const postpone = (error: unknown): unknown => failures.push(error);
    if (stamp) {
      await this.folder.clearLocks();
      if (facts && unsynced.length > 0) await this.#replay(unsynced, facts).catch(postpone);
      found = await this.#readDisk();
    }
    const intact = facts !== undefined && found?.checksum === facts.checksum && !(await this.folder.isMarkedCorrupt());
    if (failures.length > 0 && !intact) throw failures[0];
    if (intact && unsynced.length > 0 && failures.length === 0)
      await this.journal.checkpoint(this.id, facts.generation).catch(postpone);

    this.condition = intact ? 'intact' : !stamp || (!facts && found?.refs.size === 0) ? 'missing' : 'damaged';
    this.facts = facts;
    this.refs = new RefTable(intact ? found?.refs : []);
    this.epoch = epoch;
    this.hold(precommitted && { phase: 'precommitted', since: performance.now(), record: precommitted });
    this.stamp = stamp;
    this.#owesReplay = this.hasUnsyncedRefs = failures.length > 0;
    this.#loaded = true;
    this.advanced.notify();
    if (this.condition === 'damaged')
      this.logger.warn({ repo: this.id }, 'the replica on disk is not what was committed');
  }

  /** Makes the empty repository of a replica that is missing. */
  async layOut(facts: ReplicaMetadata): Promise<void> {
    await this.folder.layOut(facts);
    this.stamp = this.folder.stamp();
  }

  /** Ends the round that is held, and holds `next` in its place. */
  hold(next: HeldRound | undefined): void {
    if (this.round?.phase === 'voted') this.round.release();
    this.round = next;
  }

  /** Notices refs that were changed behind the node's back. */
  async verify(): Promise<void> {
    if (this.condition === 'intact' && (await this.#readDisk())?.checksum === this.facts?.checksum) return;
    await this.load();
  }

  /** Writes the refs of a record that the journal has as committed, and then shows them to readers. */
  async apply({ facts, changes, passed = [] }: JournalRecord): Promise<void> {
    this.hold(undefined);
    try {
      await this.files.commit(this.refs, changes);
      if (facts.head !== this.facts?.head) await this.files.setHead(facts.head);
      this.refs.apply(changes);
      const values = new Set([...changes.flatMap(([, oid]) => oid ?? []), ...passed]);
      for (const oid of values) this.laterValues?.add(oid);
      this.recentValues.note(facts.generation, [...values]);
      this.facts = facts;
      this.condition = 'intact';
      this.hasUnsyncedRefs = true;
      this.advanced.notify();
    } catch (error) {
      this.logger.warn({ err: error, repo: this.id }, 'could not write the refs; replaying the journal');
      await this.load();
      this.intactMetadata();
    }
  }

  /** Syncs the refs, so that the journal can drop their records. */
  async checkpoint(): Promise<void> {
    if (!this.hasUnsyncedRefs || !this.facts) return;
    if (this.#owesReplay) return this.load();
    await this.files.sync(this.refs);
    await this.journal.checkpoint(this.id, this.facts.generation);
    this.hasUnsyncedRefs = false;
  }

  /** Sets the records' values, whatever the files hold. */
  async #replay(records: JournalRecord[], { head }: ReplicaMetadata): Promise<void> {
    const changes = new Map(records.flatMap((record) => record.changes));
    await this.files.setHead(head);
    await this.files.dropLooseFiles(changes.keys());
    const found = await this.#readDisk();
    if (found) await this.files.rewrite(applyChanges(found.refs, changes));
  }

  async #readDisk(): Promise<{ refs: Map<RefName, string>; checksum: string } | undefined> {
    const found = await this.folder.read();
    return found && { refs: found.refs, checksum: checksumOf(found.refs, found.head) };
  }
}
