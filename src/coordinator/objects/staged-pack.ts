import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { abortable, deferred, ignore, RefCount } from '../../common/async.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import { type Staged, type State, stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Cluster, NodeProblems } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import type { Attachment } from '../write/write.js';
import type { Spool } from './spool.js';

/** How long a lagging replica may take to reach the state that the pack builds on. */
const CATCH_UP_MS = 5000;

export interface StagedPackDeps {
  cluster: Cluster;
  fsckIgnore: string[];
  reconciler: ReplicaChecks;
}

export interface PackContents {
  /** The object IDs that the write sets refs to. */
  tips: string[];
  shallow: string[];
  requestId?: string;
}

/**
 * Stages a pack in the replicas' quarantines, and keeps it there until the write has ended. A replica that missed the
 * pack, or lost it, is sent it again just before its vote.
 */
export class StagedPack implements Attachment {
  readonly id = randomUUID();
  readonly #attempts = new Map<NodeLink, Promise<Staged>>();
  readonly #ended = new AbortController();
  readonly #refCount = new RefCount(() => {
    this.#ended.abort(new ComitiaError('unavailable', 'the write has ended'));
    this.spool.refCount.release();
  });
  /** The one replica whose progress messages are passed on to the client. */
  #reporter?: NodeLink;

  constructor(
    readonly deps: StagedPackDeps,
    readonly record: RepositoryRecord,
    readonly spool: Spool,
    readonly contents: PackContents,
    readonly onProgress: (text: string) => void,
  ) {
    setMaxListeners(0, this.#ended.signal);
    spool.refCount.retain();
  }

  retain(): void {
    this.#refCount.retain();
  }

  release(): void {
    this.#refCount.release();
  }

  /** Resolves once a quorum has indexed the pack. The other replicas go on at their own pace. */
  stage(signal?: AbortSignal): Promise<Staged> {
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
    this.spool.filled.catch(result.reject);
    for (const name of replicas) void stageOn(cluster.node(name));
    return abortable(result.promise, signal);
  }

  async ready(node: NodeLink, state: State): Promise<void> {
    if (!(await this.#attempts.get(node)?.catch(ignore))) await this.#start(node, state, 0);
  }

  /** Starts staging the pack on one node. The node keeps the quarantine for as long as the stream stays open. */
  #start(node: NodeLink, state: State, waitMs: number): Promise<Staged> {
    const { signal } = this.#ended;
    const staged = deferred<Staged>();
    const { id: repo, objectFormat } = this.record;
    const { fsckIgnore } = this.deps;
    const request = {
      repo,
      state: stateOf(state),
      waitMs,
      quarantine: this.id,
      objectFormat,
      fsckIgnore,
      ...this.contents,
    };
    const follow = async (): Promise<void> => {
      try {
        await this.spool.worthStaging(signal);
        for await (const message of node.stream('stage', request, this.spool.read(signal), signal)) {
          if ('staged' in message) {
            staged.resolve(message);
          } else {
            this.#reporter ??= node;
            if (this.#reporter === node) this.onProgress(message.progress);
          }
        }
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
