import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { apiRepository } from './harness.js';

let cluster;
let shared;
let tip;
beforeAll(async () => {
  cluster = await Cluster.start();
  shared = await apiRepository(cluster);
  tip = await shared.commit({ file: 'x', 'folder/inner': 'y' });
});
afterAll(() => cluster?.stop());

const file = (path, content = path) => ({ path, content });

test.each(['sha1', 'sha256'])('a commit of many files is sound on every replica, with %s', async (objectFormat) => {
  const repo = await apiRepository(cluster, { objectFormat });
  // Git sorts the folder `a` after `a.b`, and before `a0`.
  const paths = ['a.b', 'a/x', 'a0', 'ü/ñ', ...Array.from({ length: 2000 }, (_, n) => `many/${n % 40}/${n}`)];
  const commit = await repo.commit(paths.map((path) => file(path)));
  await expectOnEveryDisk(cluster, repo.name, { 'refs/heads/main': commit });
  expect((await repo.get('tree', { recursive: true, limit: 10_000 })).entries).toHaveLength(paths.length + 43);
  expect((await repo.get('log')).entries.at(-1)).toMatchObject({ type: 'commit', updates: [{ new: commit }] });
});

test('modes are kept, and a file may take the place of a folder', async () => {
  const repo = await apiRepository(cluster);
  await repo.commit([{ ...file('run'), mode: '100755' }, file('a/b/c'), file('d/e'), file('f')]);
  const deletions = ['a/b/c', 'd', 'f'].map((path) => ({ path, delete: true }));
  await repo.commit([file('run', 'new'), file('d'), file('f/g'), ...deletions]);
  expect((await repo.get('tree')).entries.map(({ mode, path }) => `${mode} ${path}`)).toEqual([
    '100644 d',
    '040000 f',
    '100755 run',
  ]);
});

test.each([
  ...[
    '../x',
    '.git/x',
    'a/.GIT/x',
    'git~1/x',
    '.git./x',
    '.g\u200cit/x',
    'a\\.git\\x',
    '/x',
    'a//b',
    'x/',
    '',
    'a\0b',
  ].map((path) => [[file(path)], 400]),
  [[{ path: '.gitmodules', content: 'x', mode: '120000' }], 400],
  [[{ path: 'x', content: '', mode: '120000' }], 400],
  [[{ path: 'x', content: '', mode: '160000' }], 400],
  [[{ path: 'x', contentBase64: 'not base64!' }], 400],
  [[{ path: 'x', content: '', delete: true }], 400],
  [[{ path: 'x' }], 400],
  [[file('x'), file('x')], 400],
  [[file('x'), file('x/y')], 400],
  [[file('x'.repeat(256))], 413],
  [[file('file/x')], 409],
  [[file('folder')], 409],
  [[file('x'), { path: 'missing', delete: true }], 404],
])('the files %j are refused with %i', async (files, status) => {
  expect((await shared.tryCommit(files)).status).toBe(status);
  expect(await cluster.refs(shared.name)).toEqual({ 'refs/heads/main': tip });
});

test.each([
  { author: { name: 'x\ncommitter y', email: 'e' } },
  { author: { name: 'x', email: '<e>' } },
  { message: ' ' },
  { parent: 'main' },
  { branch: 'a..b' },
])('%j is invalid', async (fields) => {
  expect((await shared.tryCommit([file('x')], fields)).body.error.code).toBe('invalid');
});

test('parent works as old does, and a new branch needs from', async () => {
  const repo = await apiRepository(cluster);
  const first = await repo.commit({ a: '' }, { parent: ZERO });
  const second = await repo.commit({ b: '' }, { parent: first });
  for (const parent of [first, ZERO]) {
    const { body } = await repo.tryCommit([file('c')], { parent });
    expect(body.error).toMatchObject({ code: 'conflict', ref: 'refs/heads/main', expected: parent, actual: second });
  }
  expect((await repo.tryCommit([file('c')], { branch: 'topic' })).status).toBe(404);
  await repo.commit({ c: '' }, { branch: 'topic', from: first });
  await repo.commit({ d: '' }, { branch: 'topic', from: 'main' });
  expect(await repo.paths('topic')).toEqual(['a', 'c', 'd']);

  const racers = await Promise.all(['x', 'y', 'z'].map((path) => repo.tryCommit([file(path)], { parent: second })));
  expect(racers.map(({ status }) => status).sort()).toEqual([201, 409, 409]);
});

test('twenty commits at once all land, and bad ones among them fail alone', async () => {
  const repo = await apiRepository(cluster);
  const paths = Array.from({ length: 20 }, (_, n) => `folder/${n}`);
  const requests = paths.map((path) => [file(path)]);
  // The first is refused by Git's fsck, which sees only the whole pack.
  const badModules = file('.gitmodules', '[submodule "x"]\n\tpath = x\n\turl = -u./x\n');
  requests.splice(10, 0, [badModules], [{ path: 'missing', delete: true }]);
  const answers = await Promise.all(requests.map((files) => repo.tryCommit(files)));
  expect(answers.splice(10, 2).map(({ status }) => status)).toEqual([400, 404]);
  expect(answers.map(({ status }) => status)).toEqual(paths.map(() => 201));
  expect(await repo.paths()).toEqual(paths.toSorted());
  const { commits } = await repo.get('commits');
  expect(commits.map(({ oid }) => oid).sort()).toEqual(answers.map(({ body }) => body.commit).sort());
  await expectOnEveryDisk(cluster, repo.name, { 'refs/heads/main': commits[0].oid });
  await cluster.tidy();
});

test('a commit that a push overtakes is built again on top of it', async () => {
  const repo = await apiRepository(cluster);
  await repo.commit({ a: '' });
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(repo.name));
  const pushed = await clone.commit('pushed');
  await clone.git('push', '-q', 'origin', 'main:side');
  await cluster.settled(repo.name);
  const trap = await cluster.coordinator.trap('after', POINTS.StagedPack.stage, 'hold');
  const committing = repo.commit({ b: '' });
  await trap.sprung;
  await cluster.ok('POST', `/repos/${repo.name}/refs`, { updates: [{ ref: 'refs/heads/main', new: pushed }] });
  trap.release();
  const oid = await committing;
  expect((await repo.get('commits')).commits[0]).toMatchObject({ oid, parents: [pushed] });
  expect(await repo.paths()).toEqual(['a', 'b', 'file']);
});

test('a key makes one commit, with a node down too', async () => {
  const repo = await apiRepository(cluster);
  await cluster.nodes[0].kill();
  const send = () => repo.tryCommit([file('a')], {}, { 'idempotency-key': 'once' });
  const [one, other] = await Promise.all([send(), send()]);
  expect(one.status).toBe(201);
  expect(other.body).toEqual(one.body);
  await revive(cluster);
  expect((await send()).body).toEqual(one.body);
  await expectOnEveryDisk(cluster, repo.name, { 'refs/heads/main': one.body.commit });
});

test('a merge fast-forwards, merges lines, does nothing twice, and names its conflicts', async () => {
  const repo = await apiRepository(cluster);
  const lines = (top, bottom) => `${top}\n2\n3\n4\n5\n${bottom}\n`;
  const base = await repo.commit({ text: lines(1, 6) });
  const topic = (branch, files) => repo.commit(files, { branch, from: base });
  const left = await topic('left', { text: lines('left', 6) });
  const right = await topic('right', { text: lines(1, 'right'), extra: '' });
  await topic('clash', { text: lines('clash', 6) });

  expect((await repo.merge({ from: 'left' })).body).toMatchObject({ result: 'fast_forward', commit: left });
  expect((await repo.merge({ from: 'right', parent: base })).body.error.code).toBe('conflict');
  const key = { 'idempotency-key': 'merge' };
  const { body: merged } = await repo.merge({ from: 'right' }, key);
  expect(merged.result).toBe('merged');
  expect((await repo.merge({ from: 'right' }, key)).body).toEqual(merged);
  expect((await repo.get('commits')).commits[0]).toMatchObject({ oid: merged.commit, parents: [left, right] });
  expect(String(await repo.bytes('raw', { path: 'text' }))).toBe(lines('left', 'right'));
  expect((await repo.merge({ from: 'right' })).body).toMatchObject({ result: 'up_to_date', commit: merged.commit });

  expect(await repo.merge({ from: 'clash' })).toMatchObject({
    status: 409,
    body: { error: { code: 'merge_conflict', paths: ['text'] } },
  });
  expect((await repo.merge({ from: 'left', branch: 'missing' })).status).toBe(404);
  const { client } = await cluster.seed();
  await client.git('push', '-q', cluster.gitUrl(repo.name), 'main:stranger');
  expect((await repo.merge({ from: 'stranger' })).body.error).toMatchObject({ code: 'invalid', reason: 'unrelated' });
  await expectOnEveryDisk(cluster, repo.name, { ...(await cluster.refs(repo.name)), 'refs/heads/main': merged.commit });
  await cluster.tidy();
});
