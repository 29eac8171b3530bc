import type { LfsLogChange } from '../../api/lfs-objects.js';
import { type Deferred, deferred } from '../../common/async.js';
import type { ComitiaError, ErrorBody } from '../../common/errors.js';
import type { LfsEffect } from '../../protocol/lfs-judge.js';
import {
  type AppliedUpdate,
  changesSomething,
  type Effect,
  type Subtransaction,
  type Verdict,
} from '../../protocol/subtransaction.js';
import type { Decision, IdempotencyRecord, LogEntry } from '../../store/store.js';
import type { Trace } from '../telemetry/trace.js';
import type { Attachment, Outcome, Write, WriteResult } from './write.js';

/** Each failure costs a whole round, so a write that keeps failing is given up. */
const MAX_FAILED_ROUNDS = 8;

export interface QueuedWrite {
  write: Write;
  result: Deferred<WriteResult>;
  /** The subtransactions that have failed and are left out of further rounds, by their index in the write. */
  failed: Map<number, ComitiaError>;
  failedRounds: number;
  /** The subtransactions that the replicas refused in a round that was then aborted. */
  refused?: Subtransaction[];
  /** When the write began to wait for replicas to catch up. */
  blockedSince?: number;
}

export function toQueued(write: Write): QueuedWrite {
  return { write, result: deferred(), failed: new Map(), failedRounds: 0 };
}

function loggedOf({ added, reserved, dropped, locked, unlocked }: LfsEffect): LfsLogChange {
  return { added, reserved: reserved?.length, dropped, locked: locked?.path, unlocked: unlocked?.path };
}

/** The writes of one round, as one sequence of subtransactions. */
export class Batch {
  readonly subtransactions: Subtransaction[] = [];
  readonly attachments: Attachment[];
  readonly packs: Buffer[];

  constructor(readonly writes: QueuedWrite[]) {
    this.attachments = writes.flatMap(({ write }) => write.attachment ?? []);
    this.packs = writes.flatMap(({ write }) => write.pack ?? []);
    for (const { write, failed } of writes) {
      write.subtransactions.forEach((subtransaction, index) => {
        if (!failed.has(index)) this.subtransactions.push(subtransaction);
      });
    }
  }

  /**
   * What the store records with the decision. Each write that changes something gets a log entry, and also an
   * idempotency record if it has a key.
   */
  records(verdicts: Verdict[], outcome: Outcome): Pick<Decision, 'entries' | 'authors' | 'answers' | 'addedBytes'> {
    const authors: Decision['authors'] = [];
    const entries: LogEntry[] = [];
    const answers: IdempotencyRecord[] = [];
    let addedBytes = 0;
    for (const [{ write }, own] of this.#split(verdicts)) {
      const effects: Effect[] = own.map((verdict) => verdict.effect).filter(changesSomething);
      const [first] = effects;
      if (!first) continue;
      const { type, actor, pushOptions, forkOf, claim, known } = write;
      addedBytes += write.bytes ?? 0;
      // For the many small effects of a large push, `flatMap` would take ten times as long.
      const updates: AppliedUpdate[] = [];
      for (const effect of effects) for (const update of effect.updates) updates.push(update);
      const { name, protections, replicas } = first;
      const head = effects.find((effect) => effect.head !== undefined)?.head;
      const forwarded = write.forwarded && {
        id: write.forwarded.id,
        transaction: outcome.transaction,
        refusals: own.flatMap(({ refusal }, index): [number, ErrorBody][] => (refusal ? [[index, refusal]] : [])),
      };
      const lfs = first.lfs && !forkOf ? loggedOf(first.lfs) : undefined;
      entries.push({
        type,
        actor,
        updates,
        head,
        name,
        protections,
        replicas,
        lfs,
        public: first.public,
        forkOf,
        pushOptions,
        forwarded,
      });
      authors.push({
        actor,
        address: write.address,
        requestId: write.requestId,
        lockOwner: first.lfs?.unlocked?.owner,
      });
      if (claim) answers.push({ ...claim, outcome: { ...outcome, ...known } });
    }
    return { entries, authors, answers, addedBytes };
  }

  answer(verdicts: Verdict[], outcome: Outcome, committedOn: string[], trace: Trace): void {
    for (const [{ write, result }, own] of this.#split(verdicts)) {
      const changed = own.some(({ effect }) => changesSomething(effect));
      result.resolve({
        outcome: { ...outcome, ...write.known },
        verdicts: own,
        committedOn: changed ? committedOn : [],
        trace,
      });
    }
  }

  /**
   * Remembers the refused subtransactions. The next round votes on them again, but does not choose the default branch
   * from them.
   */
  noteRefusals(verdicts: Verdict[]): void {
    for (const [waiting, own] of this.#split(verdicts)) {
      waiting.refused = waiting.write.subtransactions.filter((_, index) => own[index]?.refusal);
    }
  }

  refused(): Set<Subtransaction> {
    return new Set(this.writes.flatMap(({ refused = [] }) => refused));
  }

  fail(error: unknown): void {
    for (const { result } of this.writes) result.reject(error);
  }

  /** Fails the subtransaction at `position` in the batch. Returns the writes that go into another round. */
  retryWithout(position: number, error: ComitiaError): QueuedWrite[] {
    const origin = this.#originOf(position);
    if (!origin) return this.retryAll(error);
    const { waiting, index } = origin;
    waiting.failed.set(index, error);
    const goesOn =
      waiting.failed.size < waiting.write.subtransactions.length && ++waiting.failedRounds < MAX_FAILED_ROUNDS;
    return goesOn ? this.writes : this.retryExcept((other) => other === waiting, error);
  }

  /** Returns the writes that get another try. The others fail with `error`. */
  retryAll(error: ComitiaError): QueuedWrite[] {
    return this.retryExcept((waiting) => ++waiting.failedRounds >= MAX_FAILED_ROUNDS, error);
  }

  /** Fails the writes that `fails` picks, and returns the others. */
  retryExcept(fails: (waiting: QueuedWrite) => boolean, error: ComitiaError): QueuedWrite[] {
    return this.writes.filter((waiting) => {
      if (!fails(waiting)) return true;
      waiting.result.reject(error);
      return false;
    });
  }

  #originOf(position: number): { waiting: QueuedWrite; index: number } | undefined {
    let left = position;
    for (const waiting of this.writes) {
      const index = waiting.write.subtransactions.findIndex((_, at) => !waiting.failed.has(at) && left-- === 0);
      if (index >= 0) return { waiting, index };
    }
    return undefined;
  }

  #split(verdicts: Verdict[]): [QueuedWrite, Verdict[]][] {
    let position = 0;
    return this.writes.map((waiting) => [
      waiting,
      waiting.write.subtransactions.map((_, index) => {
        const error = waiting.failed.get(index);
        return error ? { refusal: error.toBody() } : (verdicts[position++] as Verdict);
      }),
    ]);
  }
}
