import type { RepositoryRecord } from '../../store/store.js';
import type { Term } from './term.js';
import type { Writer } from './writer.js';

const IDLE_MS = 60_000;
/** A term takes about 1 KB. */
const MAX_KEPT_TERMS = 10_000;

/** This coordinator's writers: one for each repository that it has lately changed or checked. */
export class Writers {
  readonly #byRepo = new Map<string, Writer>();
  /**
   * The terms of the writers that were dropped, oldest first. A write that goes on with one needs no new epoch, which
   * would cost a sync in the store and on every node.
   */
  readonly #terms = new Map<string, Term>();

  constructor(readonly create: (record: RepositoryRecord) => Writer) {}

  /**
   * Returns the repository's writer, and creates it if needed. Do not keep it across a wait: idle writers are dropped.
   */
  of(record: RepositoryRecord): Writer {
    const writer = this.#byRepo.get(record.id) ?? this.#start(record);
    this.#byRepo.set(record.id, writer);
    writer.leadership.observe(record.epoch);
    writer.lastUsed = performance.now();
    return writer;
  }

  get(repo: string): Writer | undefined {
    return this.#byRepo.get(repo);
  }

  /** Like `get`, but it also starts a writer for a term that was kept. */
  resumed(repo: string): Writer | undefined {
    const kept = this.#terms.get(repo);
    return kept ? this.of(kept.record) : this.get(repo);
  }

  values(): Iterable<Writer> {
    return this.#byRepo.values();
  }

  /**
   * Drops the writers that have been idle for a while. A halted writer is kept, since a new writer would accept writes.
   */
  dropIdle(idleMs = IDLE_MS): void {
    for (const [repo, writer] of this.#byRepo) {
      if (!writer.isIdle || writer.isHalted || performance.now() - writer.lastUsed < idleMs) continue;
      this.#byRepo.delete(repo);
      const term = writer.leadership.resign();
      if (term) this.#terms.set(repo, term);
    }
    for (const repo of this.#terms.keys()) {
      if (this.#terms.size <= MAX_KEPT_TERMS) break;
      this.#terms.delete(repo);
    }
  }

  #start(record: RepositoryRecord): Writer {
    const kept = this.#terms.get(record.id);
    const term = kept && kept.base.epoch >= record.epoch ? kept : undefined;
    this.#terms.delete(record.id);
    // The caller's record may be older than the term, and name other replicas.
    const writer = this.create(term?.record ?? record);
    if (term) writer.leadership.resume(term);
    return writer;
  }
}
