import { hash } from 'node:crypto';
import type { Principal } from '../../access/grant.js';
import type { Actor } from '../../api/types.js';
import { ignore } from '../../common/async.js';
import { ComitiaError, type ErrorCode, messageOf } from '../../common/errors.js';
import type { IdempotencyKey, IdempotencyRecord, Store } from '../../store/store.js';
import type { Outcome } from './write.js';

export interface Caller extends Principal {
  /** Present when the request has an idempotency key. */
  claim?: IdempotencyKey;
}

/** Builds the key for a request. Requests count as the same if their `fingerprint` is equal. */
export function idempotencyKeyFor(actor: Actor, key: string, fingerprint: string): IdempotencyKey {
  return { id: hash('sha256', JSON.stringify([actor.tokenId, key])), fingerprint };
}

const MAX_IN_DOUBT = 10_000;

/** These errors are not a final answer, so they are not recorded, and a retry runs the write again. */
const TRANSIENT_ERRORS = new Set<ErrorCode>(['overloaded', 'no_quorum', 'unavailable', 'outcome_unknown', 'internal']);

/**
 * Wraps `present` so that its errors become `outcome_unknown`. The write has ended by then, and the client must not
 * conclude that it was not applied.
 */
function withUnknownOnError<Outcome, Body>(
  present: (outcome: Outcome) => Body | Promise<Body>,
): (outcome: Outcome) => Promise<Body> {
  return async (outcome) => {
    try {
      return await present(outcome);
    } catch (error) {
      throw new ComitiaError(
        'outcome_unknown',
        `the write has ended, but its result cannot be read: ${messageOf(error)}`,
      );
    }
  };
}

/**
 * Applies a write at most once for its idempotency key, and replays the first answer to every retry. The outcome of an
 * applied write is recorded by the round's decision. Any other answer is recorded here, under the same unique key, so
 * only one of the two records can exist.
 */
export class Idempotency {
  readonly #underWay = new Map<string, Promise<unknown>>();
  /** The keys whose earlier attempt may still be applied, as far as this coordinator knows. The oldest is first. */
  readonly #inDoubt = new Set<string>();
  readonly #undecided = new WeakSet<IdempotencyKey>();

  /** `confirm` resolves once a majority of a repository's replicas have committed a decided write. */
  constructor(
    readonly store: Store,
    readonly confirm: (outcome: Outcome) => Promise<unknown>,
  ) {}

  /** Notes that the write with this key changed nothing, so that no decision has recorded the key. */
  noteUndecided(claim: IdempotencyKey): void {
    this.#undecided.add(claim);
  }

  /**
   * Runs a write, unless the caller's key already has an answer. `run` must pass the caller's `claim` on to the write.
   * `present` turns the write's outcome into the answer.
   */
  once<Outcome, Body>(
    { claim }: Caller,
    run: () => Promise<Outcome>,
    present: (outcome: Outcome) => Body | Promise<Body>,
  ): Promise<Body> {
    const show = withUnknownOnError(present);
    if (!claim) return run().then(show);
    const before = this.#underWay.get(claim.id)?.catch(ignore);
    const result = Promise.resolve(before).then(() => this.#keepingDoubt(claim, this.#answer(claim, run, show)));
    this.#underWay.set(claim.id, result);
    return result.finally(() => {
      if (this.#underWay.get(claim.id) === result) this.#underWay.delete(claim.id);
    });
  }

  /** Replays the answer that is recorded for the key, or returns undefined if there is none. It never runs a write. */
  async repeat<Outcome, Body>(
    claim: IdempotencyKey,
    present: (outcome: Outcome) => Body | Promise<Body>,
  ): Promise<Body | undefined> {
    await this.#underWay.get(claim.id)?.catch(ignore);
    const answer = await this.#earlier(claim);
    return answer && this.#reply(claim, answer, withUnknownOnError(present));
  }

  /**
   * For a write that no round records, such as a revocation: returns what the first attempt with the caller's key set
   * out to do, or records what `make` returns. A retry after an unknown outcome then finishes that same write, and is
   * not refused because the first attempt has succeeded.
   */
  async plan<Plan>({ claim }: Caller, make: () => Plan | Promise<Plan>): Promise<Plan> {
    if (!claim) return make();
    const key = { ...claim, id: hash('sha256', `plan ${claim.id} ${claim.fingerprint}`) };
    const earlier = await this.store.answer(key.id);
    if (earlier) {
      this.#noteDoubt(claim);
      return earlier.outcome as Plan;
    }
    const recorded = await this.store.remember({ ...key, outcome: await make() }).catch((error: unknown) => {
      // The write itself has not begun.
      throw new ComitiaError('unavailable', messageOf(error));
    });
    return recorded.outcome as Plan;
  }

  /** An outage that turns a retry away does not show that the first attempt will never be applied. */
  async #keepingDoubt<Body>(claim: IdempotencyKey, answer: Promise<Body>): Promise<Body> {
    try {
      const body = await answer;
      this.#inDoubt.delete(claim.id);
      return body;
    } catch (error) {
      const { code, message } = ComitiaError.from(error);
      if (code === 'outcome_unknown') this.#noteDoubt(claim);
      if (code !== 'unavailable' || !this.#inDoubt.has(claim.id)) throw error;
      throw new ComitiaError(
        'outcome_unknown',
        `an earlier attempt with this key may still be applied, and ${message}`,
      );
    }
  }

  #noteDoubt({ id }: IdempotencyKey): void {
    const [oldest = id] = this.#inDoubt.add(id);
    if (this.#inDoubt.size > MAX_IN_DOUBT) this.#inDoubt.delete(oldest);
  }

  async #answer<Outcome, Body>(
    claim: IdempotencyKey,
    run: () => Promise<Outcome>,
    show: (outcome: Outcome) => Promise<Body>,
  ): Promise<Body> {
    return this.#reply(claim, (await this.#earlier(claim)) ?? (await this.#run(claim, run)), show);
  }

  async #reply<Outcome, Body>(
    claim: IdempotencyKey,
    first: IdempotencyRecord,
    show: (outcome: Outcome) => Promise<Body>,
  ): Promise<Body> {
    for (let answer = first; ; ) {
      const { fingerprint, reply, outcome } = answer;
      if (fingerprint !== claim.fingerprint) {
        throw new ComitiaError('idempotency_mismatch', 'this idempotency key has been used for another request');
      }
      if (reply && 'error' in reply) throw ComitiaError.fromBody(reply.error);
      if (reply) return reply.body as Body;
      const replied = { ...answer, reply: { body: await show(outcome as Outcome) } };
      answer = await this.store.remember(replied).catch((error: unknown) => {
        // The write has succeeded, and a failure of the store now does not change that.
        if (!this.#undecided.has(claim)) return replied;
        // Nothing is recorded for the key, so another attempt with it may have been applied, or may still be.
        throw new ComitiaError('outcome_unknown', `the key's answer could not be recorded: ${messageOf(error)}`);
      });
    }
  }

  async #earlier({ id }: IdempotencyKey): Promise<IdempotencyRecord | undefined> {
    const answer = await this.store.answer(id);
    return answer && this.#confirmed(answer);
  }

  /** Waits until a majority has committed the write, if the write was decided but has never been answered. */
  async #confirmed(answer: IdempotencyRecord): Promise<IdempotencyRecord> {
    if (answer.reply) return answer;
    await this.confirm(answer.outcome as Outcome).catch((error: unknown) => {
      throw new ComitiaError('outcome_unknown', `the write was decided, but ${messageOf(error)}`);
    });
    return answer;
  }

  async #run(claim: IdempotencyKey, run: () => Promise<unknown>): Promise<IdempotencyRecord> {
    try {
      return { ...claim, outcome: await run() };
    } catch (caught) {
      const error = ComitiaError.from(caught);
      if (!TRANSIENT_ERRORS.has(error.code)) {
        return this.#confirmed(await this.store.remember({ ...claim, reply: { error: error.toBody() } }));
      }
      // An earlier attempt, through a coordinator that is fenced by now, may have been decided meanwhile.
      const earlier = error.code === 'outcome_unknown' ? undefined : await this.#earlier(claim);
      if (earlier) return earlier;
      throw error;
    }
  }
}
