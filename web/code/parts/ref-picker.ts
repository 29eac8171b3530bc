import type { RefList } from '../../../src/api/types.js';
import { type Child, fill, h } from '../../dom.js';
import { prose } from '../../parts/common.js';
import type { Context } from '../context.js';
import { type NamedRevision, PREFIXES, revisionOf, shortName } from '../revisions.js';
import { icon } from './icons.js';
import { sentence } from './notes.js';

const LOADED = 1000;
const SHOWN = 50;

type Kind = keyof typeof PREFIXES;
type Matches = { found: NamedRevision[]; hasMore: boolean };

/** Matches any part of a name among the first refs, and the start of a name among the rest. */
function finderOf(context: Context, kind: Kind): (typed: string) => Promise<Matches> {
  const list = (start: string, limit: number) =>
    context.get<RefList>('refs', { prefix: PREFIXES[kind] + start, limit });
  let first: RefList | undefined;
  return async (typed) => {
    first ??= await list('', LOADED);
    const starting = first.next && typed ? (await list(typed, SHOWN + 1)).refs.map(revisionOf) : [];
    const names = new Set(starting.map(({ name }) => name));
    const matches = ({ name }: NamedRevision) => !names.has(name) && name.toLowerCase().includes(typed.toLowerCase());
    const all = [...starting, ...first.refs.map(revisionOf).filter(matches)];
    all.sort((a, b) => Number(b.name === typed) - Number(a.name === typed));
    return { found: all.slice(0, SHOWN), hasMore: all.length > SHOWN };
  };
}

function iconOf(rev: string): Element {
  return icon(rev.startsWith(PREFIXES.tags) ? 'tag' : /^[0-9a-f]{7,}$|[~^]/.test(rev) ? 'commit' : 'branch');
}

/** A menu of branches and tags, which also takes any revision that is typed. `rev` is undefined for the default branch. */
export function refPicker(
  context: Context,
  label: string,
  rev: string | undefined,
  hrefOf: (rev: string) => string,
): Element {
  const finders = [finderOf(context, 'branches'), finderOf(context, 'tags')];
  const hint = 'Find a branch, tag or commit';
  const input = h('input', {
    placeholder: hint,
    'aria-label': hint,
    spellcheck: 'false',
    autocomplete: 'off',
  }) as HTMLInputElement;
  const options = h('div.options');
  const shown = rev ?? context.repo.defaultBranch;
  const summary = h('summary', { title: label }, iconOf(shown), h('span', {}, prose(shortName(shown))));
  const picker = h(
    'details.picker',
    { 'aria-label': label },
    summary,
    h('div.menu', {}, input, options),
  ) as HTMLDetailsElement;

  const option = (text: Child, target: string): Element =>
    h('a', { href: hrefOf(target), 'aria-current': target === shown && 'true' }, iconOf(target), h('span', {}, text));
  const group = ({ found, hasMore }: Matches, index: number): Child =>
    found.length > 0 && [
      h('h3', {}, index === 0 ? 'Branches' : 'Tags'),
      found.map(({ name, rev }) => option(prose(name), rev)),
      hasMore && h('p.muted', {}, 'Type more of the name to see others.'),
    ];
  const search = async (): Promise<void> => {
    const typed = input.value.trim();
    const content = await Promise.all(finders.map((find) => find(typed))).then(
      (groups): Child => {
        const isListed = groups.some(({ found }) => found[0]?.name === typed);
        return [groups.map(group), typed && !isListed ? option(['Use the revision ', prose(typed)], typed) : undefined];
      },
      (error: Error) => h('p.muted', {}, sentence(error)),
    );
    if (typed === input.value.trim()) fill(options, content);
  };

  input.addEventListener('input', search);
  input.addEventListener('keydown', async ({ key }) => {
    if (key !== 'Enter') return;
    await search();
    const links = [...options.querySelectorAll('a')];
    (links.find(({ textContent }) => textContent === input.value.trim()) ?? links[0])?.click();
  });
  picker.addEventListener('toggle', async () => {
    if (!picker.open) return;
    input.focus();
    await search();
  });
  picker.addEventListener('keydown', (event) => {
    const stops = [input, ...options.querySelectorAll('a')];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(document.activeElement as HTMLInputElement) + step]?.focus();
    } else if (event.key === 'Escape') {
      picker.open = false;
      picker.querySelector('summary')?.focus();
    }
  });
  return picker;
}

document.addEventListener('click', ({ target }) => {
  if (!(target instanceof Element)) return;
  for (const picker of document.querySelectorAll<HTMLDetailsElement>('.picker[open]')) {
    if (!picker.contains(target) || target.closest('a')) picker.open = false;
  }
});
