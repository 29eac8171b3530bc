import type { TreeEntry } from '../../../src/api/content.js';
import { hasCode } from '../../api.js';
import { type Child, h } from '../../dom.js';
import { size } from '../../format.js';
import { pill } from '../../parts/common.js';
import { currentPlace } from '../../place.js';
import { MAX_TEXT_BYTES, readFile } from '../content.js';
import type { Context } from '../context.js';
import { lastCommit } from '../parts/commits.js';
import { downloadButton } from '../parts/download.js';
import { fileBody } from '../parts/file-body.js';
import { isImage, isSvg, MAX_IMAGE_BYTES } from '../parts/image.js';
import { placeholder, sentence } from '../parts/notes.js';
import { choices, toolbar } from '../parts/toolbar.js';
import { asksForSource, hasPreview } from '../preview.js';

export function fileChoices(context: Context, current: string, canBlame = true): Element {
  const { path } = context;
  return choices(
    [
      hasPreview(path) && ['Preview', context.href('files', { path })],
      ['Source', context.href('files', { path, source: hasPreview(path) ? 'true' : undefined })],
      canBlame && ['Blame', context.href('blame', { path })],
    ],
    current,
  );
}

/** The link to the file at its commit takes along the lines that are selected when it is used. */
export function fileToolbar(context: Context, view: 'files' | 'blame', commit: string): Element {
  const { path } = context;
  const permalink = h('a', {}, 'Permalink');
  const aim = (): void => {
    const { source, lines } = currentPlace().query;
    permalink.setAttribute('href', context.href(view, { rev: commit, path, source, lines }));
  };
  aim();
  for (const event of ['pointerenter', 'pointerdown', 'focus']) permalink.addEventListener(event, aim);
  return toolbar(context, view, [context.link('history', { path }, 'History'), permalink]);
}

export async function fileView(context: Context, commit: string, entry: TreeEntry): Promise<Child> {
  const { path, place } = context;
  const asSource = asksForSource(place);
  const limit = isImage(path) && !asSource ? MAX_IMAGE_BYTES : MAX_TEXT_BYTES;
  const top = [fileToolbar(context, 'files', commit), h('section.card.slim', {}, lastCommit(context, commit))];
  const file = await readFile(context, { commit, path, size: entry.size }, limit).catch((error: Error) => {
    if (hasCode(error, 'not_found')) return error;
    throw error;
  });
  // The file exists, so what is missing is the object that it points to.
  if (file instanceof Error)
    return [top, h('section.card', {}, placeholder('The LFS object is missing', sentence(file)))];
  const { body, extent, isText } = await fileBody(context, file, asSource);
  const header = h(
    'header',
    {},
    (isText || isSvg(path)) && fileChoices(context, hasPreview(path) && !asSource ? 'Preview' : 'Source', !file.lfs),
    h('span.muted', {}, extent && `${extent} · `, size(file.size)),
    entry.mode === '100755' && pill('plain', 'executable'),
    file.lfs && pill('plain', 'Git LFS'),
    h('div.aside', {}, downloadButton(context, file)),
  );
  return [top, h('section.card.flush', { 'aria-label': 'File' }, header, body)];
}
