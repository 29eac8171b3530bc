/** The JSON bodies of the routes under `/cluster`. */

/** A draining node gets no new replicas, and hands over those that it has. A removed one stays removed. */
export type NodeState = 'active' | 'draining' | 'removed';

export interface NodeView {
  name: string;
  address: string;
  state: NodeState;
  healthy: boolean;
  /** Why it is not healthy. */
  problem?: string;
  /** Why it takes part in no write, although it can be read from. */
  writeProblem?: string;
  /** These five are as last heard, and null if the node has never answered. */
  zone: string | null;
  disk: { freeBytes: number; totalBytes: number } | null;
  version: string | null;
  protocol: number | null;
  gitVersion: string | null;
  /** How many it is assigned, those of deleted repositories included. */
  replicas: number;
  /** How many of them it reports as behind, missing or damaged. */
  staleReplicas: number;
  /** Why some of its replicas cannot be moved away. */
  moveProblem?: string;
  /** Every repository keeps a quorum of current replicas without it. */
  safeToStop: boolean;
}

export interface CoordinatorView {
  /** Null for the only coordinator of an SQLite store. */
  address: string | null;
  /** It is the one that gave this answer. */
  self: boolean;
  version: string;
  protocol: number;
}

/** `unavailable` takes no writes, and without a current replica it serves no reads either. */
export type Trouble = 'unavailable' | 'damaged' | 'underReplicated';

export interface TroubledRepository {
  id: string;
  name: string;
  trouble: Trouble;
  /** How many current replicas it has, and how many it is meant to have. */
  current: number;
  copies: number;
  why: string;
}

export interface ClusterView {
  id: string;
  version: string;
  quorum: 'majority' | 'all';
  replicationFactor: number;
  /** Without the deleted ones. `health` splits this number up. */
  repositories: number;
  deletedRepositories: number;
  health: Record<Trouble | 'healthy', number>;
  /** The hundred worst, the worst first. */
  troubled: TroubledRepository[];
  /** When the replicas were last asked. All that is said of repositories, and `safeToStop`, is as of then. */
  surveyedAt: string;
  /** `completed` counts the replicas that this coordinator has repaired since it started. */
  repairs: { running: number; completed: number };
  /** A removed node is listed until its replicas have been rebuilt elsewhere. */
  nodes: NodeView[];
  coordinators: CoordinatorView[];
}

export interface NewNode {
  name: string;
  /** `HOST:PORT`, as the coordinators and the other nodes reach it. */
  address: string;
}

/** One batch of a rebalancing. */
export interface RebalanceAnswer {
  moved: number;
  /** How many more moves are in sight. It is 0 only when the cluster is balanced. */
  remaining: number;
  /** The first ten. They count as remaining. */
  failures: { repo: string; why: string }[];
}
