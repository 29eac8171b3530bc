import type { RepositoryRecord } from '../../store/store.js';
import type { Writer } from './writer.js';

const IDLE_MS = 60_000;

/** This coordinator's writers: one for each repository that it has lately changed or checked. */
export class Writers {
  readonly #byRepo = new Map<string, Writer>();

  constructor(readonly create: (record: RepositoryRecord) => Writer) {}

  /**
   * Returns the repository's writer, and creates it if needed. Do not keep it across a wait: idle writers are dropped.
   */
  of(record: RepositoryRecord): Writer {
    const writer = this.#byRepo.get(record.id) ?? this.create(record);
    this.#byRepo.set(record.id, writer);
    writer.leadership.observe(record.epoch);
    writer.lastUsed = performance.now();
    return writer;
  }

  get(repo: string): Writer | undefined {
    return this.#byRepo.get(repo);
  }

  values(): Iterable<Writer> {
    return this.#byRepo.values();
  }

  /**
   * Drops the writers that have been idle for a while. A halted writer is kept, since a new writer would accept writes.
   */
  dropIdle(): void {
    for (const [repo, writer] of this.#byRepo) {
      if (writer.isIdle && !writer.isHalted && performance.now() - writer.lastUsed > IDLE_MS) this.#byRepo.delete(repo);
    }
  }
}
