import { kindOf } from '../../git/object-formats.js';
import { pathError } from '../../git/path.js';
import { findPaths } from '../../git/trees.js';
import type { Edit } from '../../rpc/content.js';
import type { TreeEdit, TreeEditorDeps } from './tree-editor.js';

export type WithBody<Given> = Given & { body?: Buffer };

export function contentBytes(edits: Edit[]): number {
  return edits.reduce((sum, { size = 0 }) => sum + size, 0);
}

/** Gives each edit its part of the contents that followed the request. */
export function withBodies<Given extends Edit>(
  edits: Given[],
  contents: Buffer,
  { slices }: Pick<TreeEditorDeps, 'slices'>,
): Promise<WithBody<Given>[]> {
  let at = 0;
  return slices.map(edits, (edit) => {
    if (edit.size === undefined) return edit;
    at += edit.size;
    return { ...edit, body: contents.subarray(at - edit.size, at) };
  });
}

/** Turns each move into a deletion and a write of what `tree` has at the old path. */
export async function expandMoves(
  edits: (TreeEdit & Pick<Edit, 'moveFrom'>)[],
  tree: string | undefined,
  deps: Omit<TreeEditorDeps, 'keep'>,
): Promise<TreeEdit[]> {
  const sources: string[] = [];
  await deps.slices.forEach(edits, ({ moveFrom }) => moveFrom && sources.push(moveFrom));
  if (sources.length === 0) return edits;
  const entries = tree ? await findPaths(tree, sources, deps) : undefined;
  const expanded: TreeEdit[] = [];
  await deps.slices.forEach(edits, (edit) => {
    const { path, moveFrom, body, mode } = edit;
    if (!moveFrom) return expanded.push(edit);
    const source = entries?.get(moveFrom);
    if (!source) throw pathError('not_found', moveFrom, 'cannot be moved: it does not exist');
    const kind = kindOf(source.mode);
    if ((body || mode) && (kind === 'folder' || kind === 'submodule'))
      throw pathError('invalid', moveFrom, `is a ${kind}, so its move takes no content and no mode`);
    const keptMode = body && kind === 'symlink' ? undefined : source.mode;
    return expanded.push({ path: moveFrom }, { path, body, oid: source.oid, mode: mode ?? keptMode, isNew: true });
  });
  return expanded;
}
