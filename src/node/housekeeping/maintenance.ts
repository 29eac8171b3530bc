import type { Logger } from 'pino';
import type { Replica } from '../transaction/replica.js';
import type { Replicas } from '../transaction/replicas.js';

/** Background work on replicas. None of it changes a ref or drops an object. */
export class Maintenance {
  readonly #grown = new Set<string>();
  readonly #checkpointed = new WeakMap<Replica, number>();

  constructor(
    readonly replicas: Replicas,
    readonly mergePacksOf: (replica: Replica, signal: AbortSignal) => Promise<void>,
    readonly logger: Logger,
  ) {}

  /** Records that a replica has gained packs, so that the next `mergePacks` looks at it. */
  notePacks(repo: string): void {
    this.#grown.add(repo);
  }

  /**
   * Syncs the ref files of the open replicas. It skips a replica that had a checkpoint within the last `restMs`, whose
   * journal records keep its writes safe until the next checkpoint.
   */
  async checkpoint(restMs = 0): Promise<void> {
    for (const open of this.replicas.open()) {
      const now = performance.now();
      if (!open.hasUnsyncedRefs || now - (this.#checkpointed.get(open) ?? -Infinity) < restMs) continue;
      this.#checkpointed.set(open, now);
      await this.replicas.locked(open.id, (replica) => replica.checkpoint()).catch(this.#warn(open.id));
    }
  }

  async mergePacks(signal: AbortSignal): Promise<void> {
    for (const repo of [...this.#grown]) {
      if (signal.aborted) return;
      this.#grown.delete(repo);
      await this.replicas.use(repo, (replica) => this.mergePacksOf(replica, signal)).catch(this.#warn(repo, signal));
    }
  }

  #warn(repo: string, signal?: AbortSignal): (error: unknown) => void {
    return (error) => {
      if (!signal?.aborted) this.logger.warn({ err: error, repo }, 'maintenance failed');
    };
  }
}
