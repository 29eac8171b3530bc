/** The ways in which a branch can take in another commit. Each gives the trees that Git's command of that name gives. */

import type { MergeResult } from '../../../api/content.js';
import { ComitiaError } from '../../../common/errors.js';
import { formatCommit, formatReplayed, summaryOf } from '../../../git/commit-format.js';
import { emptyTree } from '../../../git/object-formats.js';
import { type RefName, refField, refToText } from '../../../git/ref-name.js';
import { runGit } from '../../../git/run.js';
import type { MergePlan } from '../../../rpc/content.js';
import { unrelated, type View } from '../view.js';
import type { Attempt, Workbench } from './workbench.js';

/** Each commit takes two Git processes. */
const MAX_REBASED_COMMITS = 500;

interface Merge extends Pick<Attempt, 'resolutions'> {
  bench: Workbench;
  branch: RefName;
  plan: MergePlan;
  /** The branch's tip, and the commit that `plan.from` names. */
  old: string;
  from: string;
}

interface Merged {
  commit: string;
  result: MergeResult;
}

export async function applyStrategy(merge: Merge): Promise<Merged> {
  const { bench, branch, plan, old, from, resolutions } = merge;
  const { strategy = 'merge' } = plan;
  if (strategy === 'revert' || strategy === 'cherry-pick') return applyOneCommit(merge);
  const bases = await bench.view.mergeBases(old, from);
  if (bases.includes(from)) return { commit: old, result: 'up_to_date' };
  if (bases.length === 0) throw unrelated(branch, plan.from);
  const descends = bases.includes(old);
  if (strategy === 'rebase') return rebase(merge, descends);
  if (descends && strategy !== 'squash' && !resolutions?.length) return { commit: from, result: 'fast_forward' };
  if (strategy === 'fast-forward-only') {
    const message = `${refToText(plan.from)} does not descend from ${refToText(branch)}, so this is no fast-forward`;
    throw new ComitiaError('conflict', message, { reason: 'not_fast_forward', ...refField(branch) });
  }
  const { tree } = await bench.merge([old, from], { resolutions, sides: { ours: old, theirs: from } });
  if (strategy === 'merge') return { commit: bench.addCommit(formatCommit(tree, [old, from], plan)), result: 'merged' };
  if (tree === (await treeOf(bench.view, old))) return { commit: old, result: 'up_to_date' };
  bench.sources.add(await treeOf(bench.view, from));
  return { commit: bench.addCommit(formatCommit(tree, [old], plan)), result: 'squashed' };
}

async function treeOf(view: View, commit: string | undefined): Promise<string> {
  return commit ? (await view.commit(commit)).tree : emptyTree(view.format);
}

async function applyOneCommit({ bench, plan, old, from, resolutions }: Merge): Promise<Merged> {
  const { view } = bench;
  const original = await view.commit(from);
  const { parents } = original;
  const { mainline } = plan;
  if (mainline === undefined ? parents.length > 1 : mainline > parents.length) {
    const count = `${parents.length} parent${parents.length === 1 ? '' : 's'}`;
    throw new ComitiaError('invalid', `${from} has ${count}: mainline must name one of them, counted from 1`);
  }
  const [before, ours] = [await treeOf(view, parents[(mainline ?? 1) - 1]), await treeOf(view, old)];
  const isRevert = plan.strategy === 'revert';
  bench.sources.add(isRevert ? before : original.tree);
  const commits = isRevert
    ? bench.divergeFrom(original.tree, ours, before)
    : bench.divergeFrom(before, ours, original.tree);
  const { tree } = await bench.merge(commits, { resolutions, sides: { ours: old, theirs: from } });
  if (tree === ours) return { commit: old, result: 'up_to_date' };
  const chosen = plan.isDefaultMessage ? undefined : plan.message;
  const message = chosen ?? `Revert "${summaryOf(original)}"\n\nThis reverts commit ${from}.`;
  if (isRevert) return { commit: bench.addCommit(formatCommit(tree, [old], { ...plan, message })), result: 'reverted' };
  const body = formatReplayed(await view.whole('commit', from), tree, old, { ...plan, message: chosen });
  return { commit: bench.addCommit(body), result: 'picked' };
}

/** It leaves out merges, the commits whose change the branch has already, and the commits that have become empty. */
async function rebase({ bench, plan, old, from, resolutions }: Merge, descends: boolean): Promise<Merged> {
  const { view } = bench;
  const revList = (...args: string[]): Promise<string[]> => runGit(view.git(['rev-list', ...args]));
  const isLinear = descends && (await revList('--merges', '--max-count=1', from, `^${old}`)).length === 0;
  if (isLinear && !resolutions?.length) return { commit: from, result: 'fast_forward' };
  if (
    (await revList('--no-merges', `--max-count=${MAX_REBASED_COMMITS + 1}`, from, `^${old}`)).length >
    MAX_REBASED_COMMITS
  )
    throw new ComitiaError('too_large', `the rebase is over the limit of ${MAX_REBASED_COMMITS} commits`);
  const marked = await revList(
    '--reverse',
    '--topo-order',
    '--no-merges',
    '--cherry-mark',
    '--right-only',
    `${old}...${from}`,
  );
  const unused = new Set(resolutions?.map(({ commit }) => commit));
  let [tip, tree, hasConflicted] = [old, await treeOf(view, old), false];
  for (const line of marked) {
    const oid = line.slice(1);
    const original = await view.commit(oid);
    const before = await treeOf(view, original.parents[0]);
    const wasEmpty = before === original.tree;
    if (line.startsWith('=') && !wasEmpty) continue;
    bench.sources.add(original.tree);
    let next = wasEmpty ? tree : original.tree;
    if (!wasEmpty && before !== tree) {
      const own = resolutions?.filter(({ commit }) => commit === oid || (commit === undefined && !hasConflicted));
      const attempt = { resolutions: own?.length ? own : undefined, sides: { ours: old, theirs: from, commit: oid } };
      const merged = await bench.merge(bench.divergeFrom(before, tree, original.tree), attempt, {
        onlyIfConflicted: true,
      });
      if (merged.isResolved) for (const key of [oid, undefined]) unused.delete(key);
      hasConflicted ||= merged.isResolved;
      next = merged.tree;
    }
    if (next === tree && !wasEmpty) continue;
    const isInPlace = original.parents[0] === tip;
    tip = isInPlace
      ? oid
      : bench.addCommit(formatReplayed(await view.whole('commit', oid), next, tip, { ...plan, message: undefined }));
    tree = next;
  }
  if (unused.size > 0)
    throw new ComitiaError(
      'invalid',
      `some resolutions are for ${[...unused][0] ?? 'a rebase'}, which has no conflicts`,
    );
  return { commit: tip, result: tip === old ? 'up_to_date' : 'rebased' };
}
