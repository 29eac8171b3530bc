/**
 * Applies a batch of the API's commits, or one merge, to a branch. One node builds the objects, which are then staged
 * and voted on like those of a push. Each commit is a write of its own.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import type { MergeResult } from '../../api/content.js';
import { type Deferred, ignore } from '../../common/async.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import type { NodeLink } from '../../coordinator/cluster/node-link.js';
import { sourceFor } from '../../coordinator/objects/source.js';
import { Spool } from '../../coordinator/objects/spool.js';
import { StagedPack, type StagedPackDeps } from '../../coordinator/objects/staged-pack.js';
import type { Caller } from '../../coordinator/write/idempotency.js';
import { type RefName, refToText } from '../../git/ref-name.js';
import type { Built, CommitPlan, MergePlan, Step } from '../../rpc/content.js';
import type { State } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { LfsTransferDeps } from '../lfs/transfer.js';
import { findRepository, type LookupDeps } from '../names.js';
import { copyLfsObjects } from './lfs-content.js';
import { openStream } from './stream.js';

/** How many times in a row another write, such as a push, may move the branch before the batch fails. */
const MAX_RACES = 30;
const MAX_PAUSE_MS = 200;
const CHUNK_BYTES = 256 * 1024;

export interface CommitBatchDeps extends LookupDeps, LfsTransferDeps, StagedPackDeps {}

export interface CommitResult {
  commit: string;
  generation: number;
  transaction?: string;
  result?: MergeResult;
  tree?: string;
}

export interface Job {
  caller: Caller;
  plan: CommitPlan | MergePlan;
  contents: Buffer[];
  /** The other repository that a merge takes its commit from. */
  lender?: RepositoryRecord;
  /** The size of its paths, its contents and its message, which is never empty. */
  bytes: number;
  result: Deferred<CommitResult>;
}

export type Request = Omit<Job, 'bytes' | 'result'>;

export function isMerge(job: Request): job is Request & { plan: MergePlan } {
  return !('edits' in job.plan);
}

/** Answers every job, and never rejects. The jobs are one merge, or any number of commits. */
export async function applyBatch(deps: CommitBatchDeps, repo: string, branch: RefName, batch: Job[]): Promise<void> {
  let jobs = batch;
  try {
    for (let races = 0; jobs.length > 0; ) {
      const again = await attempt(deps, repo, branch, jobs);
      races = again.length < jobs.length ? 0 : races + 1;
      jobs = again;
      if (races === MAX_RACES) {
        throw new ComitiaError('overloaded', `other writes have moved ${refToText(branch)} ${races} times in a row`);
      }
      if (races > 0) await sleep(Math.random() * Math.min(MAX_PAUSE_MS, 5 * 2 ** races));
    }
  } catch (error) {
    const blamesContent =
      hasReason(error, 'bad_pack') || ['too_large', 'quota_exceeded'].includes(ComitiaError.from(error).code);
    if (blamesContent && jobs.length > 1) {
      // A pack is refused as a whole, even if only one commit has, say, a bad .gitmodules. Bisecting finds that commit.
      const half = Math.ceil(jobs.length / 2);
      for (const part of [jobs.slice(0, half), jobs.slice(half)]) await applyBatch(deps, repo, branch, part);
    } else {
      for (const job of jobs) job.result.reject(error);
    }
  }
}

/** Builds a merge, and writes nothing. */
export async function dryRunMerge(
  deps: CommitBatchDeps,
  repo: string,
  branch: RefName,
  job: Request,
): Promise<CommitResult> {
  const { generation, steps } = (await build(deps, repo, branch, [job])).built;
  const step = steps[0] as Built['steps'][number];
  if ('refusal' in step) throw ComitiaError.fromBody(step.refusal);
  return { commit: step.old, generation, result: step.result, tree: step.tree };
}

/** Returns the jobs that must be built again. It throws only before anything has been submitted. */
async function attempt(deps: CommitBatchDeps, repo: string, branch: RefName, jobs: Job[]): Promise<Job[]> {
  const { record, built, pack } = await build(deps, repo, branch, jobs);
  // The commits that are in the pack share its size. A refused one has added nothing to it.
  const weights = jobs.map((job, index) => (built.steps[index] && !('refusal' in built.steps[index]) ? job.bytes : 0));
  const bytesPerWeight = (pack?.bytes ?? 0) / weights.reduce((sum, weight) => sum + weight, 0);
  const submit = async (job: Job, { old, new: commit, result }: Step): Promise<CommitResult> => {
    if (old === commit) return { commit, result, generation: built.generation };
    const subtransaction = { updates: [{ ref: branch, old, new: commit }], quarantine: pack?.id };
    const type = !isMerge(job) || result === 'reverted' || result === 'picked' ? 'commit' : 'merge';
    const known = { commit, result };
    const write = {
      ...job.caller,
      type,
      attachment: pack,
      known,
      bytes: Math.ceil(job.bytes * bytesPerWeight),
    } as const;
    return { ...(await deps.admission.submitAtomic(record, subtransaction, write)).outcome, ...known };
  };
  try {
    await deps.quotas.require(record, { bytes: pack?.bytes ?? 0 });
    await pack?.stage();
    const { lender, caller } = jobs[0] as Job;
    if (lender && built.pointers?.length) await copyLfsObjects(deps, lender, record, built.pointers, caller);
    // The writes are submitted together, so that they share a round. Each write's `old` value matches only if the write
    // before it has been applied.
    const writes = built.steps.map((step, index) => ('refusal' in step ? undefined : submit(jobs[index] as Job, step)));
    await Promise.allSettled(writes);
    const again: Job[] = [];
    let chainHolds = true;
    for (const [index, job] of jobs.entries()) {
      const step = built.steps[index];
      if (step && 'refusal' in step && chainHolds) job.result.reject(ComitiaError.fromBody(step.refusal));
      // The job was left out of the pack, or was refused because of earlier commits that were not applied.
      else if (!writes[index]) again.push(job);
      await writes[index]?.then(job.result.resolve, (error: unknown) => {
        chainHolds = false;
        if (hasReason(error, 'stale')) again.push(job);
        else job.result.reject(error);
      });
    }
    return again;
  } finally {
    pack?.release();
  }
}

async function build(
  deps: CommitBatchDeps,
  repo: string,
  branch: RefName,
  waiting: Request[],
): Promise<{ record: RepositoryRecord; built: Built; pack?: StagedPack }> {
  const current = (): Promise<RepositoryRecord> => findRepository(deps, `id:${repo}`);
  let record = await current();
  await deps.cluster.requireQuorum(record.replicas);
  // A policy checks a commit against the branch as it is, so it cannot check one whose parent is still to be applied.
  const jobs = (await deps.admission.checksContent(record, branch)) ? waiting.slice(0, 1) : waiting;
  const merge = jobs.find(isMerge);
  const plansFor = ({ name }: NodeLink) =>
    merge
      ? { merge: { ...(merge.plan as MergePlan), lender: merge.lender && sourceFor(deps.cluster, merge.lender, name) } }
      : { commits: jobs.map((job) => job.plan as CommitPlan) };
  const { header, body, close } = await openStream(deps, record, undefined, (node, read, stop) =>
    node.stream('build', { ...read, branch, ...plansFor(node) }, inChunks(jobs), stop),
  );
  const spool = header.hasPack ? new Spool(body, deps.limits.packBytes) : undefined;
  try {
    // The pack leaves out the objects that the building replica had, and that replica may be ahead of the record.
    if (header.generation > record.generation) record = await current();
    await spool?.filled;
    const tips = header.steps.flatMap((step) => ('refusal' in step ? [] : step.new));
    const pack = spool && new SharedPack(deps, record, spool, { tips, shallow: [] }, ignore);
    return { record, built: header, pack };
  } finally {
    spool?.refCount.release();
    close();
  }
}

/**
 * A pack that many writes share. They all call `ready` at once, and a node that lacks the pack must be sent it only
 * once.
 */
class SharedPack extends StagedPack {
  readonly #sending = new Map<NodeLink, Promise<void>>();

  override ready(node: NodeLink, state: State): Promise<void> {
    const sending = this.#sending.get(node) ?? super.ready(node, state).finally(() => this.#sending.delete(node));
    this.#sending.set(node, sending);
    return sending;
  }
}

/** Yields the jobs' contents in chunks of about `CHUNK_BYTES`. No single buffer of a request is much larger. */
async function* inChunks(jobs: Request[]): AsyncGenerator<Buffer> {
  const slices = new Slices();
  const parts: Buffer[] = [];
  let held = 0;
  for (const { contents } of jobs) {
    for (const content of contents) {
      parts.push(content);
      held += content.length;
      if (slices.due) await slices.pause();
      if (held < CHUNK_BYTES) continue;
      yield Buffer.concat(parts.splice(0));
      held = 0;
    }
  }
  if (held > 0) yield Buffer.concat(parts);
}
