/** The entries that point somewhere else: symbolic links and submodules. */

import type { TreeEntry } from '../../../src/api/content.js';
import { hasCode } from '../../api.js';
import { type Child, h } from '../../dom.js';
import { code } from '../../parts/common.js';
import { readFile } from '../content.js';
import type { Context } from '../context.js';
import { placeholder } from '../parts/notes.js';
import { parentOf, pathFromBytes, pathToText, resolvePath } from '../paths.js';
import { fileToolbar } from './file.js';

const MAX_TARGET_BYTES = 4096;
const MAX_GITMODULES_BYTES = 256 * 1024;

function entryPage(context: Context, commit: string, title: string, ...explanation: Child[]): Child {
  return [
    fileToolbar(context, 'files', commit),
    h('section.card', { 'aria-label': title }, placeholder(title, explanation)),
  ];
}

export async function symlinkView(context: Context, commit: string, { size }: TreeEntry): Promise<Child> {
  const { bytes } = await readFile(context, { commit, path: context.path, size }, MAX_TARGET_BYTES);
  if (!bytes) return entryPage(context, commit, 'Symbolic link', 'Its target is too long to be a path.');
  const target = pathFromBytes(bytes);
  const path = target.startsWith('/') ? undefined : resolvePath(parentOf(context.path), target);
  const name = code(pathToText(target));
  const where =
    path === undefined ? [name, ', which is outside the repository'] : context.link('files', { path }, name);
  return entryPage(context, commit, 'Symbolic link', 'It points to ', where, '.');
}

/** The URL that `.gitmodules` gives for the view's path. */
async function submoduleUrl(context: Context, commit: string): Promise<string | undefined> {
  const file = await readFile(context, { commit, path: '.gitmodules' }, MAX_GITMODULES_BYTES).catch((error) => {
    if (!hasCode(error, 'not_found')) throw error;
  });
  const sections = [new Map<string, string>()];
  for (const line of new TextDecoder().decode(file?.bytes).split('\n')) {
    const [key = '', ...value] = line.split('=');
    if (key.trim().startsWith('[')) sections.push(new Map());
    else
      sections.at(-1)?.set(
        key.trim().toLowerCase(),
        value
          .join('=')
          .trim()
          .replace(/^"(.*)"$/, '$1'),
      );
  }
  return sections.find((section) => section.get('path') === pathToText(context.path))?.get('url');
}

/** The name of the repository that a submodule's URL means, if that repository is in this cluster. */
function nameInCluster({ repo }: Context, url: string): string | undefined {
  if (/^\.\.?\//.test(url)) return resolvePath(repo.name, url);
  const base = repo.url.slice(0, -`${repo.name}.git`.length);
  return url.startsWith(base) ? url.slice(base.length) : undefined;
}

export async function submoduleView(context: Context, commit: string, { oid }: TreeEntry): Promise<Child> {
  const url = (await submoduleUrl(context, commit))?.slice(0, MAX_TARGET_BYTES);
  const name = url && nameInCluster(context, url);
  const isLinked = name && /^[\w.@+/-]+$/.test(name);
  const source = url && (isLinked ? h('a', { href: `#/browse/${name}?rev=${oid}` }, code(url)) : code(url));
  return entryPage(
    context,
    commit,
    'Submodule',
    'It is the commit ',
    code(oid),
    ' of ',
    source || 'another repository',
    '.',
  );
}
