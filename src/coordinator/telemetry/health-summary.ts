import { setTimeout as sleep } from 'node:timers/promises';
import type { Trouble, TroubledRepository } from '../../api/cluster.js';
import { FreshReads } from '../../common/fresh-reads.js';
import type { Report } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import { type InventoryDeps, inventory, listReplicas, type Reports, SCAN_PAGE_SIZE } from '../cluster/inventory.js';
import { hasCommitted, replicaStatus } from '../cluster/replica-status.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';
import type { Writers } from '../write/writers.js';

const LISTED = 100;
const WORST_FIRST: Trouble[] = ['unavailable', 'damaged', 'underReplicated'];
/** The pauses before each further look at a replica that may only be trailing. */
const SECOND_LOOKS_MS = [10, 40, 150, 300, 500, 1000];
/** A count is kept for longer the more it has cost, so that polling takes the same share of time at any size. */
const KEPT_MS_PER_REPOSITORY = 2;

export interface HealthSummaryDeps extends InventoryDeps {
  rollbackGuard: StoreRollbackGuard;
  writers: Writers;
}

/** What the replicas of all repositories have said. */
export class HealthSummary {
  readonly at = Date.now();
  total = 0;
  deleted = 0;
  readonly health = { healthy: 0, underReplicated: 0, damaged: 0, unavailable: 0 };
  readonly troubled: TroubledRepository[] = [];
  /** By node. */
  readonly replicas = new Map<string, number>();
  /** By node: the replicas that it reports as not current, and the most generations that one of them lacks. */
  readonly stale = new Map<string, { replicas: number; generations: number }>();
  /** The nodes without which some repository has no quorum. */
  readonly needed = new Set<string>();

  constructor(readonly deps: HealthSummaryDeps) {}

  add(record: RepositoryRecord, reports: Reports): void {
    const { cluster, rollbackGuard } = this.deps;
    const { id, name, replicas, copies, fault } = record;
    this.total++;
    for (const node of replicas) this.replicas.set(node, (this.replicas.get(node) ?? 0) + 1);
    if (record.deletedAt !== null) {
      this.deleted++;
      return;
    }
    const current = replicas.filter((node) => isUpToDate(reports(record, node), record));
    for (const node of replicas) this.#noteIfStale(record, node, reports(record, node));
    const voters = current.filter((node) => !cluster.node(node).writeProblem);
    const threshold = cluster.threshold(replicas.length);
    if (voters.length <= threshold) for (const node of voters) this.needed.add(node);

    const why = replicas
      .filter((node) => !voters.includes(node))
      .map((node) => `${node} ${this.#describeProblem(record, node, reports(record, node))}`);
    let trouble: Trouble | undefined = voters.length < copies ? 'underReplicated' : undefined;
    if (fault !== null || replicas.some((node) => reports(record, node)?.condition === 'damaged')) trouble = 'damaged';
    if (fault !== null) why.push(`no replica is sound: ${fault}`);
    if (replicas.length < copies) why.push(`it is assigned only ${replicas.length} of ${copies} replicas`);
    if (rollbackGuard.suspects(id)) why.unshift('the store is behind its replicas');
    else if (current.length === 0) why.unshift('no current replica can be read');
    else if (voters.length < threshold) why.unshift(`it can be read, but a write needs ${threshold} replicas`);
    if (voters.length < threshold || rollbackGuard.suspects(id)) trouble = 'unavailable';

    this.health[trouble ?? 'healthy']++;
    if (trouble) this.troubled.push({ id, name, trouble, current: current.length, copies, why: why.join('; ') });
    if (this.troubled.length >= 2 * LISTED) this.keepWorst();
  }

  keepWorst(): void {
    const rank = ({ trouble }: TroubledRepository): number => WORST_FIRST.indexOf(trouble);
    this.troubled.sort((a, b) => rank(a) - rank(b) || a.current - b.current || (a.name < b.name ? -1 : 1));
    this.troubled.splice(LISTED);
  }

  #noteIfStale(record: RepositoryRecord, node: string, report: Report | undefined): void {
    if (!report || isUpToDate(report, record)) return;
    const { replicas = 0, generations = 0 } = this.stale.get(node) ?? {};
    const lacks = record.generation - report.generation;
    this.stale.set(node, { replicas: replicas + 1, generations: Math.max(generations, lacks) });
  }

  #describeProblem(record: RepositoryRecord, name: string, report: Report | undefined): string {
    const node = this.deps.cluster.node(name);
    switch (replicaStatus(report, record)) {
      case 'offline':
        return node.state === 'removed' ? 'has been removed' : 'is offline';
      case 'current':
      case 'ahead':
        return 'cannot write';
      case 'missing':
        return 'has no copy';
      case 'damaged':
        return 'has a damaged copy';
      case 'diverged':
        return 'has diverged';
      case 'behind':
      case 'precommitted':
        return `is at generation ${report?.generation} of ${record.generation}`;
    }
  }
}

/** The report is newer than the record, so a replica that is ahead is healthy too. */
function isUpToDate(report: Report | undefined, record: RepositoryRecord): boolean {
  return hasCommitted(replicaStatus(report, record));
}

/** Counts the repositories by health, for callers that poll. */
export class HealthSummaries {
  readonly #counts = new FreshReads(() => this.#count());
  #kept?: { count: HealthSummary; until: number; nodes: string };

  constructor(readonly deps: HealthSummaryDeps) {}

  /** A large cluster's count is used again for a while, unless it must be `fresh` or a node has come or gone. */
  async take(fresh = false): Promise<HealthSummary> {
    const kept = this.#kept;
    if (!fresh && kept?.nodes === this.#nodes() && performance.now() < kept.until) return kept.count;
    const nodes = this.#nodes();
    const count = await this.#counts.get('');
    // A node that came back during the count was not heard, and would pass for one without a stale replica.
    return nodes === this.#nodes() ? count : this.#counts.get('');
  }

  #nodes(): string {
    return this.deps.cluster.nodes
      .map(({ name, state, healthy, status }) => [name, state, healthy, status?.incarnation, status?.writeProblem])
      .join();
  }

  async #count(): Promise<HealthSummary> {
    const { deps } = this;
    const nodes = this.#nodes();
    const count = new HealthSummary(deps);
    let doubtful: RepositoryRecord[] = [];
    const look = (record: RepositoryRecord, reports: Reports, isLast = false): void => {
      if (!isLast && record.replicas.some((node) => this.#mayTrail(record, node, reports))) doubtful.push(record);
      else count.add(record, reports);
    };
    for await (const [record, reports] of listReplicas(deps)) look(record, reports);
    // The records stay as they were read, so a replica that keeps up reaches them however busy the repository is.
    for (const pauseMs of SECOND_LOOKS_MS) {
      if (doubtful.length === 0) break;
      await sleep(pauseMs);
      const again = doubtful;
      doubtful = [];
      while (again.length > 0) {
        const records = again.splice(-SCAN_PAGE_SIZE);
        const reports = await inventory(deps.cluster.nodes, records);
        const isLast = pauseMs === SECOND_LOOKS_MS.at(-1) || doubtful.length >= SCAN_PAGE_SIZE;
        for (const record of records) look(record, reports, isLast);
      }
    }
    count.keepWorst();
    const keptMs = count.total > SCAN_PAGE_SIZE ? count.total * KEPT_MS_PER_REPOSITORY : 0;
    this.#kept = { count, nodes, until: performance.now() + keptMs };
    return count;
  }

  #mayTrail(record: RepositoryRecord, node: string, reports: Reports): boolean {
    const { cluster, writers } = this.deps;
    const report = reports(record, node);
    if (!report || report.condition === 'damaged' || report.generation >= record.generation) return false;
    const hasDroppedOut = writers.get(record.id)?.lanes.some((lane) => lane.node.name === node && !lane.isOpen);
    return record.deletedAt === null && !hasDroppedOut && !cluster.node(node).writeProblem;
  }
}
