import { type Child, h } from '../dom.js';
import { card, copyable } from './common.js';

/** How to push to `url`. The command names a user, so that Git asks only for the token, which is never on the page. */
function firstPushCard(title: string, effect: string, url: string, branch: string): Child {
  return card(
    title,
    undefined,
    h(
      'div.steps',
      {},
      h('p', {}, `Run this command in any Git repository. ${effect}`),
      copyable(`git push ${url.replace('://', '://x@')} HEAD:refs/heads/${branch}`),
      h('p.muted', {}, 'When Git asks for the password, paste the token with which you signed in.'),
    ),
  );
}

export function firstRepositoryCard(clusterUrl: string): Child {
  return firstPushCard(
    'There is no repository yet',
    'It creates the repository demo.',
    `${clusterUrl}/demo.git`,
    'main',
  );
}

export function emptyRepositoryCard(url: string, defaultBranch: string): Child {
  // A branch's name may hold characters that a shell would act on, and shells differ in how to quote them.
  const branch = /^[\w./-]+$/.test(defaultBranch) ? defaultBranch : 'main';
  return firstPushCard('This repository is empty', `It creates the branch ${branch}.`, url, branch);
}
