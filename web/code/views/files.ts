/** Whatever is at a path. */

import type { RefList } from '../../../src/api/types.js';
import { hasCode, session } from '../../api.js';
import { h } from '../../dom.js';
import { code } from '../../parts/common.js';
import { emptyRepositoryCard } from '../../parts/first-push.js';
import { findEntry } from '../content.js';
import type { Context, View } from '../context.js';
import { cloneCard } from '../parts/clone.js';
import { placeholder } from '../parts/notes.js';
import { fileView } from './file.js';
import { folderView } from './folder.js';
import { submoduleView, symlinkView } from './links.js';

export async function filesView(context: Context): Promise<View> {
  if (context.path === '') return rootView(context);
  const { commit, entry } = await findEntry(context, context.path);
  if (entry.type === 'folder') return folderView(context, commit);
  const view = { file: fileView, symlink: symlinkView, submodule: submoduleView }[entry.type];
  return { body: await view(context, commit, entry), commit };
}

async function rootView(context: Context): Promise<View> {
  try {
    return await folderView(context, context.rev);
  } catch (error) {
    if (context.rev !== undefined || !hasCode(error, 'not_found')) throw error;
    return { body: h('div.beside', {}, await withoutDefaultBranch(context), cloneCard(context)), isEmpty: true };
  }
}

async function withoutDefaultBranch(context: Context) {
  const { url, defaultBranch } = context.repo;
  const { refs } = await context.get<RefList>('refs', { limit: 1 });
  if (refs.length > 0) {
    const others = [context.link('branches', {}, 'another branch'), ' or ', context.link('tags', {}, 'a tag')];
    return h(
      'section.card',
      {},
      placeholder(
        'The default branch does not exist',
        'There is no branch ',
        code(defaultBranch),
        '. Choose ',
        others,
        '.',
      ),
    );
  }
  const mayPush = session.identity?.role === 'write' || session.identity?.role === 'admin';
  if (mayPush) return emptyRepositoryCard(url, defaultBranch);
  return h('section.card', {}, placeholder('This repository is empty', 'Nothing has been pushed to it yet.'));
}
