/** What a file looks like: as an image, a document or lines, or why it is not shown. */

import { type Child, h } from '../../dom.js';
import { counted, number, size } from '../../format.js';
import { decode, MAX_TEXT_BYTES, type RepositoryFile } from '../content.js';
import type { Context } from '../context.js';
import { isMarkdown, languagesOf } from '../languages.js';
import { nameOf, pathToText } from '../paths.js';
import { hasPreview } from '../preview.js';
import { MAX_DOWNLOAD_BYTES } from './download.js';
import { imageOf, isImage } from './image.js';
import { highlight, inBlocks, lineText, MAX_LINES, numberedRow, selectable, splitLines } from './lines.js';
import { renderMarkdown } from './markdown.js';
import { note, placeholder, sentence } from './notes.js';

export interface FileBody {
  body: Child;
  /** The number of lines, or of pixels. */
  extent?: string;
  isText?: boolean;
}

function sourceOf(context: Context, { path }: RepositoryFile, all: string[]): Child {
  const base = context.href('files', { path, source: hasPreview(path) ? 'true' : undefined });
  const texts = all.slice(0, MAX_LINES).map(lineText);
  highlight(context, texts, languagesOf(path, all[0]));
  const listing = h('div.lines', {}, inBlocks(texts.map((text, index) => numberedRow(base, index + 1, text))));
  return [
    all.length > MAX_LINES &&
      note(`Only the first ${number(MAX_LINES)} lines are shown. Download the file to see the rest.`),
    // A README's lines are not the lines of the folder's location.
    path === context.path ? selectable(listing, base) : listing,
  ];
}

async function pictureOf(context: Context, file: RepositoryFile): Promise<FileBody> {
  try {
    const image = Object.assign(await imageOf(context, file), { alt: pathToText(nameOf(file.path)) });
    return { body: h('div.picture', {}, image), extent: `${image.naturalWidth} × ${image.naturalHeight}` };
  } catch (error) {
    return { body: placeholder('This image is not shown', sentence(error as Error)) };
  }
}

export async function fileBody(context: Context, file: RepositoryFile, asSource: boolean): Promise<FileBody> {
  if (isImage(file.path) && !asSource) return pictureOf(context, file);
  const advice = file.size > MAX_DOWNLOAD_BYTES ? 'Clone the repository to get it.' : 'Download it to see its content.';
  if (!file.bytes) {
    const why = `It has ${size(file.size)}, and the limit is ${size(MAX_TEXT_BYTES)}. `;
    return { body: placeholder('This file is too large to show', why, advice) };
  }
  const decoded = decode(file.bytes);
  if (!decoded) return { body: placeholder('Binary file', `It has ${size(file.size)}. `, advice) };
  const lines = splitLines(decoded.text);
  if (lines.length === 0) return { body: placeholder('This file is empty') };
  const isDocument = isMarkdown(file.path) && !asSource;
  const document = isDocument ? await renderMarkdown(context, file, decoded.text) : undefined;
  const body = [
    !decoded.isUtf8 && note('This file is not UTF-8. The bytes that cannot be read are shown as \ufffd.'),
    isDocument && !document && note('This document is too large or too complex to render, so its source is shown.'),
    document ?? sourceOf(context, file, lines),
  ];
  return { body, extent: counted(lines.length, 'line'), isText: true };
}
