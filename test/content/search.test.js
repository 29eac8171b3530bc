/** Searches, blames, comparisons and revisions, held against Git's own. */

import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { formatLfsPointer } from '../../dist/git/lfs-pointer.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { clientOf, newObject, upload } from '../lfs/state-harness.js';
import { apiRepository, author } from './harness.js';
import { generatedHistory, ownHistory, testOwnHistory } from './histories.js';

let cluster;
let client;
let generated;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = clientOf(cluster.coordinator);
  generated = await generatedHistory(cluster.dir, 4);
  await generated.git('push', '-q', cluster.gitUrl('generated'), '--all');
});
afterAll(() => cluster?.stop());

const utf8 = { encoding: 'utf8' };
const refusal = (promise) =>
  promise.then(
    () => 'no refusal',
    ({ code, message }) => `${code}: ${message}`,
  );

async function expectSameMatches(local, repo, { rev = 'main', path, ...query }) {
  const flags = [query.regex ? '-E' : '-F', ...(query.ignoreCase ? ['-i'] : [])];
  const args = ['grep', '-I', '-n', '-z', ...flags, '-e', query.q, rev, '--', ...(path ? [path] : [])];
  const { stdout } = await local.try(...args, { env: { LC_ALL: 'C.UTF-8' }, encoding: 'utf8' });
  const { matches } = await client.grep(repo, { rev, ...(path && { path }), ...query });
  expect(matches.map((each) => `${rev}:${each.path}\0${each.line}\0${each.text}\n`).join('')).toBe(stdout);
  return matches.length;
}

async function expectSameBlame(local, repo, rev, path, limit) {
  const { stdout } = await local.try('-c', 'core.quotePath=false', 'blame', '--line-porcelain', rev, '--', path, utf8);
  const expected = [
    ...stdout.matchAll(
      /^(\w{40}) (\d+) (\d+).*\nauthor (.*)\n(?:.*\n)+?summary (.*)\n(?:.*\n)*?filename (.*)\n\t(.*)\n/gm,
    ),
  ].map(([, commit, from, line, name, summary, file, text]) => [
    commit,
    +from,
    +line,
    name,
    summary,
    file[0] === '"' ? JSON.parse(file) : file,
    text,
  ]);
  const { ranges } = await client.blame(repo, { rev, path, limit });
  const found = ranges.flatMap(({ commit, origin, line, author, summary, lines }) =>
    lines.map((text, n) => [commit, origin.line + n, line + n, author.name, summary, origin.path, text]),
  );
  expect(found).toEqual(expected);
  return ranges;
}

async function expectSameComparison(local, repo, from, to) {
  const lines = async (...args) => (await local.git(...args)).split('\n').filter(Boolean);
  const [ahead, behind] = [await lines('rev-list', `${from}..${to}`), await lines('rev-list', `${to}..${from}`)];
  const found = await client.compare(repo, { from, to, limit: 1000 });
  expect(found).toMatchObject({
    mergeBase: await local.git('merge-base', from, to),
    ahead: ahead.length,
    behind: behind.length,
  });
  expect([found.commitsAhead, found.commitsBehind].map((list) => list.map(({ oid }) => oid))).toEqual([ahead, behind]);
  const patch = await client.patch(repo, { from, to, mergeBase: true });
  expect(await patch.text()).toBe((await local.try('diff', '--binary', `${from}...${to}`, utf8)).stdout);
  const { files } = await client.diff(repo, { from, to, mergeBase: true, limit: 2 });
  expect(files.map(({ path }) => `${path}\0`).join('')).toBe(
    await local.git('diff', '--name-only', '-z', `${from}...${to}`, utf8),
  );
}

test('on generated histories, the lines and the commits are those that Git finds', async () => {
  for (let pair = 0; pair < 4; pair++) {
    const rev = `ours-${pair}`;
    expect(await expectSameMatches(generated, 'generated', { rev, q: 'line 1', limit: 4 })).toBeGreaterThan(4);
    await expectSameMatches(generated, 'generated', { rev, q: '^Ü.*(3|4) of|ours', regex: true, ignoreCase: true });
    await expectSameComparison(generated, 'generated', `theirs-${pair}`, rev);
    const { matches } = await client.grep('generated', { rev, q: ' ' });
    for (const path of new Set(matches.map(({ path }) => path)))
      await expectSameBlame(generated, 'generated', rev, path, 7);
  }
});

testOwnHistory("on this project's history, they are too", async () => {
  const local = await ownHistory(cluster.dir);
  await local.git('push', '-q', cluster.gitUrl('own'), 'main');
  expect(await expectSameMatches(local, 'own', { q: 'invariant(', limit: 17 })).toBeGreaterThan(17);
  expect(await expectSameMatches(local, 'own', { q: 'QUORUM', ignoreCase: true, path: 'docs' })).toBeGreaterThan(0);
  expect(await expectSameMatches(local, 'own', { q: 'fenc(ed|ing)\\b', regex: true, rev: 'main~50' })).toBeGreaterThan(
    0,
  );
  for (const path of ['README.md', 'src/coordinator/write/round.ts', 'src/protocol/judge.ts'])
    expect((await expectSameBlame(local, 'own', 'main', path, 150)).length).toBeGreaterThan(5);
  const merge = await local.git('rev-list', '--merges', '-n', '1', 'main');
  await expectSameComparison(local, 'own', `${merge}^2`, `${merge.slice(0, 9)}^`);
});

test('pages of a search lose and repeat nothing among copies of a file, and stay on their commit', async () => {
  const repo = await apiRepository(cluster);
  const commit = await repo.commit({ a: 'x1\nx2\nx3', b: 'x1\nx2\nx3', c: 'y', d: 'x1\nx2\nx3', e: '' });
  const first = await repo.get('grep', { q: 'x', limit: 2 });
  await repo.commit({ b: 'gone' });
  const rest = await client.grep(repo.name, { q: 'x', limit: 2, cursor: first.next });
  expect(rest.commit).toBe(commit);
  expect([...first.matches, ...rest.matches].map(({ path, line }) => path + line).join(' ')).toBe(
    'a1 a2 a3 b1 b2 b3 d1 d2 d3',
  );
  expect((await client.grep(repo.name, { q: 'x2', path: 'd' })).matches).toEqual([{ path: 'd', line: 2, text: 'x2' }]);
  expect((await client.blame(repo.name, { path: 'e' })).ranges).toEqual([]);
});

test('large, binary and oddly named files, long lines and bad patterns each get a clear answer', async () => {
  const repo = await apiRepository(cluster);
  const pathBase64 = Buffer.from('-caf\xe9 $(id) \\0101%s\n', 'latin1').toString('base64');
  const commit = await repo.commit([
    { pathBase64, content: '-e needle.*\n' },
    { path: 'binary', content: '\0needle\n' },
    { path: 'large', content: 'needle\n'.repeat(1_300_000) },
    { path: 'long', content: `${'a'.repeat(100_000)}needle` },
  ]);
  expect(await repo.get('grep', { q: 'needle' })).toEqual({
    commit,
    matches: [
      { pathBase64, line: 1, text: '-e needle.*' },
      { path: 'long', line: 1, text: 'a'.repeat(2000), truncated: true },
    ],
    skipped: [{ path: 'large' }],
  });
  expect((await repo.get('grep', { q: '-e needle.*' })).matches).toHaveLength(1);
  expect((await repo.get('blame', { pathBase64 })).ranges).toMatchObject([{ commit, origin: { pathBase64, line: 1 } }]);
  const grep = (q) => refusal(client.grep(repo.name, { q, regex: true }));
  expect(await grep('a(')).toMatch(/^invalid: q is not a regular expression: Unmatched/);
  expect(await grep('(a*)*\\1')).toMatch(/^invalid: .*back-reference/);
  expect(await grep('\\d+')).toMatch(/^invalid: .*write \[0-9\]/);
  expect(await grep('\\\\d')).toBe('no refusal');
  expect(await grep('a\nb')).toMatch(/^invalid: .*line break/);
  expect(await grep('(((a{1,999}){1,999}){1,999})')).toMatch(/^too_large: the search is over the limit/);
  const blame = (path) => refusal(client.blame(repo.name, { path }));
  expect(await blame('binary')).toMatch(/^invalid: .*is a binary file/);
  expect(await blame('large')).toMatch(/^too_large: /);
  expect(await blame('/')).toMatch(/^invalid: .*is a folder/);
  expect(await blame('absent')).toMatch(/^not_found: /);
});

test('a revision may be a short ID or an ancestor, but a short ID finds only what a ref reaches', async () => {
  const repo = await apiRepository(cluster);
  const [first, second, third] = [
    await repo.commit({ a: '1' }),
    await repo.commit({ a: '2' }),
    await repo.commit({ a: '3' }),
  ];
  const find = async (rev) => (await repo.get('tree', { rev })).commit;
  const short = second.slice(0, 7);
  for (const rev of ['main~1', 'HEAD^', 'main^1~0', short, short.toUpperCase(), `${third.slice(0, 5)}~`])
    expect(await find(rev)).toBe(second);
  for (const rev of ['main~3', 'main^2', 'main@{1}', 'main^{tree}', ':/a', second.slice(0, 3), 'main~99999999999'])
    expect((await repo.try('tree', { rev })).status, rev).toBe(404);
  await client.writeRefs(repo.name, [
    { ref: `refs/tags/${short}`, new: 'main~2' },
    { ref: 'refs/heads/main', new: short },
  ]);
  expect([await find(`refs/tags/${short}`), await find(short), await find('main')]).toEqual([first, second, second]);
  expect((await repo.try('tree', { rev: third.slice(0, 12) })).status).toBe(404);
  expect(await find(third)).toBe(third);
  await client.writeRefs(repo.name, [{ ref: `refs/heads/${short}`, new: first }]);
  expect(await find(short)).toBe(first);
});

test('the command line searches, blames, compares and merges, and shows no control character', async () => {
  const repo = await apiRepository(cluster);
  const base = await repo.commit({ 'd/a': 'one\r\n\tTwo \x1b[31m\n' });
  const side = await repo.commit({ b: '' }, { branch: 'side', from: 'main' });
  const cli = async (command, ...args) => (await cluster.cli('repo', command, repo.name, ...args)).stdout;
  expect(await cli('grep', 'two', '--ignore-case')).toMatch(/^d\/a:2: {4}Two \P{Cc}*\[31m\n$/u);
  expect(await cli('blame', 'd/a')).toMatch(new RegExp(`^${base.slice(0, 12)} +${author.name} +[\\d-]+ +1 +one\\n`));
  expect(await cli('compare', 'main', 'side')).toBe(
    `side is 1 commit ahead of main, and 0 behind. Their merge base is ${base}.\nahead  ${side.slice(0, 12)}  change\n`,
  );
  const merge = (...args) =>
    cli('merge', 'main', 'side', '--author', 'Bot <bot@example.com>', '--strategy', 'squash', ...args);
  expect(await merge('--dry-run')).toBe('The result would be squashed.\n');
  expect(await merge('-m', 'Take')).toMatch(/^The result is squashed, and main is at /);
  expect((await repo.get('commits')).commits[0]).toMatchObject({ message: 'Take\n', author: { name: 'Bot' } });
});

test('a short ID that two commits share is refused', async () => {
  const local = await Repo.init(cluster.dir);
  const commit = (n) => `commit refs/heads/main\ncommitter C <c@example.com> ${n} +0000\ndata 0\n`;
  await local.git('fast-import', '--quiet', { input: Array.from({ length: 1000 }, (_, n) => commit(n + 1)).join('') });
  await local.git('push', '-q', cluster.gitUrl('many'), 'main');
  const starts = (await local.git('rev-list', 'main')).split('\n').map((oid) => oid.slice(0, 4));
  const rev = starts.find((start, index) => starts.indexOf(start) < index);
  expect(await refusal(client.tree('many', { rev }))).toMatch(/^invalid: .* is ambiguous/);
});

test('`raw` gives the content of an LFS file when it is asked to', async () => {
  const repo = await apiRepository(cluster);
  const object = await upload(client, repo.name, newObject(300_000));
  await repo.commit({ large: formatLfsPointer(object), plain: 'text', lost: formatLfsPointer(newObject()) });
  const response = await repo.fetch('raw', { path: 'large', lfs: true });
  expect([response.headers.get('content-length'), response.headers.get('comitia-lfs-oid')]).toEqual([
    '300000',
    object.oid,
  ]);
  expect(Buffer.from(await response.arrayBuffer()).equals(object.bytes)).toBe(true);
  expect(String(await repo.bytes('raw', { path: 'large' }))).toBe(formatLfsPointer(object));
  expect(String(await repo.bytes('raw', { path: 'plain', lfs: true }))).toBe('text');
  expect((await repo.try('raw', { path: 'lost', lfs: true })).body.error.message).toMatch(/has no LFS object/);
});

test('no read and no merge starts a program that the content names, or heeds its attributes', async () => {
  const [program, trace] = ['program', 'started'].map((name) => join(cluster.dir, name));
  writeFileSync(program, `#!/bin/sh\ntouch ${trace}\n`);
  chmodSync(program, 0o755);
  const settings = `[diff "x"]\ntextconv = ${program}\ncommand = ${program}\n[merge "x"]\ndriver = ${program}\n[filter "x"]\nsmudge = ${program}\n`;
  const repo = await apiRepository(cluster);
  await repo.commit({
    '.gitattributes': '* diff=x merge=x filter=x\nfile -diff merge=union\n',
    '.gitconfig': settings,
    config: settings,
    '.mailmap': `Other <other@example.com> <${author.email}>\n`,
    file: 'base\n',
  });
  await repo.commit({ file: 'theirs\n' }, { branch: 'side', from: 'main' });
  await repo.commit({ file: 'ours\n' });
  expect((await repo.get('grep', { q: 'ours' })).matches).toHaveLength(1);
  expect((await repo.get('blame', { path: 'file' })).ranges).toMatchObject([{ author, lines: ['ours'] }]);
  expect((await repo.get('diff', { from: 'main', to: 'side', mergeBase: true })).files).toMatchObject([
    { additions: 1 },
  ]);
  for (const strategy of ['merge', 'squash', 'rebase'])
    expect((await repo.merge({ from: 'side', strategy })).status).toBe(409);
  expect(existsSync(trace)).toBe(false);
});
