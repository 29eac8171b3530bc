import { deferred, ignore } from '../../common/async.js';
import type { RepositoryRecord } from '../../store/store.js';
import { majorityOf } from '../cluster/cluster.js';
import { type AdoptionDeps, adopt } from './adoption.js';

const REMEMBERED = 100_000;

/**
 * Guards against a store that has lost decisions, as one restored from a backup has. Such a repository is not served
 * until the store has adopted what the replicas committed, so none is rolled back and no reader sees an old state.
 */
export class StoreRollbackGuard {
  /** For each repository that a majority has vouched for: the highest generation that the store has shown. */
  readonly #floors = new Map<string, number>();
  /** For each repository that the store is behind on: the node that has shown it, and its generation. */
  readonly #ahead = new Map<string, { node: string; generation: number }>();
  readonly #asking = new Map<string, Promise<void>>();
  readonly #adopting = new Map<string, Promise<void>>();
  #era = 0;

  constructor(readonly deps: AdoptionDeps) {}

  /** Returns the record, or a newer one. It asks the replicas until it has once heard from a majority. */
  async check(record: RepositoryRecord): Promise<RepositoryRecord> {
    const { store } = this.deps;
    const { id, generation } = record;
    if (this.#era !== store.era) this.#floors.clear();
    this.#era = store.era;
    const floor = this.#floors.get(id);
    if (floor !== undefined && !this.suspects(id)) {
      const newest = generation >= floor ? record : await store.byId(id);
      if (newest && newest.generation >= floor) {
        if (this.#floors.has(id)) this.#floors.set(id, newest.generation);
        return newest;
      }
      this.#floors.delete(id);
    }
    await once(this.#asking, `${id} ${store.era}`, () => this.#ask(record));
    return (await this.recover(id)) ?? record;
  }

  /** Has the store adopt the replicas' state, if it is behind. Returns the record as it is then. */
  async recover(id: string): Promise<RepositoryRecord | undefined> {
    for (let witness = this.#ahead.get(id); witness; witness = this.#ahead.get(id)) {
      await once(this.#adopting, id, async () => {
        await adopt(this.deps, id, witness);
        if (this.#ahead.get(id) === witness) this.#ahead.delete(id);
      });
    }
    return this.deps.store.byId(id);
  }

  suspects(id: string): boolean {
    return this.#ahead.has(id);
  }

  /** For a repository that this coordinator is creating. */
  trust(id: string, generation = 0): void {
    if (this.#floors.size >= REMEMBERED) this.#floors.clear();
    this.#floors.set(id, generation);
  }

  /** Whether a node has got further than the store. Only a read of the store made after its report can tell. */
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

  /** An acknowledged write is committed on a majority, so any majority of replicas that exist has a witness. */
  async #ask(record: RepositoryRecord): Promise<void> {
    const { cluster, store } = this.deps;
    const { id, replicas, generation } = record;
    const { era } = store;
    const enough = deferred();
    let witnesses = 0;
    const ask = async (name: string): Promise<void> => {
      const [report] =
        (await cluster
          .node(name)
          .call('inventory', { repos: [id] })
          .catch(ignore)) ?? [];
      if (!report || report.condition === 'missing') return;
      await this.detectRollback({ id, generation: 0 }, name, report.generation);
      if (++witnesses !== majorityOf(replicas.length)) return;
      if (era === store.era) this.trust(id, generation);
      enough.resolve();
    };
    await Promise.race([enough.promise, Promise.all(replicas.map(ask))]);
  }
}

/** Joins the run that is under way for this key, or starts one. */
function once(running: Map<string, Promise<void>>, key: string, task: () => Promise<void>): Promise<void> {
  const run = running.get(key) ?? task().finally(() => running.delete(key));
  running.set(key, run);
  return run;
}
