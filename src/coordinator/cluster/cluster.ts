import { atMost } from '../../common/async.js';
import { ComitiaError, messageOf } from '../../common/errors.js';
import { formatAddress } from '../../common/network.js';
import type { NodeRecord } from '../../store/members.js';
import { type LinkOptions, NodeLink } from './node-link.js';

/** How long `probeAgain` waits. A node that has just come back answers well within this time. */
const REPROBE_WAIT_MS = 400;

export type Quorum = 'majority' | 'all';

/** The error that kept each node from doing its part of an operation, by node name. */
export type NodeProblems = Map<string, unknown>;

export function describeProblems(problems: NodeProblems): string {
  const parts = Array.from(problems, ([node, problem]) => `${node} (${messageOf(problem)})`);
  return parts.sort().join(', ');
}

export function refusalAmong(problems: NodeProblems): ComitiaError | undefined {
  const isRefusal = (problem: unknown): problem is ComitiaError =>
    problem instanceof ComitiaError && ['invalid', 'too_large', 'overloaded'].includes(problem.code);
  return [...problems.values()].find(isRefusal);
}

export function majorityOf(count: number): number {
  return Math.floor(count / 2) + 1;
}

/** The nodes, and the rules for how many of them a write needs. */
export class Cluster {
  /** The nodes that are active or draining, sorted by name. */
  nodes: NodeLink[] = [];
  readonly #links = new Map<string, NodeLink>();

  constructor(
    readonly linkOptions: LinkOptions,
    readonly quorum: Quorum,
    readonly chosenFactor: number | undefined,
  ) {}

  get replicationFactor(): number {
    return this.chosenFactor ?? Math.max(1, Math.min(3, this.nodes.filter((node) => node.state === 'active').length));
  }

  /** Returns the link to a node. An unknown node counts as down until the list of nodes has been read again. */
  node(name: string): NodeLink {
    const node = this.#links.get(name) ?? new NodeLink({ name, address: { host: '', port: 0 } }, this.linkOptions);
    this.#links.set(name, node);
    return node;
  }

  /** Returns the link to a node that the store lists, even if the node has been removed. */
  find(name: string): NodeLink | undefined {
    const node = this.#links.get(name);
    return node?.state === 'unknown' ? undefined : node;
  }

  /** Updates the links from the store's list of nodes, and disconnects the nodes that have moved or been removed. */
  update(records: NodeRecord[]): void {
    for (const { name, address, state } of records) {
      const node = this.node(name);
      const hasMoved = node.isMember && formatAddress(address) !== formatAddress(node.peer.address);
      node.peer = { name, address };
      node.state = state;
      if (hasMoved || !node.isMember) {
        const why = node.isMember ? 'its address has changed' : 'it has been removed';
        node.disconnect(new ComitiaError('unavailable', why, { reason: 'unreachable' }));
      }
    }
    this.nodes = [...this.#links.values()].filter((node) => node.isMember).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** How many votes a write needs. `replicas` counts all the assigned replicas, healthy or not. */
  threshold(replicas: number): number {
    return this.quorum === 'all' ? replicas : majorityOf(replicas);
  }

  /** Chooses the nodes for a new repository. */
  place(factor = this.replicationFactor): string[] {
    const chosen: string[] = [];
    while (chosen.length < factor) {
      const next = this.nextPlace(chosen);
      if (!next) {
        const why = `a replication factor of ${factor} needs more than the ${chosen.length} nodes there are`;
        throw new ComitiaError('invalid', why);
      }
      chosen.push(next.name);
    }
    return chosen.sort();
  }

  /**
   * Chooses the node for one more replica of a repository that has replicas on `holders`. It prefers nodes that can
   * write, then the zone with the fewest of the replicas. Ties are broken at random, weighted by free space.
   */
  nextPlace(holders: string[], except: string[] = []): NodeLink | undefined {
    const zones = holders.map((name) => this.node(name).status?.zone);
    const ranked = this.nodes
      .filter(({ name, state }) => state === 'active' && !holders.includes(name) && !except.includes(name))
      .map((node) => ({
        node,
        down: Number(node.writeProblem !== undefined),
        sameZone: zones.filter((zone) => zone !== undefined && zone === node.status?.zone).length,
        randomRank: -Math.log(1 - Math.random()) / ((node.status?.disk.freeBytes ?? 0) + 1),
      }));
    return ranked.sort((a, b) => a.down - b.down || a.sameZone - b.sameZone || a.randomRank - b.randomRank)[0]?.node;
  }

  /** Checks the health of these nodes now, without waiting long for a node that hangs. */
  probeAgain(names: string[]): Promise<void> {
    return atMost(REPROBE_WAIT_MS, Promise.all(names.map((name) => this.node(name).probe())));
  }

  /** Throws unless enough of these nodes are up for a write. */
  async requireQuorum(replicas: string[], threshold = this.threshold(replicas.length)): Promise<void> {
    const down = (): string[] => replicas.filter((name) => this.node(name).writeProblem);
    const isShort = (): boolean => replicas.length - down().length < threshold;
    if (isShort()) await this.probeAgain(down());
    if (isShort()) throw this.noQuorum(replicas, new Map(down().map((name) => [name, this.node(name).writeProblem])));
  }

  /**
   * The error for an operation that too few nodes completed. If a node refused the request itself, that refusal is
   * returned, because it tells the client more than "no quorum" does.
   */
  failure(replicas: string[], problems: NodeProblems): ComitiaError {
    return refusalAmong(problems) ?? this.noQuorum(replicas, problems);
  }

  noQuorum(replicas: string[], problems: NodeProblems): ComitiaError {
    const needed = `a write needs ${this.threshold(replicas.length)} of ${replicas.length} replicas`;
    return new ComitiaError(
      'no_quorum',
      `no quorum: ${needed}, and these cannot take part: ${describeProblems(problems)}`,
      {
        nodes: [...problems.keys()].sort(),
      },
    );
  }
}
