/**
 * Pushes this project's own commits one by one, and counts those that take the path of a small push.
 * `node test/small-packs/history.js` does that for the whole history.
 */

import { fileURLToPath } from 'node:url';
import { ROOT } from '../../.build/helpers/cache.js';
import { Cluster, TOKEN } from '../../.build/helpers/cluster.js';
import { Repo } from '../../.build/helpers/git.js';
import { Client } from '../../dist/client/index.js';

/** How many rounds' packs the nodes have checked themselves, and how many they have left to Git. */
export async function checksOf({ url }) {
  const text = await new Client({ url, token: TOKEN }).metrics();
  const count = (by) =>
    Array.from(text.matchAll(new RegExp(`^comitia_node_small_pack_checks_total.*by="${by}".* (\\d+)$`, 'gm'))).reduce(
      (sum, [, value]) => sum + Number(value),
      0,
    );
  return { node: count('node'), git: count('git') };
}

/** `cluster` has one node. The commits before the `newest` go in one push, which is not counted. */
export async function pushHistory(cluster, tip, newest = Infinity) {
  const project = new Repo(ROOT);
  const history = (await project.git('rev-list', '--reverse', '--topo-order', tip)).split('\n');
  const push = (commit) =>
    project.git('push', '--force', '--no-verify', cluster.gitUrl('history'), `${commit}:refs/heads/main`);
  const commits = history.slice(-newest);
  if (commits.length < history.length) await push(history.at(-1 - newest));
  const before = await checksOf(cluster);
  for (const commit of commits) await push(commit);
  const after = await checksOf(cluster);
  return { commits: commits.length, checkedByNode: after.node - before.node, leftToGit: after.git - before.git };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const cluster = await Cluster.start({ nodes: 1 });
  const { commits, checkedByNode, leftToGit } = await pushHistory(cluster, 'HEAD').finally(() => cluster.stop());
  const others = commits - checkedByNode - leftToGit;
  console.log(
    `${commits} commits: the node checked ${checkedByNode} and left ${leftToGit} to Git, and ${others} were not small`,
  );
}
