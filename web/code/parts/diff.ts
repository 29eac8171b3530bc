/** A page of changed files. */

import type { DiffPage, FileDiff, FileSide } from '../../../src/api/content.js';
import { type Child, fill, h } from '../../dom.js';
import { counted, number } from '../../format.js';
import { code, pager, pill, type Tone } from '../../parts/common.js';
import { readFile } from '../content.js';
import type { Context } from '../context.js';
import { pathOf, pathToText } from '../paths.js';
import { imageOf, isImage, MAX_IMAGE_BYTES } from './image.js';
import { placeholder, sentence } from './notes.js';
import { patchLines } from './patch.js';

export const DIFF_FILES = 100;
/** Files are folded once the page has this much, and are built only when they are opened. */
const UNFOLDED_LINES = 5000;
const UNFOLDED_CHARACTERS = 2 ** 20;
/** What a pair of images counts as. */
const IMAGE_LINES = 500;

const STATUSES: Record<FileDiff['status'], [Tone, string] | undefined> = {
  added: ['good', 'added'],
  deleted: ['bad', 'deleted'],
  modified: undefined,
  renamed: ['plain', 'renamed'],
  type_changed: ['warn', 'type changed'],
};

/** Where the two sides of a diff are. They differ if a comparison is between two repositories. */
interface Ends {
  old: { context: Context; commit: string | null };
  new: { context: Context; commit: string };
}

function counts(additions: number, deletions: number): Child {
  return h(
    'span.counts',
    {},
    h('span.good', {}, `+${number(additions)}`),
    ' ',
    h('span.bad', {}, `−${number(deletions)}`),
  );
}

function picture({ context, commit }: Ends['old'], side: FileSide | undefined, caption: string): Child {
  if (!side || !commit) return undefined;
  const frame = h('div.picture');
  readFile(context, { commit, path: pathOf(side) }, MAX_IMAGE_BYTES)
    .then((file) => imageOf(context, file))
    .then(
      (image) => fill(frame, Object.assign(image, { alt: caption })),
      (error: Error) => fill(frame, h('p.muted', {}, sentence(error))),
    );
  return h('figure', {}, h('figcaption.muted', {}, caption), frame);
}

function showsPictures(file: FileDiff): boolean {
  return isImage(pathOf(file)) && (file.binary || (file.patch?.includes('\n+oid sha256:') ?? false));
}

function changeOf(ends: Ends, file: FileDiff): Child {
  if (showsPictures(file))
    return h('div.pictures', {}, picture(ends.old, file.old, 'Before'), picture(ends.new, file.new, 'After'));
  if (file.binary) return placeholder('Binary file', 'Its change cannot be shown as lines.');
  if (file.patch === undefined)
    return placeholder('This change is too large to show', 'Clone the repository to see it.');
  if (file.additions + file.deletions > 0) return patchLines(ends.new.context, pathOf(file), file.patch);
  return h('p.unchanged.muted', {}, file.old && file.new ? 'The content is the same.' : 'The file is empty.');
}

function fileCard(ends: Ends, file: FileDiff, isOpen: boolean): Element {
  const path = pathOf(file);
  const status = STATUSES[file.status];
  const { context, commit } = file.new ? ends.new : ends.old;
  const summary = h(
    'summary',
    {},
    h(
      'span.path',
      {},
      file.status === 'renamed' && file.old && [code(pathToText(pathOf(file.old))), ' → '],
      code(pathToText(path)),
    ),
    status && pill(...status),
    file.old &&
      file.new &&
      file.old.mode !== file.new.mode &&
      h('code.muted', {}, `${file.old.mode} → ${file.new.mode}`),
    h(
      'span.aside',
      {},
      !file.binary && counts(file.additions, file.deletions),
      commit && context.link('files', { rev: commit, path }, 'View'),
    ),
  );
  const body = h('div', {}, isOpen && changeOf(ends, file));
  const details = h(
    'details.card.flush.change-of-file',
    { open: isOpen && '', 'aria-label': pathToText(path) },
    summary,
    body,
  );
  if (!isOpen) details.addEventListener('toggle', () => fill(body, changeOf(ends, file)), { once: true });
  return details;
}

export function diffFiles(context: Context, { from, to, files, next }: DiffPage, fromContext = context): Child {
  if (files.length === 0) return h('section.card', {}, h('p.empty', {}, 'No file has changed.'));
  const ends = { old: { context: fromContext, commit: from }, new: { context, commit: to } };
  let [lines, characters] = [0, 0];
  const cards = files.map((file) => {
    const { patch = '' } = file;
    const length = showsPictures(file) ? IMAGE_LINES : patch.split('\n').length;
    const isOpen = lines + length <= UNFOLDED_LINES && characters + patch.length <= UNFOLDED_CHARACTERS;
    if (isOpen) [lines, characters] = [lines + length, characters + patch.length];
    return fileCard(ends, file, isOpen);
  });
  const sum = (key: 'additions' | 'deletions'): number => files.reduce((total, file) => total + file[key], 0);
  const isPart = next !== undefined || context.place.query.cursor !== undefined;
  return [
    h(
      'p.totals',
      {},
      counted(files.length, 'changed file'),
      isPart && ' on this page',
      counts(sum('additions'), sum('deletions')),
    ),
    cards,
    pager(context.place, 'cursor', next, ['First page', 'Next page']),
  ];
}
