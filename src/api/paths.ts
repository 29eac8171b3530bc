/** How a repository's name stays unambiguous in a path, also behind a proxy that turns `%2F` into `/`. */

/** The segments that may follow `/repos/{repo}`. */
export const REPOSITORY_ACTIONS = new Set([
  'accept-data-loss',
  'archive',
  'bundle',
  'commits',
  'diff',
  'git',
  'log',
  'merges',
  'mirror',
  'optimize',
  'patch',
  'protections',
  'purge',
  'raw',
  'refs',
  'repair',
  'restore',
  'tree',
  'verify',
]);

/** Whether `/repos/PATH` reads as an action on a shorter name, as `team/log` does. */
export function endsInAction(path: string): boolean {
  const slash = path.lastIndexOf('/');
  return slash >= 0 && REPOSITORY_ACTIONS.has(path.slice(slash + 1));
}
