import { card, code, copyable, facts } from '../../parts/common.js';
import type { Context } from '../context.js';

/** How to clone the repository. */
export function cloneCard({ repo }: Context): Element {
  return card(
    'Clone',
    undefined,
    facts({
      HTTP: copyable(repo.url),
      ...(repo.sshUrl && { SSH: copyable(repo.sshUrl) }),
      'Default branch': code(repo.defaultBranch),
    }),
  );
}
