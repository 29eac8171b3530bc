import { hasCode } from '../../api.js';
import { type Child, h } from '../../dom.js';
import { prose } from '../../parts/common.js';
import type { Context } from '../context.js';

/** A remark above the content that it is about. */
export function note(...children: Child[]): Element {
  return h('p.note', {}, children);
}

/** Stands in for content that is not shown. */
export function placeholder(title: string, ...explanation: Child[]): Element {
  return h('div.placeholder', {}, h('b', {}, title), h('p.muted', {}, explanation));
}

/** Turns an error's message into a sentence. A message may begin with a name, whose case must stay. */
export function sentence({ message }: Error): Child {
  return prose(
    `${message.replace(/^(the|there|this|it|an?|no) /, (word) => word.charAt(0).toUpperCase() + word.slice(1))}.`,
  );
}

export function problemCard(context: Context, error: Error): Element {
  if (context.rev === undefined && hasCode(error, 'not_found') && error.body.reason === 'revision') {
    return h('section.card', {}, placeholder('There is nothing here yet', 'The default branch has no commits.'));
  }
  const title = hasCode(error, 'not_found') ? 'Not found' : 'This cannot be shown';
  const home = context.link('files', { rev: undefined }, 'Go to the default branch');
  return h('section.card', { 'aria-label': title }, placeholder(title, sentence(error), h('br'), home));
}
