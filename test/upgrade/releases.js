/** Earlier releases, built from this repository's history. */

import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { cached, ROOT, runTool } from '../helpers/cache.js';

/** The commit of each release that must upgrade to this checkout. A new release needs only its line here. */
export const RELEASES = ['2934e298c936795995331ba8f9542748eeaa9204'];

/** Why the release cannot be built here, or false if it can. */
export function whyMissing(commit) {
  const { status } = spawnSync('git', ['cat-file', '-e', `${commit}^{tree}`], { cwd: ROOT });
  return status !== 0 && `it needs commit ${commit}, which a tarball or a shallow clone lacks (git fetch --unshallow)`;
}

/** Whether this checkout has locked every package of the release at the release's version. */
function hasSamePackages(releaseLock) {
  const ours = JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8')).packages;
  const theirs = Object.entries(JSON.parse(releaseLock).packages);
  return theirs.every(([path, { version }]) => path === '' || ours[path]?.version === version);
}

/** Gives `{bin, client}`: the release's command, and its module `comitia/client`. */
export async function buildRelease(commit) {
  // The cache is inside this checkout, so a release without a node_modules of its own finds ours.
  const sharesPackages = hasSamePackages(await runTool(ROOT, 'git', 'show', `${commit}:package-lock.json`));
  const folder = await cached('release', [commit, sharesPackages], async (output) => {
    await runTool(ROOT, 'git', 'archive', '--output', join(output, 'source.tar'), commit);
    await runTool(output, 'tar', '-xf', 'source.tar', '--exclude', 'test');
    if (!sharesPackages) await runTool(output, 'npm', 'ci', '--include=dev', '--ignore-scripts');
    await runTool(output, 'npm', 'run', 'build');
  });
  const { bin, exports } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  return {
    bin: join(folder, bin.comitia),
    client: await import(pathToFileURL(join(folder, exports['./client'].default)).href),
  };
}
