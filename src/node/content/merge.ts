import { Readable } from 'node:stream';
import { ComitiaError } from '../../common/errors.js';
import { formatCommit } from '../../git/object-formats.js';
import { isZeroOid, zeroOid } from '../../git/object-id.js';
import { type RefName, refToText } from '../../git/ref-name.js';
import { asLines, type GitCommand, isGitRefusal, runGit, streamGit } from '../../git/run.js';
import type { MergePlan, Refused, Step } from '../../rpc/content.js';
import type { Exchange } from '../../rpc/contract.js';
import type { Scratch } from '../storage/scratch.js';
import { checkParent, noSuchBranch } from './branch.js';
import { asRefusal, type View } from './view.js';

const LISTED_CONFLICTS = 1000;
/** A merge can have millions of conflicts. Those past this much of Git's output are only counted. */
const KEPT_OUTPUT_BYTES = 4 * 2 ** 20;

export async function buildMerge(
  view: View,
  scratch: Scratch,
  branch: RefName,
  plan: MergePlan,
  { send, signal }: Exchange<'build'>,
): Promise<void> {
  const { replica, format } = view;
  const { generation } = replica.written.metadata;
  const old = replica.written.refs.values.get(branch) ?? zeroOid(format);
  const announce = (step: Step | Refused, hasPack = false): Promise<void> =>
    send({ generation, steps: [step], hasPack });
  const merge = async (): Promise<void> => {
    checkParent(branch, old, plan.parent);
    if (isZeroOid(old)) throw noSuchBranch(branch);
    const from = await view.resolve(plan.from);
    const bases = (await runPredicate(view.git(['merge-base', '--all', old, from]))).output;
    if (bases.includes(from)) return announce({ old, new: old, result: 'up_to_date' });
    if (bases.includes(old)) return announce({ old, new: from, result: 'fast_forward' });
    if (bases === '') {
      const message = `${refToText(branch)} and ${refToText(plan.from)} have no history in common`;
      throw new ComitiaError('invalid', message, { reason: 'unrelated' });
    }
    // The scratch repository has no refs and no settings, so Git reads no attributes and runs no merge driver.
    await scratch.withRepository({ objectFormat: format, borrows: [replica.path] }, async (gitDir) => {
      const git = (...args: string[]): GitCommand => ({ args, gitDir, signal });
      const merged = await runPredicate(
        git('merge-tree', '--write-tree', '-z', '--name-only', '--no-messages', old, from),
      );
      const [tree = '', ...conflicts] = merged.output.split('\0', 2 * LISTED_CONFLICTS + 2).slice(0, -1);
      const unlisted = merged.fields - 1 - conflicts.length;
      if (!merged.yes)
        throw tree ? conflictIn(conflicts, unlisted, [old, from]) : new Error('git merge-tree gave no tree');
      const body = Readable.from([formatCommit(tree, [old, from], plan)]);
      const [commit = ''] = await runGit(git('hash-object', '-t', 'commit', '-w', '--stdin'), body);
      await announce({ old, new: commit, result: 'merged' }, true);
      const pack = git('pack-objects', '--revs', '--stdout', '--delta-base-offset', '-q');
      for await (const chunk of streamGit(pack, asLines([commit, `^${old}`, `^${from}`]))) await send(chunk);
    });
  };
  await merge().catch((error: unknown) => announce(asRefusal(error)));
}

/** Runs a Git command whose exit status 1 means "no" rather than a failure. `fields` counts the NULs in its output. */
async function runPredicate(command: GitCommand): Promise<{ yes: boolean; output: string; fields: number }> {
  let output = '';
  let fields = 0;
  try {
    for await (const chunk of streamGit(command)) {
      if (output.length < KEPT_OUTPUT_BYTES) output += chunk.toString('latin1');
      for (const byte of chunk) if (byte === 0) fields++;
    }
    return { yes: true, output, fields };
  } catch (error) {
    if (isGitRefusal(error) && error.exit.code === 1) return { yes: false, output, fields };
    throw error;
  }
}

function conflictIn(listed: string[], unlisted: number, sides: string[]): ComitiaError {
  // When a folder displaces a file, Git renames the file to `NAME~COMMIT`. The user is shown the original name.
  const suffix = new RegExp(`~(${sides.join('|')})$`);
  const paths = [...new Set(listed.map((path) => refToText(path.replace(suffix, ''))))];
  const shown = paths.slice(0, 5).map((path) => JSON.stringify(path));
  if (paths.length > shown.length) shown.push(`${paths.length + unlisted - shown.length} more`);
  const message = `the merge has conflicts${paths.length > 0 ? ` in ${shown.join(', ')}` : ''}`;
  return new ComitiaError('merge_conflict', message, { paths: paths.slice(0, LISTED_CONFLICTS) });
}
