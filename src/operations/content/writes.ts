/** Commits and merges through the API. This file validates a request, and then queues it for its branch. */

import { authorizeRefs } from '../../access/authorize.js';
import type { CommitAnswer, MergeAnswer, Signature } from '../../api/content.js';
import { ComitiaError } from '../../common/errors.js';
import { requireUpgradedNodes } from '../../coordinator/cluster/upgrade.js';
import type { Caller } from '../../coordinator/write/idempotency.js';
import { isOid, isZeroOid, type ObjectFormat, zeroOid } from '../../git/object-id.js';
import { type RefName, refToText, shortBranchName } from '../../git/ref-name.js';
import type { MergePlan } from '../../rpc/content.js';
import { findRepository, type Repo } from '../names.js';
import { checkAuthorship } from './authorship.js';
import { enqueue } from './branch-queue.js';
import { type CommitBatchDeps, type CommitResult, dryRunMerge } from './commit-batch.js';
import { checkFiles, type FileEdit, splitEdits } from './file-edits.js';
import { findLender } from './lender.js';
import { checkRevision } from './reads.js';

export type ContentWriteDeps = CommitBatchDeps;

interface BranchWrite {
  branch: RefName;
  author: Signature;
  committer?: Signature;
  parent?: string;
}

export type CommitRequest = BranchWrite & { message: string; from?: string; files: FileEdit[] };

export interface MergeRequest extends BranchWrite, Pick<MergePlan, 'from' | 'strategy' | 'mainline' | 'dryRun'> {
  message?: string;
  fromRepo?: string;
  resolutions?: FileEdit[];
}

export function commitFiles(
  deps: ContentWriteDeps,
  repo: Repo,
  request: CommitRequest,
  caller: Caller,
): Promise<CommitAnswer> {
  const run = async (): Promise<CommitResult> => {
    const { branch, from, files, message } = request;
    if (from !== undefined) checkRevision(from, deps.limits);
    await checkFiles(files);
    requireKnown(deps, request, { moveFrom: files.some(({ moveFrom }) => moveFrom) });
    const record = await findRepository(deps, repo);
    authorizeRefs(caller.grant, record, [{ ref: branch }]);
    const { edits, contents } = await splitEdits(files);
    const plan = { ...authored(request, message, record.objectFormat), from, edits };
    return enqueue(deps, record.id, branch, { caller, plan, contents });
  };
  return deps.idempotency.once(caller, run, ({ commit, generation, transaction = '' }) => ({
    commit,
    generation,
    transaction,
  }));
}

/** Merges, rebases, reverts or cherry-picks, as `strategy` says. */
export function mergeBranch(
  deps: ContentWriteDeps,
  repo: Repo,
  request: MergeRequest,
  caller: Caller,
): Promise<MergeAnswer> {
  const { branch, from, fromRepo, strategy = 'merge', mainline, dryRun, resolutions } = request;
  const run = async (): Promise<CommitResult> => {
    checkRevision(from, deps.limits);
    if (resolutions) await checkResolutions(resolutions, strategy);
    requireKnown(deps, request, { [strategy]: strategy !== 'merge', fromRepo, dryRun, resolutions });
    const record = await findRepository(deps, repo);
    authorizeRefs(caller.grant, record, [{ ref: branch }]);
    const lender = await findLender(deps, caller.grant, record, fromRepo);
    const source = `${refToText(from)}${lender ? ` of ${lender.name}` : ''}`;
    const { message = `${strategy === 'squash' ? 'Squash' : 'Merge'} ${source} into ${shortBranchName(branch)}` } =
      request;
    const { edits, contents } = await splitEdits(resolutions ?? []);
    const plan: MergePlan = {
      ...authored(request, message, record.objectFormat),
      from,
      strategy,
      mainline,
      dryRun,
      isDefaultMessage: request.message === undefined,
      resolutions: resolutions && edits,
      listsPointers: lender?.lfs !== undefined,
    };
    const job = { caller, plan, contents, lender };
    return dryRun ? dryRunMerge(deps, record.id, branch, job) : enqueue(deps, record.id, branch, job);
  };
  // A dry run writes nothing, so it does not use up the idempotency key of the merge that follows.
  return deps.idempotency.once(dryRun ? { ...caller, claim: undefined } : caller, run, (outcome) => {
    const { commit, generation, transaction, tree, result = 'merged' } = outcome;
    return { commit, generation, result, transaction, tree };
  });
}

/** A node of release 0.1 would pass over these fields, and build something else than what was asked for. */
function requireKnown({ cluster }: ContentWriteDeps, { author, committer }: BranchWrite, others: object): void {
  const [used] = Object.entries({ committer, date: author.date, ...others }).find(([, value]) => value) ?? [];
  if (used) requireUpgradedNodes(cluster, used);
}

async function checkResolutions(resolutions: FileEdit[], strategy: MergePlan['strategy']): Promise<void> {
  if (strategy === 'fast-forward-only' && resolutions.length > 0)
    throw new ComitiaError('invalid', 'a fast-forward has no conflicts, so it takes no resolutions');
  const byCommit = new Map<string | undefined, FileEdit[]>();
  for (const resolution of resolutions) {
    const { commit } = resolution;
    if (commit && strategy !== 'rebase')
      throw new ComitiaError('invalid', 'only in a rebase does a resolution name a commit');
    if (!byCommit.get(commit)?.push(resolution)) byCommit.set(commit, [resolution]);
  }
  for (const files of byCommit.values()) await checkFiles(files, { areResolutions: true });
}

function authored(request: BranchWrite, message: string, format: ObjectFormat) {
  const given = request.parent;
  const parent = given !== undefined && isZeroOid(given) ? zeroOid(format) : given?.toLowerCase();
  if (parent !== undefined && !isOid(parent, format))
    throw new ComitiaError('invalid', `the parent must be a full ${format} object ID`);
  return { ...checkAuthorship(message, request), parent };
}
