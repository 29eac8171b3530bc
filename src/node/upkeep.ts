import type { Logger } from 'pino';
import { mergePacks } from './housekeeping/merge.js';
import type { Replicas } from './replicas.js';
import type { Scratch } from './scratch.js';

/** Background work on replicas. None of it changes a ref or drops an object. */
export class Upkeep {
  readonly #grown = new Set<string>();

  constructor(
    readonly replicas: Replicas,
    readonly scratch: Scratch,
    readonly logger: Logger,
  ) {}

  notePacks(repo: string): void {
    this.#grown.add(repo);
  }

  async checkpoint(): Promise<void> {
    for (const { id, hasUnsyncedRefs } of this.replicas.open()) {
      if (hasUnsyncedRefs) await this.replicas.locked(id, (replica) => replica.checkpoint()).catch(this.#warn(id));
    }
  }

  async mergePacks(signal: AbortSignal): Promise<void> {
    for (const repo of [...this.#grown]) {
      if (signal.aborted) return;
      this.#grown.delete(repo);
      await this.replicas
        .use(repo, (replica) => mergePacks(this.scratch, replica, signal))
        .catch(this.#warn(repo, signal));
    }
  }

  #warn(repo: string, signal?: AbortSignal): (error: unknown) => void {
    return (error) => {
      if (!signal?.aborted) this.logger.warn({ err: error, repo }, 'upkeep failed');
    };
  }
}
