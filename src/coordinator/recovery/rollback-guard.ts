import { deferred, ignore } from '../../common/async.js';
import type { RepositoryRecord } from '../../store/store.js';
import { majorityOf } from '../cluster/cluster.js';
import { type AdoptionDeps, adopt } from './adoption.js';

const MAX_REMEMBERED = 100_000;

/**
 * Guards against a store that has lost decisions, for example because it was restored from a backup. An affected
 * repository is not served until the store has adopted what the replicas committed, so no replica is rolled back and no
 * reader sees an old state.
 */
export class StoreRollbackGuard {
  /**
   * For each repository that has been compared with a majority of its replicas: the store's highest generation so far.
   */
  readonly #highestSeen = new Map<string, number>();
  /** For each repository of which the store has lost writes: the node that is furthest ahead, and its generation. */
  readonly #ahead = new Map<string, { node: string; generation: number }>();
  readonly #comparing = new Map<string, Promise<void>>();
  readonly #adopting = new Map<string, Promise<void>>();
  #era = 0;

  constructor(readonly deps: AdoptionDeps) {}

  /**
   * Returns the record, or a newer record, after making sure that the store is not behind the replicas. Each call asks
   * the replicas, until a majority of them has answered once in the store's current era.
   */
  async check(record: RepositoryRecord): Promise<RepositoryRecord> {
    const { store } = this.deps;
    const { id, generation } = record;
    if (this.#era !== store.era) this.#highestSeen.clear();
    this.#era = store.era;
    const highest = this.#highestSeen.get(id);
    if (highest !== undefined && !this.isStoreBehind(id)) {
      const newest = generation >= highest ? record : await store.byId(id);
      if (newest && newest.generation >= highest) {
        if (this.#highestSeen.has(id)) this.#highestSeen.set(id, newest.generation);
        return newest;
      }
      this.#highestSeen.delete(id);
    }
    await singleFlight(this.#comparing, `${id} ${store.era}`, () => this.#compareWithReplicas(record));
    return (await this.recover(id)) ?? record;
  }

  /**
   * Has the store adopt the replicas' state, if the store is known to be behind. Returns the record as it is
   * afterwards.
   */
  async recover(id: string): Promise<RepositoryRecord | undefined> {
    for (let ahead = this.#ahead.get(id); ahead; ahead = this.#ahead.get(id)) {
      await singleFlight(this.#adopting, id, async () => {
        await adopt(this.deps, id, ahead);
        if (this.#ahead.get(id) === ahead) this.#ahead.delete(id);
      });
    }
    return this.deps.store.byId(id);
  }

  isStoreBehind(id: string): boolean {
    return this.#ahead.has(id);
  }

  /**
   * Notes that the store is not behind on this repository. Call it from outside only for a repository being created.
   */
  markChecked(id: string, generation = 0): void {
    if (this.#highestSeen.size >= MAX_REMEMBERED) this.#highestSeen.clear();
    this.#highestSeen.set(id, generation);
  }

  /**
   * Whether the generation that a node reported is ahead of the store. `record` may be older than the report, so the
   * store is read again before the answer is yes.
   */
  async detectRollback(
    record: Pick<RepositoryRecord, 'id' | 'generation'>,
    node: string,
    generation: number,
  ): Promise<boolean> {
    const { store, logger } = this.deps;
    if (generation <= record.generation) return false;
    const stored = (await store.byId(record.id))?.generation ?? 0;
    if (generation <= stored) return false;
    if (generation > (this.#ahead.get(record.id)?.generation ?? 0)) {
      logger.error(
        { repo: record.id, node },
        `the store has lost writes: it has generation ${stored} of this repository, and ${node} has ${generation}`,
      );
      this.#ahead.set(record.id, { node, generation });
    }
    return true;
  }

  /**
   * Compares the replicas' generations with the store's. An acknowledged write is committed on a majority, so any
   * majority of existing replicas includes a replica that has the write.
   */
  async #compareWithReplicas(record: RepositoryRecord): Promise<void> {
    const { cluster, store } = this.deps;
    const { id, replicas, generation } = record;
    const { era } = store;
    const enough = deferred();
    let replies = 0;
    const ask = async (name: string): Promise<void> => {
      const [report] =
        (await cluster
          .node(name)
          .call('inventory', { repos: [id] })
          .catch(ignore)) ?? [];
      if (!report || report.condition === 'missing') return;
      await this.detectRollback({ id, generation: 0 }, name, report.generation);
      if (++replies !== majorityOf(replicas.length)) return;
      if (era === store.era) this.markChecked(id, generation);
      enough.resolve();
    };
    await Promise.race([enough.promise, Promise.all(replicas.map(ask))]);
  }
}

/** Joins the run that is under way for this key, or starts one. */
function singleFlight(running: Map<string, Promise<void>>, key: string, task: () => Promise<void>): Promise<void> {
  const run = running.get(key) ?? task().finally(() => running.delete(key));
  running.set(key, run);
  return run;
}
