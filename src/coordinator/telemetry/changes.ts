import type { Change, ChangeList } from '../../api/changes.js';
import { ignore } from '../../common/async.js';
import type { Routines } from '../../common/routines.js';
import type { Cluster } from '../cluster/cluster.js';
import { skipEqualPages } from '../cluster/inventory.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { NodeRegistry } from '../cluster/node-registry.js';
import type { Peers } from '../cluster/peers.js';
import type { HealthSummaries, HealthSummary } from './health-summary.js';
import type { OwnProblemDeps } from './own-problems.js';

const KEPT = 100;
const LOOK_MS = 250;
const LEAVING_MS = 5000;
/** The pause between two surveys is this share of the time since a node returned, so a stuck repair costs little. */
const SURVEY_SHARE = 0.05;
const MAX_SURVEY_PAUSE_MS = 30_000;

export interface ChangesDeps extends OwnProblemDeps {
  routines: Routines;
  cluster: Cluster;
  peers: Peers;
  nodeRegistry: NodeRegistry;
  healthSummaries: HealthSummaries;
}

type Condition = Pick<Change, 'condition' | 'why'>;
type Sighting = Pick<Change, 'part' | 'name'> & Condition;

/** Remembers when the parts of the cluster failed and recovered, since a part may recover before anyone has looked. */
export class Changes {
  readonly #changes: Change[] = [];
  /** Each part's condition, and when it began, unless that was before the first look. */
  readonly #known = new Map<string, Sighting & { since?: number }>();
  /** The nodes that have returned and are not known to have caught up, each with its stale replicas if counted. */
  readonly #returned = new Map<string, number | undefined>();
  #since = Date.now();
  #returnedAt = 0;
  #surveyAt = 0;

  constructor(readonly deps: ChangesDeps) {}

  start(): void {
    const { routines, cluster } = this.deps;
    const pause = (): number => LOOK_MS;
    this.#since = Date.now();
    for (const sighting of this.#sightings()) this.#known.set(keyOf(sighting), sighting);
    cluster.linkOptions.onChange = () => this.#look();
    routines.repeat('noting changes', pause, async () => this.#look());
    routines.repeat('watching nodes catch up', pause, () => this.#survey());
  }

  list(): ChangeList {
    this.#look();
    return { since: new Date(this.#since).toISOString(), changes: [...this.#changes] };
  }

  #look(): void {
    const now = Date.now();
    for (const sighting of this.#sightings()) {
      const { part, name = '', condition } = sighting;
      const before = this.#known.get(keyOf(sighting));
      const was = before?.condition;
      if (was === condition) continue;
      this.#known.set(keyOf(sighting), { ...sighting, since: now });
      // A coordinator finds the others only after it has started, so meeting one is no news.
      if (part === 'coordinator' && !was) continue;
      const afterMs = before?.since === undefined ? undefined : now - before.since;
      // A coordinator that stops cleanly hangs up a moment before the store shows that it has left.
      if (part === 'coordinator' && was === 'down' && condition === 'removed' && (afterMs ?? 0) < LEAVING_MS) {
        const down = this.#changes.findIndex((change) => keyOf(change) === keyOf(sighting));
        if (down >= 0) this.#changes.splice(down, 1);
      }
      if (this.#changes.unshift({ time: new Date(now).toISOString(), ...sighting, was, afterMs }) > KEPT) {
        this.#changes.pop();
      }
      if (part !== 'node') continue;
      if (condition === 'down' || condition === 'readOnly') this.#returned.delete(name);
      else if (was === 'down' || was === 'readOnly') {
        this.#returned.set(name, undefined);
        this.#returnedAt = this.#surveyAt = performance.now();
      }
    }
  }

  /** It asks nobody, so that watching costs an idle cluster nothing. */
  #sightings(): Sighting[] {
    const { cluster, peers, nodeRegistry, store, spoolFolder } = this.deps;
    const including = (part: Change['part'], names: string[]): string[] => {
      const known = [...this.#known.values()].flatMap((each) => (each.part === part ? (each.name ?? []) : []));
      return [...new Set([...known, ...names])];
    };
    const { live } = peers;
    const members = cluster.nodes.map(({ name }) => name);
    return [
      { part: 'store', ...conditionFrom(nodeRegistry.storeOutage, store.writeProblem) },
      { part: 'spool', name: peers.address ?? undefined, ...conditionFrom(undefined, spoolFolder.problem) },
      ...including('node', members).map(
        (name): Sighting => ({ part: 'node', name, ...this.#conditionOf(cluster.node(name)) }),
      ),
      ...including('coordinator', live).map(
        (name): Sighting => ({
          part: 'coordinator',
          name,
          condition: live.includes(name) ? 'up' : peers.isListed(name) ? 'down' : 'removed',
        }),
      ),
    ];
  }

  #conditionOf({ name, state, problem, writeProblem }: NodeLink): Condition {
    const stale = this.#returned.get(name);
    if (state === 'removed') return { condition: 'removed' };
    if (writeProblem) return conditionFrom(problem?.message, writeProblem.message);
    if (stale) return { condition: 'catchingUp', why: `${stale} ${stale === 1 ? 'replica' : 'replicas'} to repair` };
    return { condition: state === 'draining' ? 'draining' : 'up' };
  }

  async #survey(): Promise<void> {
    if (this.#returned.size === 0 || performance.now() < this.#surveyAt) return;
    const returnedAt = this.#returnedAt;
    const staleByNode = await this.#countStale().catch(ignore);
    // A summary says nothing about a node that has returned since it began.
    if (returnedAt !== this.#returnedAt) return;
    const now = performance.now();
    this.#surveyAt = now + Math.min((now - returnedAt) * SURVEY_SHARE, MAX_SURVEY_PAUSE_MS);
    if (!staleByNode) return;
    for (const name of this.#returned.keys()) {
      const stale = staleByNode.get(name)?.replicas;
      if (stale) this.#returned.set(name, stale);
      else this.#returned.delete(name);
    }
    this.#look();
  }

  /** Digests spare the summary if the nodes have missed nothing, as when they start just after the coordinator. */
  async #countStale(): Promise<HealthSummary['stale']> {
    const { store, cluster, healthSummaries } = this.deps;
    const nodes = Array.from(this.#returned.keys(), (name) => cluster.node(name));
    const areCurrent = (await skipEqualPages(store, nodes, '', true)) === undefined;
    return areCurrent ? new Map() : (await healthSummaries.take()).stale;
  }
}

function conditionFrom(outage: string | undefined, writeProblem: string | undefined): Condition {
  if (outage !== undefined) return { condition: 'down', why: outage };
  return { condition: writeProblem ? 'readOnly' : 'up', why: writeProblem };
}

/** The spool folder is the same before and after its coordinator has learnt its own address. */
function keyOf({ part, name }: Sighting): string {
  return part === 'spool' ? part : `${part} ${name}`;
}

/**
 * Every coordinator watches the same parts, so the list of the coordinator that has watched longest stands for all.
 * Only the spool folders are each coordinator's own.
 */
export function mergeChanges(own: ChangeList, others: ChangeList[]): ChangeList {
  const [oldest = own, ...rest] = [own, ...others].sort((a, b) => Date.parse(a.since) - Date.parse(b.since));
  const all = [...oldest.changes, ...rest.flatMap(({ changes }) => changes.filter(({ part }) => part === 'spool'))];
  return { since: oldest.since, changes: all.sort((a, b) => Date.parse(b.time) - Date.parse(a.time)).slice(0, KEPT) };
}
