import type { Logger } from 'pino';
import { Condition, deferred, ignore } from '../../common/async.js';
import { messageOf } from '../../common/errors.js';
import type { Routines } from '../../common/routines.js';
import { stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster, NodeProblems } from '../cluster/cluster.js';
import type { Batch } from '../write/batch.js';
import { loggedValues } from './logged-values.js';
import { measure } from './sizes.js';

/** A repository is considered for packing once its writes have paused for `QUIET_MS`, or have gone on for `BUSY_MS`. */
const QUIET_MS = 2000;
const BUSY_MS = 60_000;
/**
 * A node packs a replica only after thousands of objects or hundreds of refs. So of the rounds that stay within these
 * bounds, only one in `SMALL_ROUNDS` is worth asking the nodes about.
 */
const SMALL_ROUND = { packBytes: 16 * 1024, updates: 8 };
const SMALL_ROUNDS = 16;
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
  /** Which unreachable objects to keep: all of them, or only those that an entry in the log refers to. */
  keep: 'all' | 'logged';
  /** Log entries up to this generation do not keep objects alive. */
  dropMark?: number;
}

/** Has the nodes pack their replicas. A repository's replicas are packed one after another. */
export class Housekeeping {
  readonly #written = new Map<string, { first: number; last: number }>();
  readonly #running = new Map<string, Promise<unknown>>();
  #isPacking = false;

  constructor(readonly deps: HousekeepingDeps) {}

  /** Notes a round that has changed refs, and has left this record. */
  noteRound({ id, generation }: RepositoryRecord, { attachments, packs, subtransactions }: Batch): void {
    const isSmall =
      attachments.length === 0 &&
      packs.reduce((sum, pack) => sum + pack.length, 0) <= SMALL_ROUND.packBytes &&
      subtransactions.reduce((sum, { updates }) => sum + updates.length, 0) <= SMALL_ROUND.updates;
    if (!isSmall || generation % SMALL_ROUNDS === 0 || this.#written.has(id)) this.note(id);
  }

  /** Notes that the repository has changed, so that it is packed in the background later. */
  note(repo: string): void {
    const last = performance.now();
    if (this.#written.size < MAX_NOTED)
      this.#written.set(repo, { first: this.#written.get(repo)?.first ?? last, last });
    if (this.#isPacking) return;
    this.#isPacking = true;
    this.deps.routines.start('housekeeping', this.#packWrittenRepositories());
  }

  /** Packs each replica in turn. Returns the errors of the replicas that were not packed. */
  optimize(record: RepositoryRecord, options: OptimizeOptions): Promise<NodeProblems> {
    const visit = async (): Promise<NodeProblems> => {
      const problems: NodeProblems = new Map();
      const repacked: string[] = [];
      for (const name of record.replicas) {
        await this.#optimizeOn(name, record, options, () => repacked.unshift(name)).catch((error: unknown) =>
          problems.set(name, error),
        );
      }
      // Only after a repack do a replica's packs hold each object once.
      const now = repacked.length > 0 && (await this.deps.store.byId(record.id).catch(ignore));
      if (now) await measure(this.deps, now, repacked).catch(ignore);
      return problems;
    };
    const visiting = Promise.resolve(this.#running.get(record.id)).then(visit);
    this.#running.set(record.id, visiting);
    return visiting.finally(() => this.#running.get(record.id) === visiting && this.#running.delete(record.id));
  }

  async #optimizeOn(
    name: string,
    record: RepositoryRecord,
    { force, keep, dropMark }: OptimizeOptions,
    onRepacked: () => void,
  ): Promise<void> {
    const { cluster, store, routines, logger } = this.deps;
    const node = cluster.node(name);
    if (node.writeProblem) throw node.writeProblem;
    // The log is read only when the node asks for the objects to keep. The node has read its refs by then, so the log
    // contains every earlier value of those refs.
    const asked = deferred();
    const kept = async function* (): AsyncGenerator<string[]> {
      await asked.promise;
      yield* loggedValues(store, record.id, dropMark ?? 0);
    };
    const read = { repo: record.id, state: stateOf(record), waitMs: CATCH_UP_MS };
    const request = { ...read, force, prune: keep !== 'all', dropMark, reports: true };
    try {
      for await (const message of node.stream('optimize', request, kept(), routines.signal)) {
        if (message === 'list') asked.resolve();
        else onRepacked();
      }
    } catch (error) {
      logger.debug({ repo: record.id, node: name, why: messageOf(error) }, 'could not pack a replica');
      throw error;
    } finally {
      asked.reject(new Error('the node has asked for no list'));
    }
  }

  async #packWrittenRepositories(): Promise<void> {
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
    this.#isPacking = false;
  }
}
