import type { Trouble, TroubledRepository } from '../../api/cluster.js';
import { FreshReads } from '../../common/fresh-reads.js';
import type { Report } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import { type InventoryDeps, listReplicas, type Reports, SCAN_PAGE_SIZE } from '../cluster/inventory.js';
import {
  isUpToDate,
  type ReportOf,
  type RepositoryHealthDeps,
  repositoryHealth,
  votersOf,
} from './repository-health.js';
import { recheckTrailing } from './trailing.js';

const LISTED = 100;
const WORST_FIRST: Trouble[] = ['unavailable', 'damaged', 'underReplicated'];
/**
 * A summary is cached for longer the more repositories it covers, so that polling takes the same share of the time in a
 * cluster of any size.
 */
const KEPT_MS_PER_REPOSITORY = 2;

export type HealthSummaryDeps = InventoryDeps & RepositoryHealthDeps;

/** The health of all repositories, added up from their replicas' reports. */
export class HealthSummary {
  readonly at = Date.now();
  total = 0;
  deleted = 0;
  readonly health = { healthy: 0, underReplicated: 0, damaged: 0, unavailable: 0 };
  /** How many of the unavailable repositories serve no reads either. */
  unreadable = 0;
  readonly troubled: TroubledRepository[] = [];
  /** The number of replicas that are assigned to each node. */
  readonly replicas = new Map<string, number>();
  /** For each node: how many of its replicas are not current, and the most generations that any of them lacks. */
  readonly stale = new Map<string, { replicas: number; generations: number }>();
  /** The nodes without which some repository has no quorum. */
  readonly needed = new Set<string>();

  constructor(readonly deps: HealthSummaryDeps) {}

  add(record: RepositoryRecord, reports: Reports): void {
    const { cluster } = this.deps;
    const { id, name, replicas } = record;
    this.total++;
    for (const node of replicas) this.replicas.set(node, (this.replicas.get(node) ?? 0) + 1);
    if (record.deletedAt !== null) {
      this.deleted++;
      return;
    }
    const reportOf: ReportOf = (node) => reports(record, node);
    for (const node of replicas) this.#noteIfStale(record, node, reportOf(node));
    const voters = votersOf(cluster, record, reportOf);
    if (voters.length <= cluster.threshold(replicas.length)) for (const node of voters) this.needed.add(node);

    const { state, readable, current, copies, why = '' } = repositoryHealth(this.deps, record, reportOf);
    this.health[state]++;
    if (!readable) this.unreadable++;
    if (state !== 'healthy') this.troubled.push({ id, name, trouble: state, current, copies, why });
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
}

/** Computes the `HealthSummary`, and caches it for callers that poll. */
export class HealthSummaries {
  readonly #summaries = new FreshReads(() => this.#summarize());
  #cached?: { summary: HealthSummary; until: number; conditions: string };

  constructor(readonly deps: HealthSummaryDeps) {}

  /** Returns a summary. In a large cluster it may be cached, unless `fresh` is set or a node or the store has changed. */
  async take(fresh = false): Promise<HealthSummary> {
    const cached = this.#cached;
    if (!fresh && cached?.conditions === this.#conditions() && performance.now() < cached.until) return cached.summary;
    const conditions = this.#conditions();
    const summary = await this.#summaries.get('');
    // A node that came back during the scan was not asked about every repository, and could seem to have no stale
    // replica. The scan is then repeated.
    return conditions === this.#conditions() ? summary : this.#summaries.get('');
  }

  #conditions(): string {
    const { cluster, store } = this.deps;
    const nodes = cluster.nodes.map(({ name, state, healthy, status }) => [
      name,
      state,
      healthy,
      status?.incarnation,
      status?.writeProblem,
    ]);
    return [store.writeProblem, nodes].join();
  }

  async #summarize(): Promise<HealthSummary> {
    const { deps } = this;
    const conditions = this.#conditions();
    const summary = new HealthSummary(deps);
    for await (const [record, reports] of recheckTrailing(deps, listReplicas(deps))) summary.add(record, reports);
    summary.keepWorst();
    const keptMs = summary.total > SCAN_PAGE_SIZE ? summary.total * KEPT_MS_PER_REPOSITORY : 0;
    this.#cached = { summary, conditions, until: performance.now() + keptMs };
    return summary;
  }
}
