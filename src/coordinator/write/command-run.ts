import { PassThrough } from 'node:stream';
import type { Actor } from '../../api/types.js';
import { abortable, deferred, ignore, onAbort, RefCount } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { CommandRequest, CommandResult, CommandVote, State } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import { type Transaction, VotingError } from '../../voting/index.js';
import type { Cluster, NodeProblems } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import type { Trace, Traces } from '../telemetry/trace.js';
import { type Electorate, openTransaction, votersOf } from './electorate.js';
import type { Lane } from './lane.js';
import type { Attachment } from './write.js';

/**
 * Once a quorum has finished, a slow replica gets at least this long to finish too. After that it is repaired instead.
 */
const STRAGGLER_MS = 60_000;

export interface CommandRunDeps {
  cluster: Cluster;
  traces: Traces;
  reconciler: ReplicaChecks;
}

export interface Agreed extends CommandResult {
  /** How many of the command's votes were on changes to refs. */
  subtransactions: number;
}

/**
 * Runs one Git command on every replica, and casts each vote of Git's hook in one transaction. The run is also the
 * `Attachment` of the write that follows, because only a replica that agreed with the quorum has the command's objects.
 */
export class CommandRun implements Attachment {
  readonly agreed: Promise<Agreed>;
  readonly trace: Trace;
  readonly #transaction: Transaction;
  readonly #runs = new Map<NodeLink, Promise<Agreed>>();
  /** Aborting a node's controller ends the command on that node, and drops the command's objects there. */
  readonly #stops = new Map<NodeLink, AbortController>();
  readonly #finished = new Set<NodeLink>();
  readonly #refCount = new RefCount(() => {
    this.#end();
    this.input?.release();
  });

  /** Create the run between rounds, so that every replica takes its snapshot at `request.state`. */
  constructor(
    { cluster, reconciler, traces }: CommandRunDeps,
    record: RepositoryRecord,
    electorate: Electorate,
    readonly request: CommandRequest,
    actor: Actor,
    /** Objects that the command needs. */
    readonly input?: Attachment,
  ) {
    input?.retain();
    const { lanes, threshold } = electorate;
    const voters = votersOf(electorate);
    const origin = { type: request.program.kind, actor, requestId: request.requestId };
    this.#transaction = openTransaction(electorate);
    const trace = traces.watch({
      id: request.id,
      repo: record,
      writes: [origin],
      voters,
      transaction: this.#transaction,
    });
    this.trace = trace;
    const started = performance.now();
    const agreed = deferred<Agreed>();
    const problems: NodeProblems = new Map();
    for (const lane of lanes) {
      const { node } = lane;
      const run = this.#runOn(lane);
      this.#runs.set(node, run);
      run.then(agreed.resolve, (error: unknown) => {
        this.#transaction.withdraw(node.name);
        if (!(error instanceof VotingError)) trace.noteVote(node.name, 'withdrawn');
        else trace.noteVote(node.name, error.code === 'outvoted' ? 'outvoted' : 'no_quorum');
        problems.set(node.name, error instanceof VotingError ? 'its vote has no quorum' : error);
        if (error instanceof VotingError) void reconciler.check(request.repo, node.name);
        if (lanes.length - problems.size < threshold) agreed.reject(cluster.failure(voters, problems));
      });
    }
    this.agreed = agreed.promise;

    this.retain();
    const allEnded = Promise.allSettled(this.#runs.values());
    const waitForStragglers = async (): Promise<void> => {
      // Only unfinished replicas are stopped. The write may still be waiting for its round, so the replicas that have
      // finished must keep their objects.
      const timeoutMs = Math.max(STRAGGLER_MS, 3 * (performance.now() - started));
      const timer = setTimeout(() => this.#stop((node) => !this.#finished.has(node)), timeoutMs);
      await allEnded;
      clearTimeout(timer);
    };
    void this.agreed
      .then(waitForStragglers, () => this.#end())
      .finally(() => {
        trace.finish();
        this.release();
      });
  }

  async ready(node: NodeLink, state: State): Promise<void> {
    await this.#runs.get(node);
    await this.input?.ready(node, state);
  }

  retain(): void {
    this.#refCount.retain();
  }

  release(): void {
    this.#refCount.release();
  }

  #end(): void {
    this.#transaction.cancel();
    this.#stop(() => true);
  }

  #stop(picks: (node: NodeLink) => boolean): void {
    const why = new ComitiaError('unavailable', 'it did not finish the command');
    for (const [node, stop] of this.#stops) if (picks(node)) stop.abort(why);
  }

  /** Runs the command on one replica. Closing the stream ends Git on the node, and removes its scratch repository. */
  async #runOn(lane: Lane): Promise<Agreed> {
    const { node } = lane;
    const stop = new AbortController();
    const { signal } = stop;
    this.#stops.set(node, stop);
    const goAhead = new PassThrough({ objectMode: true });
    const stream = node.stream('command', this.request, goAhead, signal);
    const close = (): void => void stream.return('ready').catch(ignore);
    onAbort(signal, close);
    try {
      // Only the snapshot is taken in the lane. Later rounds go on while the command runs.
      await lane.run((closed) =>
        abortable(stream.next(), closed).catch((error) => (signal.aborted ? undefined : Promise.reject(error))),
      );
      signal.throwIfAborted();
      await abortable(Promise.resolve(this.input?.ready(node, this.request.state)), signal);
      for (let index = 0, subtransactions = 0; ; index++) {
        goAhead.write('go');
        const { done, value } = await stream.next();
        if (done) throw new ComitiaError('unavailable', 'it ended the command without its closing vote');
        const { digest, summary, changes, result } = value as CommandVote;
        this.trace.explain(index, digest, () => summary);
        await this.#transaction.vote(node.name, digest);
        if (changes > 0) subtransactions++;
        if (!result) continue;
        this.#finished.add(node);
        this.trace.noteVote(node.name, 'agreed');
        return { ...result, subtransactions };
      }
    } catch (error) {
      close();
      throw error;
    }
  }
}
