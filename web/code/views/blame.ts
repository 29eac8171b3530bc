import type { BlamePage, BlameRange } from '../../../src/api/content.js';
import { h } from '../../dom.js';
import { number } from '../../format.js';
import { pager } from '../../parts/common.js';
import type { Context, View } from '../context.js';
import { languagesOf } from '../languages.js';
import { person, subjectOf, when } from '../parts/commits.js';
import { highlight, inBlocks, lineText, numberedRow, selectable } from '../parts/lines.js';
import { placeholder } from '../parts/notes.js';
import { pathField, pathOf } from '../paths.js';
import { fileChoices, fileToolbar } from './file.js';

const LINES = 2000;

function originOf(context: Context, { commit, author, summary, origin }: BlameRange): Element {
  const then = context.href('blame', { rev: commit, path: pathOf(origin), lines: String(origin.line) });
  return h(
    'div.origin',
    {},
    h('a.quiet.subject', { href: context.href('commit', { rev: commit }) }, subjectOf(summary)),
    person(author),
    h('a.quiet', { href: then, title: 'Blame at this commit' }, when(author) || commit.slice(0, 7)),
  );
}

export async function blameView(context: Context): Promise<View> {
  const { rev, path, place } = context;
  const { cursor } = place.query;
  const { commit, ranges, next } = await context.get<BlamePage>('blame', {
    rev,
    ...pathField(path),
    cursor,
    limit: LINES,
  });
  const base = context.href('blame', { path, cursor });
  const texts: Element[] = [];
  const groups = ranges.map((range) => {
    const own = range.lines.map(lineText);
    texts.push(...own);
    const rows = own.map((text, index) => numberedRow(base, range.line + index, text));
    return h('div.range', {}, originOf(context, range), h('div', {}, inBlocks(rows)));
  });
  highlight(context, texts, languagesOf(path, ranges[0]?.lines[0]));
  const first = ranges[0]?.line ?? 1;
  const extent = `Lines ${number(first)} to ${number(first + texts.length - 1)}`;
  const card = h(
    'section.card.flush',
    { 'aria-label': 'Blame' },
    h('header', {}, fileChoices(context, 'Blame'), texts.length > 0 && h('span.muted', {}, extent)),
    texts.length > 0 ? selectable(h('div.lines.wraps', {}, groups), base) : placeholder('This file is empty'),
    pager({ ...place, query: { ...place.query, lines: undefined } }, 'cursor', next, ['First lines', 'Next lines']),
  );
  return { body: [fileToolbar(context, 'blame', commit), card], commit: cursor ? undefined : commit };
}
