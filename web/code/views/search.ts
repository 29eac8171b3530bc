import type { GrepMatch, GrepPage, PathField } from '../../../src/api/content.js';
import { hasCode } from '../../api.js';
import { type Child, h } from '../../dom.js';
import { counted } from '../../format.js';
import { code, pager } from '../../parts/common.js';
import type { Context, View } from '../context.js';
import { inBlocks, numberedRow, printable } from '../parts/lines.js';
import { note, placeholder, sentence } from '../parts/notes.js';
import { toolbar } from '../parts/toolbar.js';
import { type Path, pathField, pathOf, pathToText } from '../paths.js';

const MATCHES = 100;
/** The server searches a bounded number of files for each request. This many requests may go into one page. */
const REQUESTS = 10;
const MAX_MARKS = 20;
const SKIPPED_SHOWN = 10;

function searchForm(context: Context): Element {
  const { q, regex, ignoreCase } = context.place.query;
  const check = (name: string, text: string, value: string | undefined): Element =>
    h('label', {}, h('input', { type: 'checkbox', name, value: 'true', checked: Boolean(value) && '' }), text);
  const hint = context.path === '' ? 'Search the files' : 'Search this folder';
  const input = h('input', {
    name: 'q',
    value: q,
    placeholder: hint,
    'aria-label': hint,
    required: '',
    spellcheck: 'false',
    autocomplete: 'off',
    autocapitalize: 'off',
  });
  const form = h(
    'form.card.search',
    { role: 'search' },
    input,
    h('button.primary', { type: 'submit' }, 'Search'),
    check('ignoreCase', 'Ignore case', ignoreCase),
    check('regex', 'Regular expression', regex),
  ) as HTMLFormElement;
  form.addEventListener('submit', () => {
    const fields = Object.fromEntries(new FormData(form)) as Record<string, string>;
    location.hash = context.href('search', { ...fields, path: context.path });
  });
  if (!q) input.setAttribute('data-focus', '');
  return form;
}

async function readMatches(context: Context): Promise<GrepPage & { skipped: PathField[] }> {
  const { q, regex, ignoreCase, cursor } = context.place.query;
  const query = { q, regex, ignoreCase, rev: context.rev, ...pathField(context.path) };
  const all = { commit: '', matches: [] as GrepMatch[], skipped: [] as PathField[], next: cursor };
  for (let count = 0; count === 0 || (all.next && all.matches.length < MATCHES && count < REQUESTS); count++) {
    const page = await context.get<GrepPage>('grep', {
      ...query,
      cursor: all.next,
      limit: MATCHES - all.matches.length,
    });
    all.matches.push(...page.matches);
    all.skipped.push(...(page.skipped ?? []));
    Object.assign(all, { commit: page.commit, next: page.next });
  }
  return all;
}

/** Only a literal is marked. A regular expression from a link could run for ever in the page. */
function marked({ place: { query } }: Context, { text, truncated }: GrepMatch): Element {
  const line = printable(text) + (truncated ? '…' : '');
  if (query.regex || !query.q) return h('code.text', {}, line);
  const literal = new RegExp(`(${query.q.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`, query.ignoreCase ? 'i' : '');
  const parts = line.split(literal);
  const start = parts.slice(0, 2 * MAX_MARKS).map((part, index) => (index % 2 === 1 ? h('mark', {}, part) : part));
  return h('code.text', {}, start, parts.slice(2 * MAX_MARKS).join(''));
}

async function resultsOf(context: Context): Promise<View> {
  const { commit, matches, skipped, next } = await readMatches(context);
  const byPath = new Map<Path, GrepMatch[]>();
  for (const match of matches) byPath.set(pathOf(match), [...(byPath.get(pathOf(match)) ?? []), match]);
  const cards = [...byPath].map(([path, found]) => {
    const base = context.href('files', { path });
    const rows = found.map((match) => numberedRow(base, match.line, marked(context, match)));
    const header = h('header', {}, h('a', { href: `${base}&lines=${found[0]?.line}` }, code(pathToText(path))));
    return h(
      'section.card.flush',
      { 'aria-label': pathToText(path) },
      header,
      h('div.lines.wraps', {}, inBlocks(rows)),
    );
  });
  const { cursor } = context.place.query;
  const names = skipped
    .slice(0, SKIPPED_SHOWN)
    .map((each, index) => [index > 0 && ', ', code(pathToText(pathOf(each)))]);
  const none = next
    ? placeholder('No match so far', 'There are more files to search.')
    : placeholder(cursor ? 'No further match' : 'No match');
  const body: Child = [
    matches.length > 0
      ? h(
          'p.totals',
          {},
          `${counted(matches.length, 'line')} in ${counted(byPath.size, 'file')}`,
          (next || cursor) && ' on this page',
        )
      : h('section.card', {}, none),
    skipped.length > 0 && note('Too large to search: ', names, skipped.length > SKIPPED_SHOWN && ' and others', '.'),
    cards,
    pager(context.place, 'cursor', next, ['First page', 'Next page']),
  ];
  return { body, commit: cursor ? undefined : commit };
}

export async function searchView(context: Context): Promise<View> {
  const { q, regex, ignoreCase } = context.place.query;
  const top = [toolbar(context, 'search', undefined, { q, regex, ignoreCase }), searchForm(context)];
  if (!q) return { body: top };
  // The form stays, so that a malformed expression can be corrected.
  const { body, commit } = await resultsOf(context).catch((error: Error): View => {
    if (!['invalid', 'too_large', 'not_found'].some((code) => hasCode(error, code))) throw error;
    return { body: h('section.card', {}, placeholder('This cannot be searched', sentence(error))) };
  });
  return { body: [top, body], commit };
}
