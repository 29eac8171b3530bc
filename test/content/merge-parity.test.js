/** Each strategy is held against the Git command of its name, run in a work tree. */

import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { clientOf } from '../lfs/state-harness.js';
import { generatedHistory, ownHistory, testOwnHistory } from './histories.js';

/** The same person and time as the tests' Git has, so that equal commits have equal IDs. */
const author = { name: 'Test', email: 'test@example.com', date: '2023-11-14T22:13:20Z' };
const PAIRS = Number(process.env.MERGE_PAIRS ?? 16);
let cluster;
let client;
let count = 0;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = clientOf(cluster.coordinator);
});
afterAll(() => cluster?.stop());

const OPERATIONS = {
  merge: { git: (from) => [['merge', '-m', 'm', from]], api: (from) => ['merge', { from, message: 'm' }] },
  squash: {
    git: (from) => [
      ['merge', '--squash', from],
      ['commit', '-m', 'm'],
    ],
    api: (from) => ['merge', { from, message: 'm', strategy: 'squash' }],
  },
  rebase: { git: (from, onto) => [['rebase', onto, from]], api: (from) => ['merge', { from, strategy: 'rebase' }] },
  'cherry-pick': { git: (commit) => [['cherry-pick', commit]], api: (commit) => ['cherryPick', { commit }] },
  revert: { git: (commit) => [['revert', '--no-edit', commit]], api: (commit) => ['revert', { commit }] },
};

/** Returns the commit that Git makes, or the entries of its index that are in conflict. */
async function withGit(local, operation, onto, from) {
  await local.git('checkout', '-q', '-f', '--detach', onto);
  let failed = false;
  for (const args of OPERATIONS[operation].git(from, onto)) failed ||= (await local.try(...args)).code !== 0;
  const unmerged = (await local.git('ls-files', '-u', '-z', { encoding: 'utf8' })).split('\0').filter(Boolean);
  const commit = await local.git('rev-parse', 'HEAD');
  if (failed && operation === 'rebase') await local.git('rebase', '--abort');
  await local.git('reset', '-q', '--hard');
  if (failed) await local.git('clean', '-qfd');
  // Git renames a file that is in the way of a folder or a link.
  return unmerged.length > 0 ? { stages: unmerged.map((row) => row.replace(/~[^/]*$/, '')).sort() } : { commit };
}

/** Returns the kinds of the conflicts. */
async function expectSameAsGit(local, repo, operation, onto, from) {
  const branch = `work-${++count}`;
  await client.writeRefs(repo, [{ ref: `refs/heads/${branch}`, new: onto }]);
  const [method, fields] = OPERATIONS[operation].api(from);
  const request = { branch, author, committer: author, ...fields };
  const [expected, answer] = await Promise.all([
    withGit(local, operation, onto, from),
    client[method](repo, request).catch((error) =>
      error.code === 'merge_conflict' ? error.details : Promise.reject(error),
    ),
  ]);
  const what = `${operation} of ${from} onto ${onto}`;
  if (!answer.conflicts) {
    expect({ commit: answer.commit }, what).toEqual(expected);
    return [];
  }
  // A side of a rename can be a merged file, whose conflict markers have other labels than Git's.
  const marked = answer.conflicts.filter(({ ours, theirs }) => /^<{7}/m.test(`${ours?.content}\n${theirs?.content}`));
  const comparable = (row) =>
    marked.some(({ path }) => row.endsWith(`\t${path}`)) ? row.replace(/ \w{40,}/, '') : row;
  const stages = answer.conflicts.flatMap((conflict) =>
    ['base', 'ours', 'theirs'].flatMap((side, index) =>
      conflict[side] ? `${conflict[side].mode} ${conflict[side].oid} ${index + 1}\t${conflict.path}` : [],
    ),
  );
  expect(stages.map(comparable).sort(), what).toEqual(expected.stages?.map(comparable).sort());
  await expectResolvable(repo, method, request, answer, what);
  return answer.conflicts.map(({ kind }) => kind);
}

/** Whatever the conflicts are, taking their side resolves them, and leaves their files. */
async function expectResolvable(repo, method, request, first, what) {
  const resolutions = [];
  let [last, answer] = [first, first];
  while (answer.conflicts) {
    last = answer;
    resolutions.push(...last.conflicts.map(({ path }) => ({ path, take: 'theirs', commit: last.commit })));
    answer = await client[method](repo, { ...request, resolutions }).catch((error) =>
      error.details.commit && error.details.commit !== last.commit
        ? error.details
        : Promise.reject(new Error(`${what}: ${JSON.stringify(last.conflicts)}`, { cause: error })),
    );
  }
  const { entries } = await client.tree(repo, { rev: answer.commit, recursive: true });
  expect(
    entries.filter(({ path }) => path.includes('~')),
    what,
  ).toEqual([]);
  if (request.strategy === 'rebase') return;
  const files = new Map(entries.filter(({ type }) => type !== 'folder').map(({ path, oid }) => [path, oid]));
  for (const { path, theirs } of last.conflicts.filter(({ base, ours, theirs }) => base || ours || theirs))
    expect(files.get(path), `${path} after ${what}`).toBe(theirs?.oid);
}

test('on generated histories, every strategy gives the commits and the conflicts that Git gives', async () => {
  const local = await generatedHistory(cluster.dir, PAIRS);
  await local.git('push', '-q', cluster.gitUrl('generated'), '--all');
  const refs = await local.refs();
  const kinds = [];
  let clean = 0;
  for (let pair = 0; pair < PAIRS; pair++) {
    const [onto, from] = [refs[`refs/heads/ours-${pair}`], refs[`refs/heads/theirs-${pair}`]];
    for (const operation of Object.keys(OPERATIONS)) {
      const found = await expectSameAsGit(local, 'generated', operation, onto, from);
      kinds.push(...found);
      if (found.length === 0) clean++;
    }
  }
  expect(clean).toBeGreaterThan(PAIRS);
  expect(kinds).toEqual(expect.arrayContaining(['content', 'modify_delete', 'binary', 'type']));
}, 1_200_000);

test('so it does with SHA-256', async () => {
  const local = await generatedHistory(cluster.dir, 1, '--object-format=sha256');
  await local.git('push', '-q', cluster.gitUrl('sha256'), '--all');
  const { 'refs/heads/ours-0': onto, 'refs/heads/theirs-0': from } = await local.refs();
  for (const operation of Object.keys(OPERATIONS)) await expectSameAsGit(local, 'sha256', operation, onto, from);
});

testOwnHistory("on this project's history, it does too", async () => {
  const local = await ownHistory(cluster.dir);
  await local.git('push', '-q', cluster.gitUrl('own'), 'main');
  const line = (await local.git('rev-list', '--no-merges', '--first-parent', '-n', '200', 'main')).split('\n');
  const kinds = [];
  for (const at of [3, 40, 90, 150]) {
    kinds.push(...(await expectSameAsGit(local, 'own', 'revert', line[0], line[at])));
    kinds.push(...(await expectSameAsGit(local, 'own', 'cherry-pick', line[at + 20], line[at])));
  }
  expect(kinds).toContain('content');
  for (const merge of (await local.git('rev-list', '--merges', 'main')).split('\n')) {
    const [onto, from] = (await local.git('rev-parse', `${merge}^1`, `${merge}^2`)).split('\n');
    for (const operation of ['merge', 'squash', 'rebase']) await expectSameAsGit(local, 'own', operation, onto, from);
  }
});
