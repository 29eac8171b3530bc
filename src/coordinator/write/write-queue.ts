import { ComitiaError } from '../../common/errors.js';
import type { Limits } from '../../common/limits.js';
import { Batch, type QueuedWrite, toQueued } from './batch.js';
import type { Write, WriteResult } from './write.js';

const WRITES_PER_ROUND = 1000;
/** A write joins a round only while the round stays under this. A larger write goes alone. */
const UPDATES_PER_ROUND = 20_000;
/** Of inline packs, in base64. */
const PACK_CHARACTERS_PER_ROUND = 4 * 2 ** 20;

/** These need no other write's verdict to rest on, or need particular replicas. */
const EXCLUSIVE = new Set<Write['type']>(['create', 'rename', 'head', 'delete', 'restore', 'protect', 'git', 'mirror']);

/** A repository's waiting writes, in order of arrival. */
export class WriteQueue {
  readonly #waiting: QueuedWrite[] = [];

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
    const waiting = toQueued(write);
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
      if (count > 0 && (EXCLUSIVE.has(write.type) || updates > UPDATES_PER_ROUND || packed > PACK_CHARACTERS_PER_ROUND))
        break;
      if (++count === WRITES_PER_ROUND || EXCLUSIVE.has(write.type)) break;
    }
    return new Batch(this.#waiting.splice(0, count));
  }

  /** For another round, ahead of the writes that came later. */
  putBack(writes: QueuedWrite[]): void {
    this.#waiting.unshift(...writes);
  }

  /** Fails each write for which `objection` has an error. */
  rejectWhere(objection: (write: Write) => Error | undefined): void {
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
