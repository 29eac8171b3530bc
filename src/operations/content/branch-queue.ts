/**
 * Queues the API's commits and merges for each branch, so that they follow one another instead of racing for its tip.
 */

import { deferred } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { RefName } from '../../git/ref-name.js';
import {
  applyBatch,
  type CommitBatchDeps,
  type CommitResult,
  isMerge,
  type Job,
  type Request,
} from './commit-batch.js';

const COMMITS_PER_PACK = 200;
/** The most bytes in one batch of commits. A commit that is larger by itself gets a batch of its own. */
const BYTES_PER_PACK = 16 * 2 ** 20;
const WAITING_BYTES = 2 ** 30;

interface Queues {
  byBranch: Map<string, Job[]>;
  /** How many jobs are waiting or running, for each repository that has any. */
  counts: Map<string, number>;
  bytes: number;
}

const queuesOf = new WeakMap<CommitBatchDeps, Queues>();

export async function enqueue(
  deps: CommitBatchDeps,
  repo: string,
  branch: RefName,
  request: Request,
): Promise<CommitResult> {
  const queues = queuesOf.get(deps) ?? { byBranch: new Map(), counts: new Map(), bytes: 0 };
  queuesOf.set(deps, queues);
  const job = { ...request, bytes: sizeOf(request), result: deferred<CommitResult>() };
  const limit = deps.limits.waitingWrites;
  if ((queues.counts.get(repo) ?? 0) >= limit) {
    const message = `the repository has reached the limit of ${limit} waiting writes (--max-waiting-writes)`;
    throw new ComitiaError('overloaded', message);
  }
  if (queues.bytes > WAITING_BYTES)
    throw new ComitiaError('overloaded', `the waiting commits have reached the limit of ${WAITING_BYTES} bytes`);
  const count = (step: number): void => {
    const now = (queues.counts.get(repo) ?? 0) + step;
    if (now === 0) queues.counts.delete(repo);
    else queues.counts.set(repo, now);
    queues.bytes += step * job.bytes;
  };

  const key = `${repo} ${branch}`;
  const work = async (queue: Job[]): Promise<void> => {
    queues.byBranch.set(key, queue);
    while (queue.length > 0) await applyBatch(deps, repo, branch, takeBatch(queue));
    queues.byBranch.delete(key);
  };
  const queue = queues.byBranch.get(key);
  if (queue) queue.push(job);
  else deps.routines.start('committing', work([job]));
  count(1);
  return job.result.promise.finally(() => count(-1));
}

function sizeOf({ plan }: Request): number {
  const edits = 'edits' in plan ? plan.edits : (plan.resolutions ?? []);
  return edits.reduce((sum, { path, size = 0 }) => sum + path.length + size, plan.message.length);
}

/**
 * Removes the next batch from the queue. A merge is a batch by itself, since Git must find its parents in the replica.
 */
function takeBatch(queue: Job[]): Job[] {
  let count = 0;
  let bytes = 0;
  for (const job of queue) {
    bytes += job.bytes;
    if (count > 0 && (isMerge(job) || bytes > BYTES_PER_PACK)) break;
    if (++count === COMMITS_PER_PACK || isMerge(job)) break;
  }
  return queue.splice(0, count);
}
