import type { Logger } from 'pino';
import { Condition, deferred, ignore } from '../../common/async.js';
import { messageOf } from '../../common/errors.js';
import type { Routines } from '../../common/routines.js';
import { stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster, Problems } from '../cluster/cluster.js';
import { loggedValues } from './logged-values.js';

/** A repository is looked at once its writes have paused, or have gone on for long. */
const QUIET_MS = 2000;
const BUSY_MS = 60_000;
const MAX_NOTED = 100_000;
/** Background packing takes at most a quarter of the time. */
const REST_FACTOR = 3;
const CATCH_UP_MS = 5000;

export interface HousekeepingDeps {
  store: Store;
  cluster: Cluster;
  logger: Logger;
  routines: Routines;
}

export interface OptimizeOptions {
  /** Repack even if little has changed. */
  force: boolean;
  /** Which of the objects that no ref reaches stay: all, or those that the log reaches. */
  keep: 'all' | 'logged';
  /** The log's entries up to this generation keep nothing. */
  dropMark?: number;
}

/** Has the nodes pack their replicas, one replica of a repository at a time. */
export class Housekeeping {
  readonly #written = new Map<string, { first: number; last: number }>();
  readonly #running = new Map<string, Promise<unknown>>();
  #isTending = false;

  constructor(readonly deps: HousekeepingDeps) {}

  /** The repository's refs have changed. */
  note(repo: string): void {
    const last = performance.now();
    if (this.#written.size < MAX_NOTED)
      this.#written.set(repo, { first: this.#written.get(repo)?.first ?? last, last });
    if (this.#isTending) return;
    this.#isTending = true;
    this.deps.routines.start('housekeeping', this.#tend());
  }

  /** Returns why some replicas were not packed. */
  optimize(record: RepositoryRecord, chore: OptimizeOptions): Promise<Problems> {
    const visit = async (): Promise<Problems> => {
      const problems: Problems = new Map();
      for (const name of record.replicas) {
        await this.#optimizeOn(name, record, chore).catch((error: unknown) => problems.set(name, error));
      }
      return problems;
    };
    const visiting = Promise.resolve(this.#running.get(record.id)).then(visit);
    this.#running.set(record.id, visiting);
    return visiting.finally(() => this.#running.get(record.id) === visiting && this.#running.delete(record.id));
  }

  async #optimizeOn(name: string, record: RepositoryRecord, { force, keep, dropMark }: OptimizeOptions): Promise<void> {
    const { cluster, store, routines, logger } = this.deps;
    const node = cluster.node(name);
    if (node.writeProblem) throw node.writeProblem;
    // The node has read its refs when it asks, so the log then has every value that they had before.
    const asked = deferred();
    const kept = async function* (): AsyncGenerator<string[]> {
      await asked.promise;
      yield* loggedValues(store, record.id, dropMark ?? 0);
    };
    const read = { repo: record.id, state: stateOf(record), waitMs: CATCH_UP_MS };
    const request = { ...read, force, prune: keep !== 'all', dropMark };
    try {
      for await (const _ of node.stream('optimize', request, kept(), routines.signal)) asked.resolve();
    } catch (error) {
      logger.debug({ repo: record.id, node: name, why: messageOf(error) }, 'could not pack a replica');
      throw error;
    } finally {
      asked.reject(new Error('the node has asked for no list'));
    }
  }

  async #tend(): Promise<void> {
    const { store, routines } = this.deps;
    const pause = (ms: number): Promise<void> => new Condition().wait(ms, routines.signal);
    while (this.#written.size > 0 && !routines.signal.aborted) {
      await pause(QUIET_MS / 2);
      for (const [repo, { first, last }] of this.#written) {
        const now = performance.now();
        if (routines.signal.aborted || (now - last < QUIET_MS && now - first < BUSY_MS)) continue;
        this.#written.delete(repo);
        const record = await store.byId(repo).catch(ignore);
        if (record && !record.purged) await this.optimize(record, { force: false, keep: 'all' });
        await pause((performance.now() - now) * REST_FACTOR);
      }
    }
    this.#isTending = false;
  }
}
