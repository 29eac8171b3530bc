import { randomBytes } from 'node:crypto';
import { gunzipSync } from 'node:zlib';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo, run } from '../helpers/git.js';
import { apiRepository, author } from './harness.js';

let cluster;
let repo;
let clone;
let first;
let second;
const binary = randomBytes(700_000);
const prose = Array.from({ length: 40 }, (_, line) => `line ${line}\n`).join('');
const oddPath = Buffer.from('caf\xe9', 'latin1').toString('base64');

beforeAll(async () => {
  cluster = await Cluster.start({ nodeArgs: ['--max-git-processes', '2'] });
  repo = await apiRepository(cluster);
  first = await repo.commit([
    { path: 'docs/a.txt', content: prose },
    { path: 'docs/deep/*.md', content: 'star\n' },
    { path: 'docs/deep/b.md', content: 'one\n' },
    { path: 'data.bin', contentBase64: binary.toString('base64') },
    { path: 'run', content: '#!/bin/sh\n', mode: '100755' },
    { path: 'link', content: 'docs', mode: '120000' },
    { path: 'empty', content: '' },
    { path: 'changes-type', content: 'x\n' },
    { pathBase64: oddPath, content: 'odd' },
  ]);
  second = await repo.commit(
    [
      { path: 'docs/a.txt', delete: true },
      { path: 'docs/moved.txt', content: prose },
      { path: 'docs/deep/b.md', content: 'one\ndiff --git a/x b/x\n' },
      { path: 'data.bin', contentBase64: 'AAEC' },
      { path: 'changes-type', content: 'run', mode: '120000' },
    ],
    { message: 'Zweite Änderung\n\nbody' },
  );
  clone = await Repo.clone(cluster.dir, cluster.gitUrl(repo.name));
});
afterAll(() => cluster?.stop());

test('a file comes back exactly, and names its commit', async () => {
  const response = await repo.fetch('raw', { rev: first, path: 'data.bin' });
  expect(Object.fromEntries(response.headers)).toMatchObject({
    'content-type': 'application/octet-stream',
    'content-length': String(binary.length),
    'x-content-type-options': 'nosniff',
    'comitia-commit': first,
    'comitia-blob': await clone.git('rev-parse', `${first}:data.bin`),
  });
  expect(Buffer.from(await response.arrayBuffer()).equals(binary)).toBe(true);
  expect(String(await repo.bytes('raw', { path: 'link' }))).toBe('docs');
  expect(String(await repo.bytes('raw', { path: 'empty' }))).toBe('');
  expect(String(await repo.bytes('raw', { pathBase64: oddPath }))).toBe('odd');
});

test.each([
  ['raw', { path: 'missing' }, 404],
  ['raw', { path: 'link/moved.txt' }, 404],
  ['raw', { path: 'docs' }, 400],
  ['raw', { path: 'docs/../run' }, 400],
  ['raw', { path: 'run', pathBase64: 'cnVu' }, 400],
  ['raw', { path: 'run', rev: 'main@{1}' }, 404],
  ['raw', { path: 'run', rev: '--help' }, 404],
  ['raw', { path: 'run', rev: 'f'.repeat(40) }, 404],
  ['tree', { path: 'run' }, 400],
  ['tree', { cursor: 'nonsense' }, 400],
  ['commits', { rev: '' }, 400],
  ['diff', { from: 'nowhere' }, 404],
  ['archive', { format: 'rar' }, 400],
  ['archive', { path: 'missing' }, 404],
])('%s refuses %o', async (route, query, status) => {
  expect(await repo.try(route, query)).toMatchObject({ status, body: { error: { message: expect.any(String) } } });
});

test('a tag never shadows a branch, an annotated one is peeled, and replace refs are ignored', async () => {
  await clone.git('tag', '-a', '-m', 'old', 'main', first);
  await clone.git('push', '-q', 'origin', 'refs/tags/main', `${first}:refs/replace/${second}`);
  expect((await repo.get('commits', { rev: 'main' })).commits.map(({ oid }) => oid)).toEqual([second, first]);
  expect((await repo.get('tree', { rev: 'refs/tags/main' })).commit).toBe(first);
});

test('a tree lists what Git lists', async () => {
  const { commit, entries } = await repo.get('tree', { recursive: true });
  const listed = (await clone.git('ls-tree', '-r', '-t', '-z', second)).split('\0').slice(0, -1);
  const nameOf = ({ path, pathBase64 }) => path ?? Buffer.from(pathBase64, 'base64').toString('latin1');
  expect(commit).toBe(second);
  expect(entries.map((entry) => `${entry.mode} ${entry.oid}\t${nameOf(entry)}`)).toEqual(
    listed.map((row) => row.replace(/ \w+ /, ' ')),
  );
  expect((await repo.get('tree', { path: 'docs/' })).entries).toMatchObject([
    { path: 'docs/deep', type: 'folder' },
    { path: 'docs/moved.txt', type: 'file', size: prose.length },
  ]);
});

test('history has messages and authors, and takes a path literally', async () => {
  const oids = async (query) => (await repo.get('commits', query)).commits.map(({ oid }) => oid);
  expect((await repo.get('commits')).commits[0]).toMatchObject({
    ...{ oid: second, parents: [first], message: 'Zweite Änderung\n\nbody\n' },
    author: { ...author, date: expect.stringMatching(/Z$/) },
  });
  expect(await oids({ from: first })).toEqual([second]);
  expect(await oids({ path: 'docs/deep/*.md' })).toEqual([first]);
  expect(await oids({ pathBase64: oddPath })).toEqual([first]);
});

test('a diff tells renames, binary files and changes of type, on any page', async () => {
  const whole = await repo.get('diff');
  expect(whole).toMatchObject({ from: first, to: second });
  expect(whole.files).toMatchObject([
    { path: 'changes-type', status: 'type_changed', new: { mode: '120000' } },
    { path: 'data.bin', status: 'modified', binary: true },
    { path: 'docs/deep/b.md', additions: 1, deletions: 0, patch: expect.stringMatching(/\+diff --git a\/x b\/x\n$/) },
    { path: 'docs/moved.txt', status: 'renamed', old: { path: 'docs/a.txt' } },
  ]);
  const paged = [];
  for (let page = { next: '' }; page.next !== undefined; paged.push(...page.files))
    page = await repo.get('diff', { limit: 1, ...(page.next && { cursor: page.next }) });
  expect(paged).toEqual(whole.files);
  expect(await repo.get('diff', { to: first, pathBase64: oddPath })).toMatchObject({
    from: null,
    files: [{ pathBase64: oddPath, status: 'added' }],
  });
  expect((await repo.get('diff', { from: second })).files).toEqual([]);
});

test('git apply takes a patch', async () => {
  const input = await repo.bytes('patch', { from: second, to: first });
  await clone.git('apply', '--cached', { input });
  expect(await clone.git('write-tree')).toBe(await clone.git('rev-parse', `${first}^{tree}`));
});

test('archives are those of git archive', async () => {
  const env = { TZ: 'UTC' };
  for (const format of ['tar', 'zip']) {
    const args = ['-c', 'tar.umask=022', 'archive', `--format=${format}`, first, 'docs'];
    const { stdout } = await run('git', args, { cwd: clone.dir, env, encoding: 'buffer' });
    expect((await repo.bytes('archive', { format, rev: first, path: 'docs' })).equals(stdout)).toBe(true);
  }
  expect(gunzipSync(await repo.bytes('archive')).equals(await repo.bytes('archive', { format: 'tar' }))).toBe(true);
});

test('later pages keep to the commit of the first', async () => {
  const moving = await apiRepository(cluster);
  await moving.commit({ b: '', c: '', d: '' });
  const start = await moving.get('tree', { limit: 2 });
  await moving.commit({ a: '' });
  const rest = await moving.get('tree', { cursor: start.next });
  expect([...start.entries, ...rest.entries].map(({ path }) => path)).toEqual(['b', 'c', 'd']);
  expect(rest.next).toBeUndefined();
});

test('downloads that are abandoned give their Git processes back', async () => {
  const large = await apiRepository(cluster);
  const bytes = randomBytes(24 * 2 ** 20);
  await large.commit([{ path: 'large', contentBase64: bytes.toString('base64') }]);
  // More than all the nodes' slots together.
  for (let count = 0; count < 8; count++) {
    await (await large.fetch('raw', { path: 'large' })).body.cancel();
    expect((await large.fetch('raw', { path: 'large' }, { method: 'HEAD' })).status).toBe(200);
  }
  expect((await large.bytes('raw', { path: 'large' })).equals(bytes)).toBe(true);
});

test('one replica is enough to read', async () => {
  await cluster.settled(repo.name);
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
  expect(String(await repo.bytes('raw', { path: 'docs/moved.txt' }))).toBe(prose);
  expect((await repo.tryCommit([{ path: 'x', content: '' }])).body.error.code).toBe('no_quorum');
  await revive(cluster);
});
