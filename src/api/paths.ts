/** How a repository's name stays unambiguous in a path, also behind a proxy that turns `%2F` into `/`. */

/**
 * What may follow `/repos/{repo}`. Each has one or two segments. A new action takes the path away from every repository
 * whose name ends in it, so it must be an unlikely name.
 */
export const REPOSITORY_ACTIONS = new Set([
  'accept-data-loss',
  'archive',
  'basic-info',
  'binding-policies',
  'blame',
  'bundle',
  'cherry-picks',
  'commits',
  'compare',
  'diff',
  'forks',
  'git',
  'grep',
  'lfs/objects',
  'lfs/prune',
  'lfs/locks',
  'lfs/missing',
  'lfs/object',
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
  'reverts',
  'tags',
  'tree',
  'verify',
]);

/** Whether `/repos/PATH` reads as an action on a shorter name, as `team/log` does. */
export function endsInAction(path: string): boolean {
  return actionAt(path) !== undefined;
}

/** The position of the slash between a repository's name and an action, if the path ends in an action. */
export function actionAt(path: string): number | undefined {
  const last = path.lastIndexOf('/');
  const slashes = [path.lastIndexOf('/', last - 1), last];
  return slashes.find((slash) => slash >= 0 && REPOSITORY_ACTIONS.has(path.slice(slash + 1)));
}
