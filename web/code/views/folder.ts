import type { TreeEntry, TreePage } from '../../../src/api/content.js';
import { type Child, h } from '../../dom.js';
import { size } from '../../format.js';
import { pager, prose } from '../../parts/common.js';
import { MAX_TEXT_BYTES, readFile } from '../content.js';
import type { Context, View } from '../context.js';
import { isMarkdown } from '../languages.js';
import { cloneCard } from '../parts/clone.js';
import { lastCommit } from '../parts/commits.js';
import { fileBody } from '../parts/file-body.js';
import { icon } from '../parts/icons.js';
import { placeholder, sentence } from '../parts/notes.js';
import { toolbar } from '../parts/toolbar.js';
import { nameOf, parentOf, pathField, pathOf, pathToText } from '../paths.js';

const README = /^readme(\.(md|markdown|mdown|mkd|txt|rst|adoc|org))?$/i;

function entryRow(context: Context, entry: TreeEntry): Element {
  const path = pathOf(entry);
  const detail = {
    file: size(entry.size ?? 0),
    folder: undefined,
    symlink: 'symbolic link',
    submodule: `submodule at ${entry.oid.slice(0, 7)}`,
  }[entry.type];
  const link = h('a.quiet', { href: context.href('files', { path }) }, prose(pathToText(nameOf(path))));
  return h('li', {}, icon(entry.type), link, h('span.aside.whole', {}, detail));
}

async function readmeCard(context: Context, { commit, entries }: TreePage): Promise<Child> {
  const found = entries.filter((entry) => entry.type === 'file' && README.test(nameOf(pathOf(entry))));
  const entry = found.find((each) => isMarkdown(pathOf(each))) ?? found[0];
  if (!entry) return undefined;
  const path = pathOf(entry);
  const body = await readFile(context, { commit, path, size: entry.size }, MAX_TEXT_BYTES).then(
    async (file) => (await fileBody(context, file, false)).body,
    (error: Error) => placeholder('It cannot be read', sentence(error)),
  );
  const title = h('a.quiet', { href: context.href('files', { path }) }, nameOf(path));
  return h('section.card.flush', { 'aria-label': 'README' }, h('header', {}, h('h2', {}, title)), body);
}

export async function folderView(context: Context, rev: string | undefined): Promise<View> {
  const { path, place } = context;
  const page = await context.get<TreePage>('tree', { rev, ...pathField(path), cursor: place.query.cursor });
  const { commit, entries, next } = page;
  const isFolder = ({ type }: TreeEntry): number => Number(type === 'folder' || type === 'submodule');
  const rows = entries.toSorted((a, b) => isFolder(b) - isFolder(a)).map((entry) => entryRow(context, entry));
  const up = h(
    'a.quiet',
    { href: context.href('files', { path: parentOf(path) }), 'aria-label': 'Parent folder' },
    '..',
  );
  const listing = h(
    'section.card.flush',
    { 'aria-label': 'Files' },
    h('header', {}, lastCommit(context, commit)),
    h('ul.entries', {}, path !== '' && h('li', {}, icon('folder'), up), rows),
    rows.length === 0 && h('p.empty', {}, 'This commit has no files.'),
    // At the repository's own URL, a cursor is taken for one of the replicas' page.
    pager({ ...place, path: `repos/${context.repo.id}/files` }, 'cursor', next, ['First page', 'Next page']),
  );
  const content = h('div.view', {}, listing, await readmeCard(context, page));
  const actions = [
    path !== '' && [context.link('history', { path }, 'History'), context.link('search', { path }, 'Search here')],
    context.link('files', { rev: commit, path }, 'Permalink'),
  ];
  return {
    commit,
    body: [
      toolbar(context, 'files', actions),
      path === '' ? h('div.beside', {}, content, cloneCard(context)) : content,
    ],
  };
}
