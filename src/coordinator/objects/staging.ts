import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { abortable, deferred, ignore, RefCount } from '../../common/async.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import { type Read, type Staged, type State, stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Cluster, NodeProblems } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import type { Attachment } from '../write/write.js';

/** How long a lagging replica may take to reach the state that the objects build on. */
const CATCH_UP_MS = 5000;

export interface StagingDeps {
  cluster: Cluster;
  reconciler: ReplicaChecks;
}

/**
 * Puts a write's objects into the replicas' quarantines, and keeps them there until the write has ended. A replica that
 * missed them, or lost them, gets them just before its vote.
 */
export abstract class Staging implements Attachment {
  readonly id = randomUUID();
  readonly #attempts = new Map<NodeLink, Promise<Staged>>();
  readonly #ended = new AbortController();
  readonly #refCount = new RefCount(() => this.#ended.abort(new ComitiaError('unavailable', 'the write has ended')));

  constructor(
    readonly deps: StagingDeps,
    readonly record: RepositoryRecord,
  ) {
    setMaxListeners(0, this.#ended.signal);
  }

  /** Aborts when the last holder has let go. */
  protected get ended(): AbortSignal {
    return this.#ended.signal;
  }

  /** Stages on one node, and yields once that is done. The node keeps the quarantine while the stream stays open. */
  protected abstract open(node: NodeLink, read: Read): AsyncIterable<Staged>;

  retain(): void {
    this.#refCount.retain();
  }

  release(): void {
    this.#refCount.release();
  }

  /** Resolves once a quorum has the objects, and fails as soon as `source` does. The other replicas go on at their own pace. */
  protected stageOnQuorum(signal?: AbortSignal, source?: Promise<unknown>): Promise<Staged> {
    const { cluster, reconciler } = this.deps;
    const { id, replicas } = this.record;
    const threshold = cluster.threshold(replicas.length);
    const result = deferred<Staged>();
    const problems: NodeProblems = new Map();
    const retried = new Set<string>();
    const isShort = (): boolean => replicas.length - problems.size < threshold;
    // An upload can outlast a node's restart, so each unreachable node gets one more try before the write is refused.
    const retryUnreachable = async (): Promise<void> => {
      const mayRetry = (name: string): boolean => hasReason(problems.get(name), 'unreachable') && !retried.has(name);
      await cluster.probeAgain(replicas.filter(mayRetry));
      for (const node of replicas.filter(mayRetry).map((name) => cluster.node(name))) {
        if (node.writeProblem) continue;
        retried.add(node.name);
        problems.delete(node.name);
        void stageOn(node);
      }
    };
    let staged = 0;
    const stageOn = async (node: NodeLink): Promise<void> => {
      try {
        const answer = await this.#start(node, this.record, 0).catch((error: unknown) => {
          if (!hasReason(error, 'behind')) throw error;
          void reconciler.check(id, node.name);
          return this.#start(node, this.record, CATCH_UP_MS);
        });
        if (++staged === threshold) result.resolve(answer);
      } catch (error) {
        problems.set(node.name, error);
        if (isShort()) await retryUnreachable();
        if (isShort()) result.reject(cluster.failure(replicas, problems));
      }
    };
    source?.catch(result.reject);
    for (const name of replicas) void stageOn(cluster.node(name));
    return abortable(result.promise, signal);
  }

  async ready(node: NodeLink, state: State): Promise<void> {
    if (!(await this.#attempts.get(node)?.catch(ignore))) await this.#start(node, state, 0);
  }

  #start(node: NodeLink, state: State, waitMs: number): Promise<Staged> {
    const staged = deferred<Staged>();
    const follow = async (): Promise<void> => {
      try {
        for await (const message of this.open(node, { repo: this.record.id, state: stateOf(state), waitMs }))
          staged.resolve(message);
        throw new ComitiaError('unavailable', 'it ended the stage early');
      } finally {
        if (this.#attempts.get(node) === staged.promise) this.#attempts.delete(node);
      }
    };
    this.#attempts.set(node, staged.promise);
    follow().catch(staged.reject);
    return staged.promise;
  }
}
