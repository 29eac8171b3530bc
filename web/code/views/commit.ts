import type { CommitPage, DiffPage, Signature } from '../../../src/api/content.js';
import { type Child, h } from '../../dom.js';
import { code, facts } from '../../parts/common.js';
import type { Context, View } from '../context.js';
import { commitLink, person, subjectOf, when } from '../parts/commits.js';
import { DIFF_FILES, diffFiles } from '../parts/diff.js';
import { printable, splitLines } from '../parts/lines.js';

const MAX_PARENTS = 100;
const MAX_MESSAGE_LENGTH = 20_000;

function signed(signature: Signature): Child {
  return [person(signature), ' ', h('span.muted', {}, when(signature))];
}

export async function commitView(context: Context): Promise<View> {
  const diff = await context.get<DiffPage>('diff', {
    to: context.rev,
    cursor: context.place.query.cursor,
    limit: DIFF_FILES,
  });
  const [commit] = (await context.get<CommitPage>('commits', { rev: diff.commit, limit: 1 })).commits;
  if (!commit) throw new Error('the commit cannot be read');
  const { oid, message, author, committer, parents } = commit;
  const truncated = commit.truncated ?? message.length > MAX_MESSAGE_LENGTH;
  const text = splitLines(message.slice(0, MAX_MESSAGE_LENGTH)).slice(1).map(printable).join('\n').trim();
  const summary = h(
    'section.card.commit-summary',
    { 'aria-label': 'Commit' },
    h(
      'header',
      {},
      h('h2', {}, subjectOf(message)),
      h('div.aside', {}, context.link('files', { rev: oid }, 'Browse files')),
    ),
    text !== '' && h('pre.message', {}, text, truncated && '\n‹the message is cut here›'),
    facts({
      Author: signed(author),
      ...(JSON.stringify(author) !== JSON.stringify(committer) && { Committer: signed(committer) }),
      Commit: code(oid),
      [parents.length > 1 ? 'Parents' : 'Parent']:
        parents.length === 0
          ? 'none'
          : parents.slice(0, MAX_PARENTS).map((parent) => [commitLink(context, parent), ' ']),
    }),
    parents.length > 1 && h('p.muted', {}, 'The changes of a merge are shown against its first parent.'),
  );
  return { body: [summary, diffFiles(context, diff)] };
}
