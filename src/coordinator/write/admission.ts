import { setTimeout as sleep } from 'node:timers/promises';
import { authorizeRefs } from '../../access/authorize.js';
import type { Grant } from '../../access/grant.js';
import { ComitiaError, type ErrorBody } from '../../common/errors.js';
import { invariant } from '../../common/invariant.js';
import { Slices } from '../../common/slices.js';
import { addedBy } from '../../git/pack.js';
import { type RefName, refField } from '../../git/ref-name.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import type { RepositoryRecord } from '../../store/store.js';
import { growthOf, type Quotas } from '../policy/quotas.js';
import { checksContent, type Review, type ReviewDeps, type ReviewedWrite, reviewWrite } from '../policy/review.js';
import type { Caller } from './idempotency.js';
import type { WriteRouter } from './router.js';
import type { Derive, Write, WriteResult } from './write.js';

const UPDATES_AT_ONCE = 200;
/** How often a write is reviewed again because its refs have moved since the last review. */
const MAX_RACES = 30;
const MAX_PAUSE_MS = 1000;

/** A write without its subtransactions, together with the rights of the client that asks for it. */
export type WriteRequest = Omit<Write, 'subtransactions'> & Caller;

/**
 * The one step between a client's write and the queue. Operations have no other way to write, so grants and
 * policies hold for pushes, ref writes, commits, commands and changes of settings alike.
 */
export class Admission {
  readonly #router: WriteRouter;
  readonly #deps: ReviewDeps & { quotas: Quotas };

  constructor(router: WriteRouter, deps: ReviewDeps & { quotas: Quotas }) {
    this.#router = router;
    this.#deps = deps;
  }

  /**
   * Holds a write against its grant, which may throw, and against the policies. `submit` does this itself. Call it first
   * to learn the result before anything is created, and pass the result on, so that no hook runs twice.
   */
  async review(record: RepositoryRecord, subtransactions: Subtransaction[], write: ReviewedWrite): Promise<Review> {
    const began = performance.now();
    const slices = new Slices();
    for (const subtransaction of subtransactions) {
      const { updates } = subtransaction;
      for (let start = 0; start === 0 || start < updates.length; start += UPDATES_AT_ONCE) {
        admit(write.grant, record, { ...subtransaction, updates: updates.slice(start, start + UPDATES_AT_ONCE) });
        if (slices.due) await slices.pause();
      }
    }
    const review = await reviewWrite(this.#deps, record, subtransactions, write);
    if (review.length > 0 && review.every(({ refusal }) => refusal))
      this.#router.noteRefused(write, performance.now() - began);
    return review;
  }

  /** Whether the review of a write to this ref looks at its content, and so takes a while. */
  checksContent(record: RepositoryRecord, ref: RefName): Promise<boolean> {
    return checksContent(this.#deps, record, ref);
  }

  /** Submits a write. Each subtransaction gets its own verdict in the result, and a refusal does not throw. */
  async submit(
    record: RepositoryRecord,
    subtransactions: Subtransaction[],
    request: WriteRequest,
    reviewed?: Review,
  ): Promise<WriteResult> {
    const review = reviewed ?? (await this.review(record, subtransactions, request));
    const { grant: _, ...write } = request;
    if (review.length === 0) return this.#submitWithinQuotas(record, { ...write, subtransactions });

    const slices = new Slices();
    const allowed: Subtransaction[] = [];
    await slices.forEach(subtransactions.entries(), ([index, subtransaction]) => {
      if (!review[index]?.refusal) allowed.push({ ...subtransaction, ...review[index] });
    });
    // A replica takes a small pack in whole, unless it has itself refused a part of the write.
    invariant(!write.pack || [0, review.length].includes(allowed.length), 'a partly refused write has a staged pack');
    const outcome = { repoId: record.id, transaction: '', generation: record.generation };
    const result =
      allowed.length > 0
        ? await this.#submitWithinQuotas(record, { ...write, subtransactions: allowed })
        : { outcome, verdicts: [], committedOn: [] };
    let position = 0;
    const verdicts = await slices.map(review, ({ refusal }) => (refusal ? { refusal } : result.verdicts[position++]));
    return { ...result, verdicts: verdicts as Verdict[] };
  }

  #submitWithinQuotas(record: RepositoryRecord, write: Write): Promise<WriteResult> {
    const { attachment, pack } = write;
    write.bytes ??= attachment?.bytes ?? addedBy(pack?.length ?? 0);
    const began = performance.now();
    const onRefusal = (): void => this.#router.noteRefused(write, performance.now() - began);
    return this.#deps.quotas.within(record, growthOf(write), () => this.#router.submit(record, write), onRefusal);
  }

  /** Submits a write that has one subtransaction, and throws if a policy or the replicas refuse it. */
  async submitAtomic(
    found: RepositoryRecord,
    subtransaction: Subtransaction,
    request: WriteRequest,
  ): Promise<WriteResult> {
    for (let races = 1, record = found; races <= MAX_RACES; races++) {
      const began = performance.now();
      const result = await this.submit(record, [subtransaction], request);
      const refusal = result.verdicts[0]?.refusal;
      if (!refusal) return result;
      if (!isOutdatedReview(refusal, subtransaction))
        throw ComitiaError.fromBody({ ...refusal, transaction: result.outcome.transaction || undefined });
      // Writes that race for a ref spread out, so that each is likelier to have the time of one review to itself.
      await sleep(Math.random() * Math.min(MAX_PAUSE_MS, (performance.now() - began) * 2 ** (races - 1)));
      record = (await this.#deps.store.byId(record.id)) ?? record;
    }
    throw new ComitiaError('overloaded', `other writes have moved its refs ${MAX_RACES} times while it was checked`);
  }

  /**
   * Like `submitAtomic`, for a subtransaction that depends on the repository's settings. See
   * `WriteRouter.submitDerived`. No policy reviews it, so it may delete only a repository that has never had a ref.
   */
  async submitDerived(
    record: RepositoryRecord,
    derive: Derive,
    { grant, ...write }: WriteRequest,
  ): Promise<WriteResult> {
    const result = await this.#router.submitDerived(record, write, (current) => {
      const derived = derive(current);
      const { updates, name, head } = derived.subtransaction;
      invariant(updates.length === 0 && !name && !head, 'a derived write changes nothing that a policy binds');
      admit(grant, record, derived.subtransaction);
      return derived;
    });
    const refusal = result.verdicts[0]?.refusal;
    if (refusal) throw ComitiaError.fromBody(refusal);
    return result;
  }
}

/** Whether the old value that turned out stale was set by the review, and not by the client. */
function isOutdatedReview(refusal: ErrorBody, { updates, head }: Subtransaction): boolean {
  if (refusal.reason !== 'stale') return false;
  if (refusal.ref === 'HEAD') return head?.old === undefined;
  const isNamed = (ref: RefName): boolean =>
    Object.entries(refField(ref)).every(([key, name]) => refusal[key] === name);
  return updates.some(({ ref, old }) => old === undefined && isNamed(ref));
}

/** Throws unless the client may make this change. The refs that a fork begins with need only the right to create it. */
function admit(grant: Grant, record: RepositoryRecord, { updates, create }: Subtransaction): void {
  if (!create) authorizeRefs(grant, record, updates);
}
