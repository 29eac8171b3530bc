import type { RebalanceAnswer } from '../../api/cluster.js';
import { forEachAtOnce, ignore, Semaphore } from '../../common/async.js';
import { ComitiaError, messageOf } from '../../common/errors.js';
import { type RepositoryRecord, totalBytes } from '../../store/store.js';
import { describeProblems } from '../cluster/cluster.js';
import { SCAN_PAGE_SIZE } from '../cluster/inventory.js';
import type { NodeRegistry } from '../cluster/node-registry.js';
import type { Peers } from '../cluster/peers.js';
import { balancingMove, isLeaving, isMisplaced, Loads, nextStep } from './move-plans.js';
import { addReplica, type PlacementDeps, removeReplica } from './placement.js';

const MOVES_AT_ONCE = 4;
const TICK_MS = 250;
const FIRST_RETRY_MS = 500;
/** The longest pause before a retry. It is also the pause between two passes while nothing changes. */
const LAST_RETRY_MS = 60_000;
/** A call of `rebalance` begins no further move after this time. */
const BATCH_MS = 3000;
const LISTED_FAILURES = 10;

export interface MoverDeps extends PlacementDeps {
  readonly draining: boolean;
  peers: Peers;
  nodeRegistry: NodeRegistry;
}

/**
 * Moves replicas between nodes. The remaining work follows from the placements and node states in the store alone, so
 * any coordinator can continue where another has stopped. Only one coordinator moves replicas, to avoid duplicate work;
 * two at once would be just as safe.
 */
export class Mover {
  /** Why the last pass left replicas on each node that is leaving. */
  problems: Record<string, string> = {};
  readonly #batches = new Semaphore();
  /** The repositories that `rebalance` is moving now. */
  readonly #rebalancing = new Set<string>();
  #topology = '';
  #dueAt = 0;
  #retryMs = FIRST_RETRY_MS;

  constructor(readonly deps: MoverDeps) {}

  start(): void {
    this.deps.routines.repeat(
      'moving replicas',
      () => TICK_MS,
      () => this.#tick(),
    );
  }

  /** Returns the `problems` of whichever coordinator moves the replicas. */
  async currentProblems(): Promise<Record<string, string>> {
    const channel = this.deps.peers.channelTo(this.#leader() ?? '');
    return (await channel?.call('moveProblems', {}).catch(ignore)) ?? this.problems;
  }

  /** Plans a rebalancing and makes its first moves: at most `limit`, and only those that begin within `BATCH_MS`. */
  rebalance(limit: number): Promise<RebalanceAnswer> {
    return this.#batches.run(async () => {
      const { deps } = this;
      const { cluster } = deps;
      await deps.nodeRegistry.refresh();
      await cluster.probeAgain(cluster.nodes.map(({ name }) => name));
      const unwritable = cluster.nodes.filter((node) => node.state === 'active' && node.writeProblem);
      if (unwritable.length > 0) {
        const why = describeProblems(new Map(unwritable.map((node) => [node.name, node.writeProblem])));
        const nodes = unwritable.map(({ name }) => name);
        throw new ComitiaError('unavailable', `rebalancing needs every node, and these cannot write: ${why}`, {
          nodes,
        });
      }
      const moves = await this.#planRebalancing();
      const deadline = performance.now() + BATCH_MS;
      const answer: RebalanceAnswer = { moved: 0, remaining: moves.length, failures: [] };
      await forEachAtOnce(moves.slice(0, limit), MOVES_AT_ONCE, async ({ record, run }) => {
        if (performance.now() > deadline || deps.draining) return;
        this.#rebalancing.add(record.id);
        try {
          await run();
          answer.moved++;
        } catch (error) {
          if (answer.failures.length < LISTED_FAILURES)
            answer.failures.push({ repo: record.name, why: messageOf(error) });
          this.#dueAt = 0;
        } finally {
          this.#rebalancing.delete(record.id);
        }
      });
      // A plan moves each repository once, and some may have to move again.
      if (answer.moved > 0) answer.remaining = (await this.#planRebalancing()).length;
      return answer;
    });
  }

  async #planRebalancing(): Promise<{ record: RepositoryRecord; run(): Promise<void> }[]> {
    const { deps } = this;
    const records = await allRecords(deps);
    const loads = new Loads(deps.cluster, records);
    const misplaced = records.filter((record) => isMisplaced(deps.cluster, record));
    // A half-finished move distorts the loads, so such moves are finished first.
    const halfMoved = misplaced.filter(({ replicas, copies }) => replicas.length > copies);
    if (halfMoved.length > 0)
      return halfMoved.map((record) => ({ record, run: () => this.#correctPlacement(record.id, loads) }));
    // The large repositories move first, and the small ones then even out the rest.
    return records
      .sort((a, b) => totalBytes(b) - totalBytes(a))
      .flatMap((record) => {
        const move = isMisplaced(deps.cluster, record) ? undefined : balancingMove(loads, record);
        if (!move) return [];
        loads.add(move.from, record, -1);
        loads.add(move.to, record);
        const run = async (): Promise<void> => {
          await addReplica(deps, record, move.to);
          await removeReplica(deps, { ...record, replicas: [...record.replicas, move.to].sort() }, move.from);
        };
        return { record, run };
      });
  }

  /** The address of the coordinator that moves replicas, which is the lowest. Undefined if it is this coordinator. */
  #leader(): string | undefined {
    const { address, live } = this.deps.peers;
    return live.filter((other) => address === null || other < address).sort()[0];
  }

  async #tick(): Promise<void> {
    const { cluster, peers, draining } = this.deps;
    const nodes = cluster.nodes.map(({ name, state, writeProblem }) => [name, state, !writeProblem]);
    const topology = [...nodes, ...peers.live].join();
    if (topology !== this.#topology) {
      this.#topology = topology;
      this.#dueAt = 0;
      this.#retryMs = FIRST_RETRY_MS;
      this.problems = {};
    }
    if (draining || this.#leader() !== undefined || performance.now() < this.#dueAt) return;
    this.#dueAt = performance.now() + LAST_RETRY_MS;
    const found = await this.#pass().catch((error: unknown) => {
      // An outage of the store is logged elsewhere, and the pass is retried soon.
      if (!(error instanceof ComitiaError)) throw error;
      return true;
    });
    if (found) this.#dueAt = Math.min(this.#dueAt, performance.now() + this.#retryMs);
    this.#retryMs = found ? Math.min(this.#retryMs * 2, LAST_RETRY_MS) : FIRST_RETRY_MS;
  }

  /**
   * Corrects the placement of every misplaced repository, starting with those that have the fewest healthy replicas.
   * Returns whether any repository was misplaced.
   */
  async #pass(): Promise<boolean> {
    const { deps } = this;
    const { cluster, logger, routines, store } = deps;
    const hasWork = (await store.maintenance.placements()).some((placement) => isMisplaced(cluster, placement));
    const records = hasWork ? await allRecords(deps) : [];
    const loads = new Loads(cluster, records);
    const copies = ({ replicas }: RepositoryRecord): number =>
      replicas.filter((node) => cluster.node(node).healthy).length;
    const due = records.filter((record) => isMisplaced(cluster, record)).sort((a, b) => copies(a) - copies(b));
    const problems: Record<string, string> = {};
    const move = async ({ id, name, replicas }: RepositoryRecord): Promise<void> => {
      if (this.#rebalancing.has(id)) return;
      await this.#correctPlacement(id, loads).catch((error: unknown) => {
        routines.signal.throwIfAborted();
        const leaving = replicas.filter((node) => isLeaving(cluster, node));
        const isFirst = leaving.length === 0 || leaving.some((node) => !Object.hasOwn(problems, node));
        logger[isFirst ? 'warn' : 'debug']({ repo: id, why: messageOf(error) }, 'could not move a replica');
        if (isFirst) for (const node of leaving) problems[node] = `${name} cannot be moved: ${messageOf(error)}`;
      });
    };
    await forEachAtOnce(due, MOVES_AT_ONCE, move, routines.signal);
    this.problems = problems;
    return due.length > 0;
  }

  /**
   * Adds and removes replicas until the placement is right. Each step is chosen from a new read of the store, so a
   * drain that is cancelled stops at once.
   */
  async #correctPlacement(id: string, loads: Loads): Promise<void> {
    const { deps } = this;
    while (!deps.draining) {
      const record = await deps.store.byId(id);
      if (!record || record.purged || !isMisplaced(deps.cluster, record)) return;
      const step = nextStep(loads, record);
      if ('add' in step) await addReplica(deps, record, step.add);
      else await removeReplica(deps, record, step.remove);
      loads.add('add' in step ? step.add : step.remove, record, 'add' in step ? 1 : -1);
    }
  }
}

async function allRecords({ store }: MoverDeps): Promise<RepositoryRecord[]> {
  const records: RepositoryRecord[] = [];
  for (let after: string | undefined = ''; after !== undefined; ) {
    const page = await store.scan(after, SCAN_PAGE_SIZE);
    records.push(...page);
    after = page[SCAN_PAGE_SIZE - 1]?.id;
  }
  return records;
}
