/** The header and the sign-in form, which every page shares. */

import { session } from './api.js';
import { type Child, h } from './dom.js';
import { visible } from './format.js';
import type { Place } from './parts/common.js';

const TABS = { '': 'Overview', repos: 'Repositories', transactions: 'Transactions' };

function brand(): Child {
  return [h('img', { src: '-/icon.svg', alt: '' }), 'Comitia'];
}

export function signIn(problem: string | undefined): Element {
  return h(
    'form.card.sign-in',
    {},
    h('h1.brand', {}, brand()),
    h('label', { for: 'token' }, 'Token'),
    h('input', { id: 'token', name: 'token', type: 'password', required: '', autocomplete: 'off' }),
    h('p.why.bad', { role: 'alert' }, problem && `Not signed in: ${problem}.`),
    h('button.primary', { type: 'submit' }, 'Sign in'),
    h(
      'p.muted',
      {},
      "A cluster admin's token shows everything, and any other its own repositories. It is kept in this tab only.",
    ),
  );
}

/**
 * Wraps a page in the header. With a `problem`, `page` is the last version that could be loaded, and is shown as stale.
 */
export function shell({ path }: Place, page: Child, problem: string | undefined, isPaused: boolean): Child {
  const [section] = path.split('/');
  const tabs = Object.entries(session.isClusterAdmin ? TABS : { repos: TABS.repos }).map(([target, name]) =>
    h(
      'a.tab',
      { href: `#/${target}`, 'aria-current': (target === section || !session.isClusterAdmin) && 'page' },
      name,
    ),
  );
  const button = (name: string, text: string): Element => h('button', { type: 'button', name }, text);
  return [
    h(
      'header.top',
      {},
      h('a.brand', { href: '#/' }, brand()),
      h('nav', {}, tabs),
      h(
        'div.aside',
        {},
        button('pause', isPaused ? 'Resume' : 'Pause'),
        button('theme', 'Theme'),
        button('sign-out', 'Sign out'),
      ),
    ),
    h(
      'p.problem.bad',
      { role: 'alert' },
      problem && `This page cannot be ${page ? 'refreshed' : 'shown'}: ${visible(problem)}.`,
    ),
    h(problem ? 'main.stale' : 'main', { 'data-key': path }, page),
  ];
}
