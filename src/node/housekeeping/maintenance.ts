import type { Logger } from 'pino';
import { forEachAtOnce } from '../../common/async.js';
import type { Replica } from '../transaction/replica.js';
import type { Replicas } from '../transaction/replicas.js';

/** Git's files are written once a replica has had no commit for `IDLE_MS`, and at the latest after `LATEST_MS`. */
const IDLE_MS = 1000;
const LATEST_MS = 4000;
const CHECKPOINTS_AT_ONCE = 8;

/** Background work on replicas. None of it changes a ref or drops an object. */
export class Maintenance {
  readonly #grown = new Set<string>();

  constructor(
    readonly replicas: Replicas,
    readonly mergePacksOf: (replica: Replica, signal: AbortSignal) => Promise<void>,
    readonly logger: Logger,
  ) {}

  /** Records that a replica has gained packs, so that the next `mergePacks` looks at it. */
  notePacks(repo: string): void {
    this.#grown.add(repo);
  }

  /** Writes Git's files for the replicas that are due, or for all. Until then, the journal keeps their writes safe. */
  async checkpoint(which: 'due' | 'all'): Promise<void> {
    const now = performance.now();
    const isDue = ({ uncheckpointed: commits }: Replica): boolean =>
      commits !== undefined && (which === 'all' || now - commits.last >= IDLE_MS || now - commits.since >= LATEST_MS);
    await forEachAtOnce(this.replicas.open().filter(isDue), CHECKPOINTS_AT_ONCE, async ({ id, pending }) => {
      const addsPack = pending.bytes > 0;
      await this.replicas.locked(id, (replica) => replica.checkpoint()).catch(this.#warn(id));
      if (addsPack) this.notePacks(id);
    });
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
