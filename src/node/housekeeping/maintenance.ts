import type { Logger } from 'pino';
import { forEachAtOnce } from '../../common/async.js';
import type { Replica } from '../transaction/replica.js';
import type { Replicas } from '../transaction/replicas.js';

/** Git's files are written once a replica has had no commit for `IDLE_MS`, and at the latest after `LATEST_MS`. */
const IDLE_MS = 1000;
const LATEST_MS = 4000;
const RETRY_MS = 10_000;
const CHECKPOINTS_AT_ONCE = 8;

/** Background work on replicas. None of it changes a ref or drops an object. */
export class Maintenance {
  readonly #grown = new Set<string>();
  /** When to try again for each repository whose checkpoint has failed, or was left undone by an earlier process. */
  readonly #owed: Map<string, number>;

  constructor(
    readonly replicas: Replicas,
    readonly mergePacksOf: (replica: Replica, signal: AbortSignal) => Promise<void>,
    readonly logger: Logger,
    inherited: string[],
  ) {
    this.#owed = new Map(inherited.map((repo) => [repo, 0]));
  }

  /** Records that a replica has gained packs, so that the next `mergePacks` looks at it. */
  notePacks(repo: string): void {
    this.#grown.add(repo);
  }

  /** Writes Git's files for the replicas that are due, or for all. Until then, the journal keeps their writes safe. */
  async checkpoint(which: 'due' | 'all'): Promise<void> {
    const now = performance.now();
    const isDue = ({ uncheckpointed: commits }: Replica): boolean =>
      commits !== undefined && (which === 'all' || now - commits.last >= IDLE_MS || now - commits.since >= LATEST_MS);
    const repos = new Set([
      ...this.#owed.keys(),
      ...this.replicas.open().flatMap((replica) => (isDue(replica) ? replica.id : [])),
    ]);
    const ready = [...repos].filter((repo) => which === 'all' || (this.#owed.get(repo) ?? 0) <= now);
    await forEachAtOnce(ready, CHECKPOINTS_AT_ONCE, (repo) => this.#checkpoint(repo));
  }

  async #checkpoint(repo: string): Promise<void> {
    try {
      await this.replicas.use(repo, (replica) => replica.pending.prepare());
      await this.replicas.locked(repo, (replica) => replica.checkpoint());
      this.#owed.delete(repo);
    } catch (error) {
      this.#owed.set(repo, performance.now() + RETRY_MS);
      this.#warn(repo)(error);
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
