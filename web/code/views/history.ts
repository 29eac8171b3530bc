import type { CommitPage } from '../../../src/api/content.js';
import { h } from '../../dom.js';
import { pager } from '../../parts/common.js';
import type { Context, View } from '../context.js';
import { commitList } from '../parts/commits.js';
import { toolbar } from '../parts/toolbar.js';
import { pathField } from '../paths.js';

const COMMITS = 50;

export async function historyView(context: Context): Promise<View> {
  const { rev, path, place } = context;
  const { cursor } = place.query;
  const { commit, commits, next } = await context.get<CommitPage>('commits', {
    rev,
    ...pathField(path),
    cursor,
    limit: COMMITS,
  });
  const list = h(
    'section.card.flush',
    { 'aria-label': 'Commits' },
    commits.length > 0 ? commitList(context, commits, path) : h('p.empty', {}, 'No commit has changed this path.'),
    pager(place, 'cursor', next, ['Newest', 'Older']),
  );
  // A later page stays at the commit that the first page was read from.
  return { body: [toolbar(context, 'history', undefined), list], commit: cursor ? undefined : commit };
}
