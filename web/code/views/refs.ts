/** The list of branches, or of tags. */

import type { RefList } from '../../../src/api/types.js';
import { h } from '../../dom.js';
import { pager, pill, prose } from '../../parts/common.js';
import type { Context, View } from '../context.js';
import { icon } from '../parts/icons.js';
import { type NamedRevision, PREFIXES, revisionOf } from '../revisions.js';

const REFS = 50;

type Kind = keyof typeof PREFIXES;

function refRow(context: Context, kind: Kind, { name, rev, oid }: NamedRevision): Element {
  const isDefault = kind === 'branches' && name === context.repo.defaultBranch;
  return h(
    'li',
    {},
    icon(kind === 'tags' ? 'tag' : 'branch'),
    h('a.subject', { href: context.href('files', { rev }) }, prose(name)),
    isDefault && pill('plain', 'default'),
    h(
      'div.aside',
      {},
      h('a.minor', { href: context.href('commit', { rev }) }, h('code', {}, oid.slice(0, 10))),
      context.link('history', { rev }, 'History'),
      context.link('compare', { rev: undefined, to: rev }, 'Compare'),
    ),
  );
}

export async function refsView(context: Context, kind: Kind): Promise<View> {
  const { place } = context;
  const { name = '', cursor } = place.query;
  const { refs, next } = await context.get<RefList>('refs', { prefix: PREFIXES[kind] + name, cursor, limit: REFS });
  const hint = 'The start of a name';
  const input = h('input', {
    value: name,
    placeholder: hint,
    'aria-label': hint,
    spellcheck: 'false',
    autocomplete: 'off',
    autocapitalize: 'off',
  }) as HTMLInputElement;
  const form = h('form.filter', { role: 'search' }, input, h('button', { type: 'submit' }, 'Filter'));
  form.addEventListener('submit', () => {
    location.hash = context.href(kind, { rev: undefined, name: input.value.trim() });
  });
  const title = kind === 'tags' ? 'Tags' : 'Branches';
  const none = `There is no ${kind === 'tags' ? 'tag' : 'branch'}${name ? ' whose name starts with that' : ''}.`;
  const rows = refs.map((ref) => refRow(context, kind, revisionOf(ref)));
  const body = h(
    'section.card.flush',
    { 'aria-label': title },
    h('header', {}, h('h2', {}, title), h('div.aside', {}, form)),
    rows.length > 0 ? h('ul.items', {}, rows) : h('p.empty', {}, none),
    pager(place, 'cursor', next, ['First page', 'Next page']),
  );
  return { body, isEmpty: rows.length === 0 && !name };
}
