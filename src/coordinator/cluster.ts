import { atMost } from '../common/async.js';
import { ComitiaError, messageOf } from '../common/errors.js';
import type { NodeLink } from './node-link.js';

/** A node that has just come back answers well within this. */
const SECOND_LOOK_MS = 400;

export type Quorum = 'majority' | 'all';

/** Why each of some nodes could not do its part. */
export type Problems = Map<string, unknown>;

export function describeProblems(problems: Problems): string {
  const parts = Array.from(problems, ([node, problem]) => `${node} (${messageOf(problem)})`);
  return parts.sort().join(', ');
}

export function refusalAmong(problems: Problems): ComitiaError | undefined {
  const isRefusal = (problem: unknown): problem is ComitiaError =>
    problem instanceof ComitiaError && ['invalid', 'too_large', 'overloaded'].includes(problem.code);
  return [...problems.values()].find(isRefusal);
}

export function majorityOf(count: number): number {
  return Math.floor(count / 2) + 1;
}

/** The nodes, and the rules for how many of them a write needs. */
export class Cluster {
  readonly #nodes: Map<string, NodeLink>;

  constructor(
    readonly nodes: NodeLink[],
    readonly quorum: Quorum,
    readonly replicationFactor: number,
  ) {
    this.#nodes = new Map(nodes.map((node) => [node.name, node]));
  }

  node(name: string): NodeLink {
    const node = this.#nodes.get(name);
    if (!node) throw new ComitiaError('unavailable', `this coordinator does not know the node ${name}: restart it`);
    return node;
  }

  /** Of the assigned replicas, healthy or not. */
  threshold(replicas: number): number {
    return this.quorum === 'all' ? replicas : majorityOf(replicas);
  }

  /** Chooses nodes for a new repository: healthy ones first, and otherwise at random. */
  place(factor = this.replicationFactor): string[] {
    if (factor > this.nodes.length) {
      throw new ComitiaError(
        'invalid',
        `a replication factor of ${factor} needs more than the ${this.nodes.length} nodes there are`,
      );
    }
    return this.nodes
      .map((node) => ({ name: node.name, rank: Math.random() + (node.healthy ? 0 : 1) }))
      .sort((a, b) => a.rank - b.rank)
      .slice(0, factor)
      .map((node) => node.name)
      .sort();
  }

  /** Checks these nodes again, without waiting for one that hangs. */
  lookAgain(names: string[]): Promise<void> {
    return atMost(SECOND_LOOK_MS, Promise.all(names.map((name) => this.node(name).probe())));
  }

  /** Throws unless enough of these nodes are up for a write. */
  async requireQuorum(replicas: string[]): Promise<void> {
    const down = (): string[] => replicas.filter((name) => !this.node(name).healthy);
    const isShort = (): boolean => replicas.length - down().length < this.threshold(replicas.length);
    if (isShort()) await this.lookAgain(down());
    if (isShort()) throw this.noQuorum(replicas, new Map(down().map((name) => [name, this.node(name).problem])));
  }

  /** Why too few nodes did their part. A node's refusal of the request itself says more than the count does. */
  failure(replicas: string[], problems: Problems): ComitiaError {
    return refusalAmong(problems) ?? this.noQuorum(replicas, problems);
  }

  noQuorum(replicas: string[], problems: Problems): ComitiaError {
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
