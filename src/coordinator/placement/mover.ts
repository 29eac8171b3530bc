import type { RebalanceAnswer } from '../../api/cluster.js';
import { forEachAtOnce, ignore, Semaphore } from '../../common/async.js';
import { ComitiaError, messageOf } from '../../common/errors.js';
import type { RepositoryRecord } from '../../store/store.js';
import { describeProblems } from '../cluster/cluster.js';
import { SCAN_PAGE_SIZE } from '../cluster/inventory.js';
import type { NodeRegistry } from '../cluster/node-registry.js';
import type { Peers } from '../cluster/peers.js';
import { balancingMove, isLeaving, isMisplaced, Loads, nextStep } from './move-plans.js';
import { addReplica, type PlacementDeps, removeReplica } from './placement.js';

const MOVES_AT_ONCE = 4;
const TICK_MS = 250;
const FIRST_RETRY_MS = 500;
/** Also the pause between two searches that nothing has called for. */
const LAST_RETRY_MS = 60_000;
/** A batch of a rebalancing begins no move after this time. */
const BATCH_MS = 3000;
const LISTED_FAILURES = 10;

export interface MoverDeps extends PlacementDeps {
  readonly draining: boolean;
  peers: Peers;
  nodeRegistry: NodeRegistry;
}

/**
 * Moves replicas. What is left to do follows from the store's placements and node states alone, so any coordinator
 * can go on where another has stopped. Only one does, to save work: two at once would be just as safe.
 */
export class Mover {
  /** Why the last pass left replicas on each node that is leaving. */
  problems: Record<string, string> = {};
  readonly #batches = new Semaphore();
  /** The repositories that a batch is moving. */
  readonly #rebalancing = new Set<string>();
  #circumstances = '';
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

  /** The problems of whichever coordinator does the moving. */
  async currentProblems(): Promise<Record<string, string>> {
    const channel = this.deps.peers.channelTo(this.#leader() ?? '');
    return (await channel?.call('moveProblems', {}).catch(ignore)) ?? this.problems;
  }

  /** Plans a rebalancing, and makes its first moves: up to `limit`, and for a few seconds. */
  rebalance(limit: number): Promise<RebalanceAnswer> {
    return this.#batches.run(async () => {
      const { deps } = this;
      const { cluster } = deps;
      await deps.nodeRegistry.refresh();
      await cluster.probeAgain(cluster.nodes.map(({ name }) => name));
      const ailing = cluster.nodes.filter((node) => node.state === 'active' && node.writeProblem);
      if (ailing.length > 0) {
        const why = describeProblems(new Map(ailing.map((node) => [node.name, node.writeProblem])));
        const nodes = ailing.map(({ name }) => name);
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
    const unsettled = records.filter((record) => isMisplaced(deps.cluster, record));
    // A half-finished move distorts the loads, so those go first.
    const halfMoved = unsettled.filter(({ replicas, copies }) => replicas.length > copies);
    if (halfMoved.length > 0)
      return halfMoved.map((record) => ({ record, run: () => this.#correctPlacement(record.id, loads) }));
    return records.flatMap((record) => {
      const move = isMisplaced(deps.cluster, record) ? undefined : balancingMove(loads, record);
      if (!move) return [];
      loads.add(move.from, -1);
      loads.add(move.to, 1);
      const run = async (): Promise<void> => {
        await addReplica(deps, record, move.to);
        await removeReplica(deps, { ...record, replicas: [...record.replicas, move.to].sort() }, move.from);
      };
      return { record, run };
    });
  }

  /** Absent if it is this coordinator. */
  #leader(): string | undefined {
    const { address, live } = this.deps.peers;
    return live.filter((other) => address === null || other < address).sort()[0];
  }

  async #tick(): Promise<void> {
    const { cluster, peers, draining } = this.deps;
    const nodes = cluster.nodes.map(({ name, state, writeProblem }) => [name, state, !writeProblem]);
    const circumstances = [...nodes, ...peers.live].join();
    if (circumstances !== this.#circumstances) {
      this.#circumstances = circumstances;
      this.#dueAt = 0;
      this.#retryMs = FIRST_RETRY_MS;
      this.problems = {};
    }
    if (draining || this.#leader() !== undefined || performance.now() < this.#dueAt) return;
    this.#dueAt = performance.now() + LAST_RETRY_MS;
    const found = await this.#pass().catch((error: unknown) => {
      // A store that is away has been reported already.
      if (!(error instanceof ComitiaError)) throw error;
      return true;
    });
    if (found) this.#dueAt = Math.min(this.#dueAt, performance.now() + this.#retryMs);
    this.#retryMs = found ? Math.min(this.#retryMs * 2, LAST_RETRY_MS) : FIRST_RETRY_MS;
  }

  /** Settles every repository that needs it, those with fewest copies first. Returns whether there was one. */
  async #pass(): Promise<boolean> {
    const { deps } = this;
    const { cluster, logger, routines } = deps;
    const records = await allRecords(deps);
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

  /** Each step is chosen from a new read of the store, so a drain that is called off stops at once. */
  async #correctPlacement(id: string, loads: Loads): Promise<void> {
    const { deps } = this;
    while (!deps.draining) {
      const record = await deps.store.byId(id);
      if (!record || record.purged || !isMisplaced(deps.cluster, record)) return;
      const step = nextStep(loads, record);
      if ('add' in step) await addReplica(deps, record, step.add);
      else await removeReplica(deps, record, step.remove);
      loads.add('add' in step ? step.add : step.remove, 'add' in step ? 1 : -1);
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
