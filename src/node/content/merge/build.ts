import type { LfsPointer } from '../../../git/lfs-pointer.js';
import { lfsPointersIn } from '../../../git/lfs-scan.js';
import { isZeroOid, zeroOid } from '../../../git/object-id.js';
import type { RefName } from '../../../git/ref-name.js';
import { asLines, streamGit } from '../../../git/run.js';
import type { MergePlan } from '../../../rpc/content.js';
import type { Exchange } from '../../../rpc/contract.js';
import { checkParent, noSuchBranch } from '../branch.js';
import { contentBytes, withBodies } from '../edits.js';
import { asRefusal, startOf, type View } from '../view.js';
import { applyStrategy } from './strategies.js';
import { Workbench } from './workbench.js';

/**
 * Builds a merge, a rebase, a revert or a cherry-pick, and sends its objects. The view's scratch repository has no refs
 * and no settings, so Git reads no attributes and runs no merge driver.
 */
export async function buildMerge(
  view: View,
  branch: RefName,
  plan: MergePlan,
  { input, send }: Exchange<'build'>,
): Promise<void> {
  const { written } = view.replica;
  const old = written.refs.values.get(branch) ?? zeroOid(view.format);
  const bench = new Workbench(view);
  const merge = async () => {
    checkParent(branch, old, plan.parent);
    if (isZeroOid(old)) throw noSuchBranch(branch);
    const from = await view.resolveFrom(plan.from);
    const given = plan.resolutions;
    const resolutions = given && (await withBodies(given, await startOf(input, contentBytes(given)), view));
    return { from, ...(await applyStrategy({ bench, branch, plan, old, from, resolutions })) };
  };
  const merged = await merge().catch(asRefusal);
  // The generation is read last, since `from` may have been resolved at a later generation than the branch.
  const { generation } = view.replica.written.metadata;
  if ('refusal' in merged) return send({ generation: written.metadata.generation, steps: [merged], hasPack: false });
  const { from, commit, result } = merged;
  await bench.flush();
  if (plan.dryRun || commit === old) {
    const tree = plan.dryRun ? (await view.commit(commit)).tree : undefined;
    return send({ generation: written.metadata.generation, steps: [{ old, new: old, result, tree }], hasPack: false });
  }
  // Git leaves out only the files of a new commit's parents, so a squash would pack those of `from` again.
  const known = view.borrowed ? [old] : [old, from, ...bench.sources];
  const revisions = [commit, ...known.map((oid) => `^${oid}`)];
  const pointers = new Map<string, LfsPointer>();
  if (plan.listsPointers) for await (const each of lfsPointersIn(view.git([]), revisions)) pointers.set(each.oid, each);
  const hasPack = view.borrowed !== undefined || commit !== from;
  await send({ generation, steps: [{ old, new: commit, result }], hasPack, pointers: [...pointers.values()] });
  if (!hasPack) return;
  const pack = view.git(['pack-objects', '--revs', '--stdout', '--delta-base-offset', '-q']);
  for await (const chunk of streamGit({ ...pack, walksTrees: true }, asLines(revisions))) await send(chunk);
}
