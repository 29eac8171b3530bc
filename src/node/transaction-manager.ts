import { hash } from 'node:crypto';
import { setImmediate as breathe } from 'node:timers/promises';
import { ComitiaError } from '../common/errors.js';
import { isZeroOid } from '../git/object-id.js';
import { refToText } from '../git/ref-name.js';
import { isGitRefusal } from '../git/run.js';
import { factsBeforeCreation, Judge, type ObjectLookup } from '../refs/judge.js';
import { changesSomething, type Subtransaction, type Verdict } from '../refs/subtransaction.js';
import type { Ballot, Base, Calls, Read, Report, State } from '../rpc/contract.js';
import type { Journal } from './journal.js';
import { typesOf } from './objects.js';
import type { Quarantines } from './quarantine.js';
import type { Replica } from './replica.js';
import type { Replicas } from './replicas.js';
import type { Upkeep } from './upkeep.js';

/** A voted round has promised nothing, so giving it up is always safe. */
const VOTE_TIMEOUT_MS = 60_000;
const REPORT_AFTER_MS = 1000;
const MAX_REPORTED = 100;
/** A long round lets health checks through after this many subtransactions. */
const JUDGED_AT_ONCE = 2000;

/**
 * A node's side of the three phases. A round locks its repository from the vote until it is committed or aborted.
 * A precommitted round ends only on word from a coordinator, never on a timeout.
 */
export class TransactionManager {
  /** Repositories whose journal had a precommitted round at start-up, and that have not been asked about since. */
  readonly #inherited: Set<string>;

  constructor(
    readonly replicas: Replicas,
    readonly journal: Journal,
    readonly quarantines: Quarantines,
    readonly upkeep: Upkeep,
    inherited: string[],
  ) {
    this.#inherited = new Set(inherited);
  }

  /** Phase 1. Judges the subtransactions and locks the repository. It writes nothing of the round. */
  vote({ repo, round, base, subtransactions }: Calls['vote']['request']): Promise<Ballot> {
    return this.replicas.locked(repo, async (replica) => {
      await this.#follow(replica, base);
      if (!replica.isAt(base)) throw replica.behind(base);
      if (replica.round) throw fenced(replica);
      const created = subtransactions[0]?.create;
      const judge = new Judge(replica.refs, created ? factsBeforeCreation(created) : replica.intactFacts());
      const lookUp = await this.#lookUpObjects(replica, judge, subtransactions);
      const verdicts: Verdict[] = [];
      const digests: string[] = [];
      for (const subtransaction of subtransactions) {
        const verdict = judge.judge(subtransaction, lookUp);
        verdicts.push(verdict);
        // A refusal's wording may differ between releases, and its meaning may not.
        const meaning = verdict.refusal ? { ...verdict.refusal, message: undefined } : verdict.effect;
        digests.push(hash('sha256', JSON.stringify([meaning, judge.checksum])).slice(0, 32));
        if (verdicts.length % JUDGED_AT_ONCE === 0) await breathe();
      }
      if (!verdicts.some(({ effect }) => changesSomething(effect))) return { verdicts, digests };

      const record = { round, epoch: base.epoch, sequence: base.sequence, ...judge.result(round) };
      replica.round = {
        phase: 'voted',
        since: performance.now(),
        record,
        moveObjectsIn: () => this.#moveObjectsIn(replica, subtransactions, verdicts),
        blame: (gitSaid) =>
          verdicts.findIndex(({ effect }) =>
            effect?.updates.some(({ ref }) => gitSaid.includes(`'${refToText(ref)}'`)),
          ),
      };
      return { verdicts, digests, facts: record.facts };
    });
  }

  /** Phase 2. Once this returns, the node can finish the round even after a crash. */
  precommit(repo: string, id: string): Promise<void> {
    return this.replicas.locked(repo, async (replica) => {
      const { round } = replica;
      if (round?.record.round !== id) throw notHeld();
      if (round.phase === 'precommitted') return;
      const { facts, changes } = round.record;
      if (facts.generation === 1) await replica.layOut(facts);
      await round.moveObjectsIn();
      await replica.files.prepare(replica.refs, changes, facts).catch((error: unknown) => {
        const subtransaction = isGitRefusal(error) ? round.blame(error.exit.stderr) : -1;
        if (subtransaction < 0) throw error;
        replica.distrust();
        throw new ComitiaError('unavailable', (error as Error).message, { reason: 'objection', subtransaction });
      });
      await this.journal.precommit(repo, round.record);
      replica.round = { phase: 'precommitted', since: performance.now(), record: round.record };
    });
  }

  /** Phase 3. Only for a round that the store has decided. */
  commit(repo: string, id: string): Promise<void> {
    return this.replicas.locked(repo, async (replica) => {
      await this.#commitIfHeld(replica, id);
      if (replica.lastCommitted !== id) throw notHeld();
    });
  }

  /** Only for a round that can never be decided. */
  abort(repo: string, id: string): Promise<void> {
    return this.replicas.locked(repo, async (replica) => {
      if (replica.round?.record.round === id) await this.#abort(replica);
    });
  }

  inspect(repo: string, state: State): Promise<Report> {
    return this.replicas.locked(repo, async (replica) => {
      await replica.verify();
      await this.#learn(replica, state);
      return replica.report();
    });
  }

  settle(repo: string, base: Base): Promise<Report> {
    return this.replicas.locked(repo, async (replica) => {
      await replica.verify();
      await this.#follow(replica, base);
      return replica.report();
    });
  }

  /** Runs `task` once the replica has reached the state that the reader got from the store. */
  read<T>({ repo, state, waitMs }: Read, signal: AbortSignal, task: (replica: Replica) => Promise<T>): Promise<T> {
    return this.replicas.use(repo, async (replica) => {
      if (state.generation === 0) return task(replica);
      if (!replica.isLoaded || replica.round?.record.round === state.round) {
        await replica.locked(() => this.#learn(replica, state));
      }
      await replica.advanced.until(() => replica.intactFacts().generation >= state.generation, waitMs, signal);
      if (replica.intactFacts().generation <= state.generation && !replica.isAt(state)) throw replica.behind(state);
      return task(replica);
    });
  }

  /** Refuses a writer older than the newest one seen. */
  async fence(replica: Replica, epoch: number): Promise<void> {
    if (epoch < replica.epoch) throw fenced(replica);
    if (epoch > replica.epoch) await this.journal.fence(replica.id, epoch);
    replica.epoch = epoch;
  }

  /** The repositories whose precommitted round should have been resolved by now. */
  unresolved(): string[] {
    const overdue = this.#heldLongerThan('precommitted', REPORT_AFTER_MS).map((replica) => replica.id);
    return [...new Set([...overdue, ...this.#inherited])].slice(0, MAX_REPORTED);
  }

  async expireVotes(): Promise<void> {
    for (const { id, round } of this.#heldLongerThan('voted', VOTE_TIMEOUT_MS)) {
      await this.replicas.locked(id, async (replica) => {
        if (replica.round === round) await this.#abort(replica);
      });
    }
  }

  #heldLongerThan(phase: 'voted' | 'precommitted', ms: number): Replica[] {
    return this.replicas.open().filter(({ round }) => round?.phase === phase && performance.now() - round.since > ms);
  }

  /** Ends the held round if a decided state tells its fate. */
  async #learn(replica: Replica, state: State): Promise<void> {
    this.#inherited.delete(replica.id);
    await this.#commitIfHeld(replica, state.round);
    const held = replica.round?.record;
    if (held?.facts.generation === state.generation && held.round !== state.round) await this.#abort(replica);
  }

  /** A round from before the base's generation stays: it may have been decided, and a copy will supersede it. */
  async #follow(replica: Replica, base: Base): Promise<void> {
    await this.fence(replica, base.epoch);
    await this.#learn(replica, base);
    const held = replica.round?.record;
    if (held?.facts.generation !== base.generation + 1) return;
    if (held.epoch < base.epoch || held.sequence < base.sequence) await this.#abort(replica);
  }

  /** The journal hears first, so Git's files never hold a value that was not decided. */
  async #commitIfHeld(replica: Replica, id: string): Promise<void> {
    if (replica.round?.phase !== 'precommitted' || replica.round.record.round !== id) return;
    const { record } = replica.round;
    const isCreation = record.facts.generation === 1 && replica.stamp !== undefined;
    if (replica.condition !== (isCreation ? 'missing' : 'intact')) return;
    await this.journal.commit(replica.id, record.facts.generation);
    await replica.apply(record);
  }

  async #abort(replica: Replica): Promise<void> {
    if (replica.round?.phase === 'precommitted') {
      await replica.files.close();
      await this.journal.abort(replica.id);
    }
    replica.round = undefined;
  }

  async #lookUpObjects(replica: Replica, judge: Judge, subtransactions: Subtransaction[]): Promise<ObjectLookup> {
    const staged: ObjectLookup = (oid, id) => (id ? this.quarantines.get(id, replica).kinds.get(oid) : undefined);
    const wanted = new Set<string>();
    for (const { updates, quarantine } of subtransactions) {
      for (const update of updates) {
        for (const oid of judge.candidates(update.new)) if (!staged(oid, quarantine)) wanted.add(oid);
      }
    }
    const present = typesOf(await replica.objects.find([...wanted]));
    return (oid, id) => present.get(oid) ?? staged(oid, id);
  }

  async #moveObjectsIn(replica: Replica, subtransactions: Subtransaction[], verdicts: Verdict[]): Promise<void> {
    const accepted = new Map<string, Set<string>>();
    for (const [index, { quarantine }] of subtransactions.entries()) {
      if (!quarantine) continue;
      const tips = accepted.get(quarantine) ?? new Set();
      for (const update of verdicts[index]?.effect?.updates ?? []) if (!isZeroOid(update.new)) tips.add(update.new);
      accepted.set(quarantine, tips);
    }
    for (const [id, tips] of accepted) await this.quarantines.get(id, replica).moveIn(tips);
    if (accepted.size > 0) this.upkeep.notePacks(replica.id);
  }
}

function fenced({ epoch }: Replica): ComitiaError {
  return new ComitiaError('unavailable', `it follows another writer, of epoch ${epoch}`, { reason: 'fenced', epoch });
}

function notHeld(): ComitiaError {
  return new ComitiaError('unavailable', 'it no longer holds the round');
}
