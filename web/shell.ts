/** The sign-in form, and the header and the notice that every page shares. */

import { session } from './api.js';
import { type Child, h } from './dom.js';
import { clock } from './format.js';
import { code, prose } from './parts/common.js';
import { isCode, type Place } from './place.js';

/** The reasons for which a page may be out of date. */
export interface Freshness {
  isPaused: boolean;
  /** True while the coordinator is late with an answer. */
  isWaiting?: boolean;
  /** Why the last refresh failed. */
  problem?: string;
}

const TABS = { '': 'Overview', repos: 'Repositories', transactions: 'Transactions' };

function brand(): Child {
  return [h('img', { src: '-/icon.svg', alt: '' }), 'Comitia'];
}

export function signIn(problem: string | undefined, issuers: string[]): Element {
  return h(
    'form.card.sign-in',
    {},
    h('h1.brand', {}, brand()),
    h(
      'div.issuers',
      { hidden: issuers.length === 0 && '' },
      issuers.map((name) =>
        h('button.primary', { type: 'button', name: 'issuer', value: name }, `Sign in with ${name}`),
      ),
      h('p.muted', {}, 'or'),
    ),
    h('label', { for: 'token' }, 'Token'),
    h('input', { id: 'token', name: 'token', type: 'password', required: '', autocomplete: 'off' }),
    h('p.why.bad', { role: 'alert' }, problem && `Not signed in: ${problem}.`),
    h(issuers.length > 0 ? 'button' : 'button.primary', { type: 'submit' }, 'Sign in'),
    h(
      'p.muted',
      {},
      ['With ', code('npm start'), ' or ', code('comitia up'), ', the admin token is in the file '],
      [code('.comitia/admin-token'), '. Otherwise the coordinator was given it in '],
      [code('COMITIA_ADMIN_TOKEN'), ' or ', code('COMITIA_ADMIN_TOKEN_FILE'), '.'],
    ),
    h('p.muted', {}, 'Any other token shows only its own repositories. The token is kept in this tab only.'),
  );
}

function button(name: string, text: string): Element {
  return h('button', { type: 'button', name }, text);
}

function tabs({ path }: Place): Child {
  const [section] = path.split('/');
  if (!session.identity) return undefined;
  const { isClusterAdmin } = session.identity;
  const current = isClusterAdmin ? section : 'repos';
  return Object.entries(isClusterAdmin ? TABS : { repos: TABS.repos }).map(([target, name]) =>
    h('a.tab', { href: `#/${target}`, 'aria-current': target === current && 'page' }, name),
  );
}

function whyStale({ isPaused, isWaiting, problem }: Freshness, hasPage: boolean): Child {
  if (problem) return prose(`This page cannot be ${hasPage ? 'refreshed' : 'shown'}: ${problem}.`);
  if (isWaiting) return 'Waiting for the coordinator to answer.';
  return isPaused && 'Paused.';
}

/** Wraps a page in the header. A page that is out of date loses its colours, and gets a notice that stays in view. */
export function shell(
  place: Place,
  content: { page: Child; updatedAt: number } | undefined,
  freshness: Freshness,
): Child {
  const why = whyStale(freshness, content !== undefined);
  const tone = freshness.problem ? 'bad' : freshness.isWaiting ? 'warn' : 'first';
  return [
    h(
      'header.top',
      {},
      h('a.brand', { href: '#/' }, brand()),
      h('nav', {}, tabs(place)),
      h(
        'div.aside',
        {},
        session.identity?.tokenId.startsWith('user:') &&
          h('span.who', { title: session.identity.tokenId }, session.identity.name),
        !isCode(place) && button('pause', freshness.isPaused ? 'Resume' : 'Pause'),
        button('theme', 'Theme'),
        session.token === null ? button('sign-in', 'Sign in') : button('sign-out', 'Sign out'),
      ),
    ),
    h(
      `div.notice.${tone}${content ? '.floats' : ''}`,
      { role: 'alert' },
      why && [
        h('p', {}, h('b', {}, why), content && [' Last updated at ', h('time', {}, clock(content.updatedAt)), '.']),
        freshness.isPaused && button('pause', 'Resume'),
      ],
    ),
    h(why ? 'main.stale' : 'main', { 'data-key': place.path }, content?.page),
  ];
}
