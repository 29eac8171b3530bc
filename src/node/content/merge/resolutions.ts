import { kindOf } from '../../../git/object-formats.js';
import { pathError } from '../../../git/path.js';
import { foldersOf } from '../../../git/ref-name.js';
import { findPaths } from '../../../git/trees.js';
import type { Edit, ResolvingEdit } from '../../../rpc/content.js';
import type { WithBody } from '../edits.js';
import type { TreeEdit, TreeEditorDeps } from '../tree-editor.js';
import type { Conflicts } from './conflicts.js';

type Edits = (TreeEdit & Pick<Edit, 'moveFrom'>)[];

/** Returns the edits that turn Git's merged tree into the resolved tree. A path without a conflict is edited as asked. */
export async function resolve(
  { tree, resolved, unclear }: Conflicts,
  resolutions: WithBody<ResolvingEdit>[],
  deps: Omit<TreeEditorDeps, 'keep'>,
): Promise<Edits> {
  const present = await findPaths(tree, resolved.keys(), deps);
  const writes: Edits = [];
  const deletions = new Set<string>();
  await deps.slices.forEach(resolutions, ({ path, body, mode, moveFrom, take }) => {
    const conflict = resolved.get(path);
    if (take && !conflict && unclear.has(path)) return;
    if (take && !conflict) throw pathError('invalid', path, 'has no conflict, so it has no side to take');
    const found = present.get(path);
    const wasExecutable =
      (found && kindOf(found.mode) === 'file' ? found : (conflict?.ours ?? conflict?.theirs))?.mode === '100755';
    const taken = take && conflict?.[take];
    const isWrite = Boolean(taken || body || moveFrom);
    if (isWrite) writes.push({ path, body, moveFrom, mode: mode ?? (wasExecutable ? '100755' : undefined), ...taken });
    for (const place of conflict?.displaced ?? []) deletions.add(place);
    // Where a file and a folder want one path, deleting means the file.
    if (conflict ? found && (isWrite || kindOf(found.mode) !== 'folder') : !isWrite) deletions.add(path);
  });
  await deps.slices.forEach(deletions, (path) => {
    if (![...foldersOf(path)].some((folder) => deletions.has(folder))) writes.push({ path });
  });
  return writes;
}
