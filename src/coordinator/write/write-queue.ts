import { type Deferred, deferred } from '../../common/async.js';
import { ComitiaError, type ErrorBody } from '../../common/errors.js';
import type { Limits } from '../../common/limits.js';
import { changesSomething, type Effect, type Subtransaction, type Verdict } from '../../protocol/subtransaction.js';
import type { IdempotencyRecord, LogEntry } from '../../store/store.js';
import type { Trace } from '../telemetry/trace.js';
import type { Attachment, Outcome, Write, WriteResult } from './write.js';

const WRITES_PER_ROUND = 1000;
/** A write joins a round only while the round stays under this. A larger write goes alone. */
const UPDATES_PER_ROUND = 20_000;
/** Of inline packs, in base64. */
const PACK_CHARACTERS_PER_ROUND = 4 * 2 ** 20;
/** Each failure costs a whole round, so a write that keeps failing is given up. */
const MAX_SETBACKS = 8;

/** These need no other write's verdict to rest on, or need particular replicas. */
const ALONE = new Set<Write['type']>(['create', 'rename', 'head', 'delete', 'restore', 'protect', 'git', 'mirror']);

export interface Waiting {
  write: Write;
  result: Deferred<WriteResult>;
  /** Subtransactions that have been taken out of the rounds, by their index in the write. */
  failed: Map<number, ComitiaError>;
  setbacks: number;
  /** Those that a vote refused in a round that was then given up. */
  refused?: Subtransaction[];
  /** Since when it has been waiting for replicas to catch up. */
  blockedSince?: number;
}

export function waitingFor(write: Write): Waiting {
  return { write, result: deferred(), failed: new Map(), setbacks: 0 };
}

/** A repository's waiting writes, in order of arrival. */
export class WriteQueue {
  readonly #waiting: Waiting[] = [];

  constructor(readonly limits: Limits) {}

  get length(): number {
    return this.#waiting.length;
  }

  add(write: Write): Promise<WriteResult> {
    const limit = this.limits.waitingWrites;
    if (this.#waiting.length >= limit) {
      throw new ComitiaError(
        'overloaded',
        `the repository has reached the limit of ${limit} waiting writes (--max-waiting-writes)`,
      );
    }
    const waiting = waitingFor(write);
    this.#waiting.push(waiting);
    return waiting.result.promise;
  }

  /** The writes that go together in the next round. */
  take(): Batch {
    let count = 0;
    let updates = 0;
    let packed = 0;
    const keys = new Set<string>();
    for (const { write } of this.#waiting) {
      // A retry through another coordinator can meet its first attempt here, and the store takes each key once.
      if (write.claim && keys.has(write.claim.id)) break;
      if (write.claim) keys.add(write.claim.id);
      for (const subtransaction of write.subtransactions) updates += subtransaction.updates.length;
      packed += write.pack?.length ?? 0;
      if (count > 0 && (ALONE.has(write.type) || updates > UPDATES_PER_ROUND || packed > PACK_CHARACTERS_PER_ROUND))
        break;
      if (++count === WRITES_PER_ROUND || ALONE.has(write.type)) break;
    }
    return new Batch(this.#waiting.splice(0, count));
  }

  /** For another round, ahead of the writes that came later. */
  putBack(writes: Waiting[]): void {
    this.#waiting.unshift(...writes);
  }

  /** Fails each write for which `objection` has an error. */
  dismiss(objection: (write: Write) => Error | undefined): void {
    for (const waiting of this.#waiting.splice(0)) {
      const error = objection(waiting.write);
      if (error) waiting.result.reject(error);
      else this.#waiting.push(waiting);
    }
  }

  /** Fails the writes that have been blocked for `patienceMs`. */
  fail(error: unknown, patienceMs = 0): void {
    const now = performance.now();
    for (const waiting of this.#waiting.splice(0)) {
      waiting.blockedSince ??= now;
      if (now - waiting.blockedSince >= patienceMs) waiting.result.reject(error);
      else this.#waiting.push(waiting);
    }
  }
}

/** The writes of one round, as one sequence of subtransactions. */
export class Batch {
  readonly subtransactions: Subtransaction[] = [];
  readonly attachments: Attachment[];
  readonly packs: string[];
  readonly #origins: { waiting: Waiting; index: number }[] = [];

  constructor(readonly writes: Waiting[]) {
    this.attachments = writes.flatMap(({ write }) => write.attachment ?? []);
    this.packs = writes.flatMap(({ write }) => write.pack ?? []);
    for (const waiting of writes) {
      for (const [index, subtransaction] of waiting.write.subtransactions.entries()) {
        if (waiting.failed.has(index)) continue;
        this.subtransactions.push(subtransaction);
        this.#origins.push({ waiting, index });
      }
    }
  }

  /** What the decision records: an entry for each write that changes something, and its answer if it has a key. */
  records(verdicts: Verdict[], outcome: Outcome): { entries: LogEntry[]; answers: IdempotencyRecord[] } {
    const entries: LogEntry[] = [];
    const answers: IdempotencyRecord[] = [];
    for (const [{ write }, own] of this.#split(verdicts)) {
      const effects: Effect[] = own.map((verdict) => verdict.effect).filter(changesSomething);
      const [first] = effects;
      if (!first) continue;
      const { type, actor, pushOptions, claim, known } = write;
      const updates = effects.flatMap((effect) => effect.updates);
      const { name, protections, replicas } = first;
      const head = effects.find((effect) => effect.head !== undefined)?.head;
      const forwarded = write.forwarded && {
        id: write.forwarded.id,
        transaction: outcome.transaction,
        refusals: own.flatMap(({ refusal }, index): [number, ErrorBody][] => (refusal ? [[index, refusal]] : [])),
      };
      entries.push({ type, actor, updates, head, name, protections, replicas, pushOptions, forwarded });
      if (claim) answers.push({ ...claim, outcome: { ...outcome, ...known } });
    }
    return { entries, answers };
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

  /** The next round asks for these again, but does not rest the choice of a default branch on them. */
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

  /** Fails one subtransaction. Returns the writes that go into another round. */
  without(position: number, error: ComitiaError): Waiting[] {
    const origin = this.#origins[position];
    if (!origin) return this.again(error);
    const { waiting, index } = origin;
    waiting.failed.set(index, error);
    const goesOn = waiting.failed.size < waiting.write.subtransactions.length && ++waiting.setbacks < MAX_SETBACKS;
    return goesOn ? this.writes : this.except((other) => other === waiting, error);
  }

  /** Returns the writes that get another try. The others fail with `error`. */
  again(error: ComitiaError): Waiting[] {
    return this.except((waiting) => ++waiting.setbacks >= MAX_SETBACKS, error);
  }

  /** Fails the writes that `fails` picks, and returns the others. */
  except(fails: (waiting: Waiting) => boolean, error: ComitiaError): Waiting[] {
    return this.writes.filter((waiting) => {
      if (!fails(waiting)) return true;
      waiting.result.reject(error);
      return false;
    });
  }

  #split(verdicts: Verdict[]): [Waiting, Verdict[]][] {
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
