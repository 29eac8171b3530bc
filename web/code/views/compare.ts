import type { CommitView, Comparison, DiffPage } from '../../../src/api/content.js';
import type { RepositoryInfo } from '../../../src/api/types.js';
import { ApiError, get } from '../../api.js';
import { type Child, h } from '../../dom.js';
import { counted, number } from '../../format.js';
import { code } from '../../parts/common.js';
import { Context, type Target, type View } from '../context.js';
import { commitLink, commitList } from '../parts/commits.js';
import { DIFF_FILES, diffFiles } from '../parts/diff.js';
import { placeholder, sentence } from '../parts/notes.js';
import { refPicker } from '../parts/ref-picker.js';
import { choices } from '../parts/toolbar.js';
import { shortName } from '../revisions.js';

const COMMITS = 50;

function commitsCard(context: Context, title: string, count: number, commits: CommitView[], rev: string): Child {
  if (count === 0) return undefined;
  const rest = h(
    'footer',
    {},
    h('span.muted', {}, `These are the newest ${commits.length}.`),
    context.link('history', { rev }, 'Show the history'),
  );
  const summary = h('summary', {}, h('b', {}, `${counted(count, 'commit')} ${title}`));
  const attributes = { open: title === 'ahead' && '', 'aria-label': `Commits ${title}` };
  return h('details.card.flush', attributes, summary, commitList(context, commits), count > commits.length && rest);
}

async function comparisonOf(context: Context, base: Context): Promise<Child> {
  const { from = 'HEAD', to = 'HEAD', fromRepo, direct, cursor } = context.place.query;
  const comparison = await context.get<Comparison>('compare', { from, to, fromRepo, limit: COMMITS });
  const { ahead, behind, mergeBase } = comparison;
  if (ahead + behind === 0)
    return h('section.card', {}, placeholder('These are the same commit', 'Choose two revisions to compare.'));
  const isFromBase = mergeBase !== null && !direct;
  const ends = { from: comparison.from, to: comparison.to, fromRepo, mergeBase: isFromBase ? 'true' : undefined };
  const diff = await context.get<DiffPage>('diff', { ...ends, cursor, limit: DIFF_FILES });
  const nameOf = (rev: string, { repo }: Context): Element =>
    code(rev === 'HEAD' ? repo.defaultBranch : shortName(rev));
  const standing = h(
    'p',
    {},
    [
      nameOf(to, context),
      ` is ${counted(ahead, 'commit')} ahead of `,
      nameOf(from, base),
      ` and ${number(behind)} behind. `,
    ],
    mergeBase ? ['Their merge base is ', commitLink(context, mergeBase), '.'] : 'They have no history in common.',
  );
  return [
    h('section.card.slim', { 'aria-label': 'Comparison' }, standing),
    !cursor && commitsCard(context, 'ahead', ahead, comparison.commitsAhead, comparison.to),
    !cursor && commitsCard(base, 'behind', behind, comparison.commitsBehind, comparison.from),
    diffFiles(context, diff, isFromBase ? context : base),
  ];
}

/** The repository in which `from` is a revision. */
async function baseOf(context: Context): Promise<Context> {
  const { place, signal } = context;
  if (!place.query.fromRepo) return context;
  const path = `/repos/${encodeURIComponent(place.query.fromRepo)}/basic-info`;
  return new Context(await get<RepositoryInfo>(path, {}, signal), place, signal);
}

export async function compareView(context: Context): Promise<View> {
  const { from, to, fromRepo, direct } = context.place.query;
  const base = await baseOf(context);
  const hrefOf = (change: Target): string =>
    context.href('compare', { rev: undefined, fromRepo, from, to, direct, ...change });
  const modes: [string, string][] = [
    ['Since the merge base', hrefOf({ direct: undefined })],
    ['Directly', hrefOf({ direct: 'true' })],
  ];
  const bar = h(
    'div.toolbar',
    {},
    h(
      'div.end',
      {},
      h('span.muted', {}, 'From'),
      fromRepo && code(base.repo.name),
      refPicker(base, 'From', from, (rev) => hrefOf({ from: rev })),
    ),
    h(
      'div.end',
      {},
      h('span.muted', {}, 'to'),
      refPicker(context, 'To', to, (rev) => hrefOf({ to: rev })),
    ),
    !fromRepo && h('a', { href: hrefOf({ from: to, to: from }) }, 'Swap'),
    h('div.aside', {}, choices(modes, direct ? 'Directly' : 'Since the merge base')),
  );
  // The pickers stay, so that a mistyped revision can be changed.
  const result = await comparisonOf(context, base).catch((error: Error) => {
    if (!(error instanceof ApiError) || !['not_found', 'invalid'].includes(error.body.code)) throw error;
    return h('section.card', {}, placeholder('These cannot be compared', sentence(error)));
  });
  return { body: [bar, result] };
}
