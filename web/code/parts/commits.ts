import type { CommitPage, CommitView, Signature } from '../../../src/api/content.js';
import { type Child, fill, h } from '../../dom.js';
import { age } from '../../format.js';
import { prose } from '../../parts/common.js';
import type { Context } from '../context.js';
import { type Path, pathField } from '../paths.js';

const MAX_SUBJECT_LENGTH = 200;
const MAX_NAME_LENGTH = 100;

export function clipped(text: string, length: number): Child {
  return prose(text.length > length ? `${text.slice(0, length)}…` : text);
}

export function subjectOf(message: string): Child {
  return clipped(message.split('\n', 1)[0]?.trim() || '(no message)', MAX_SUBJECT_LENGTH);
}

export function person({ name, email }: Signature): Element {
  return h('span.person', { title: email.slice(0, MAX_NAME_LENGTH) }, clipped(name, MAX_NAME_LENGTH));
}

export function when({ date }: Signature): Child {
  return date && h('time.whole', { datetime: date, title: new Date(date).toLocaleString() }, age(date));
}

export function commitLink(context: Context, oid: string): Element {
  return context.link('commit', { rev: oid }, h('code.whole', {}, oid.slice(0, 10)));
}

/** With `path`, each commit also links to that path as it then was. */
export function commitList(context: Context, commits: CommitView[], path: Path = ''): Element {
  const items = commits.map(({ oid, message, author }) =>
    h(
      'li',
      {},
      h(
        'div',
        {},
        h('a.subject', { href: context.href('commit', { rev: oid }) }, subjectOf(message)),
        h('p.muted', {}, person(author), author.date && ' · ', when(author)),
      ),
      h('div.aside', {}, commitLink(context, oid), context.link('files', { rev: oid, path }, 'Browse')),
    ),
  );
  return h('ol.items', {}, items);
}

/** The last commit that changed the view's path. Finding it can take long, so it is filled in afterwards. */
export function lastCommit(context: Context, commit: string): Element {
  const bar = h('div.last-commit');
  const show = ({ commits: [last] }: CommitPage): void =>
    fill(
      bar,
      last && [
        person(last.author),
        h('a.quiet.subject', { href: context.href('commit', { rev: last.oid }) }, subjectOf(last.message)),
        h('span.minor', {}, commitLink(context, last.oid)),
        when(last.author),
      ],
    );
  context
    .get<CommitPage>('commits', { rev: commit, ...pathField(context.path), limit: 1 })
    .then(show, () => fill(bar, 'The last commit could not be read.'));
  return bar;
}
