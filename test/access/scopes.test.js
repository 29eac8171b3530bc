import { hash } from 'node:crypto';
import { join } from 'node:path';
import { Client } from 'comitia/client';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { testNeeding } from '../helpers/programs.js';
import { SshUser } from '../helpers/ssh.js';

const author = { name: 'Test', email: 'test@example.com' };
const forbidden = { code: 'forbidden' };
const CI = ['refs/heads/ci/*'];

let cluster;
let admin;
let local;

beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1, args: ['--ssh-listen', '127.0.0.1:0'] });
  admin = new Client({ url: cluster.url, token: TOKEN });
  local = (await cluster.seed()).client;
  for (const name of ['web/app', 'infra/dns', 'secret/plans']) await local.git('push', cluster.gitUrl(name), 'main');
});
afterAll(() => cluster?.stop());

const scope = (role, repos, more) => ({ role, repos: [repos].flat(), ...more });

async function mint(scopes, by = admin) {
  const view = await by.createToken({ name: 'holder', scopes, expiresIn: null });
  const push = (repo, ref) => local.try('push', cluster.gitUrl(repo).replace(TOKEN, view.token), `main:${ref}`);
  return Object.assign(new Client({ url: cluster.url, token: view.token }), { view, push });
}

const branch = (client, repo, name) => client.writeRefs(repo, [{ ref: `refs/heads/${name}`, new: 'main' }]);

test('each role applies only to the repositories of its own scope', async () => {
  const holder = await mint([scope('write', 'web/**'), scope('read', 'infra/**')]);
  expect(holder.view).toMatchObject({ role: 'write', repos: ['web/**'], scopes: [{}, { role: 'read' }] });
  expect((await holder.repositories()).repos.map(({ name }) => name)).toEqual(['infra/dns', 'web/app']);
  expect((await holder.push('web/app', 'refs/heads/one')).code).toBe(0);
  expect((await holder.push('infra/dns', 'refs/heads/one')).stderr).toContain('has the read role');
  await expect(branch(holder, 'infra/dns', 'one')).rejects.toMatchObject(forbidden);
  await expect(holder.refs('secret/plans')).rejects.toMatchObject({ code: 'not_found' });
});

test('a limit on refs is not lifted by a scope on other repositories, or by one that only reads', async () => {
  const holder = await mint([scope('write', 'web/**'), scope('write', 'infra/**', { refs: CI }), scope('read', '**')]);
  const commit = (name) =>
    holder.commit('infra/dns', {
      branch: name,
      from: 'main',
      message: 'm',
      author,
      files: [{ path: 'f', content: 'x' }],
    });
  await branch(holder, 'web/app', 'two');
  await commit('ci/one');
  await expect(commit('main')).rejects.toMatchObject(forbidden);
  await expect(branch(holder, 'infra/dns', 'two')).rejects.toMatchObject(forbidden);
  expect((await holder.push('infra/dns', 'refs/heads/two')).stderr).toContain('outside the refs');
  expect(Object.keys(await cluster.refs('infra/dns'))).toEqual(['refs/heads/ci/one', 'refs/heads/main']);
});

test('create holds only in its own scope, and with its own role', async () => {
  const holder = await mint([scope('read', 'made/*', { create: true }), scope('write', '**')]);
  await expect(holder.createRepository({ name: 'web/new' })).rejects.toMatchObject(forbidden);
  for (const name of ['web/new', 'made/pushed'])
    expect((await holder.push(name, 'refs/heads/main')).stderr).toContain('there is no repository');
  await holder.createRepository({ name: 'made/asked' });
});

test('admin on some repositories and read on all do not make a cluster admin', async () => {
  const holder = await mint([scope('admin', 'web/**'), scope('read', '**')]);
  await expect(holder.cluster()).rejects.toMatchObject(forbidden);
  const { id } = await admin.createRepository({ name: 'infra/gone' });
  await admin.deleteRepository('infra/gone');
  const later = await mint([scope('admin', 'web/**'), scope('read', '**')]);
  expect((await later.repositories({ deleted: true })).repos).toEqual([]);
  await expect(holder.restoreRepository(`id:${id}`)).rejects.toMatchObject(forbidden);
});

test('a rename needs both names in one admin scope', async () => {
  await admin.createRepository({ name: 'a/x' });
  const holder = await mint([scope('admin', ['a/*', 'b/*']), scope('admin', 'c/*'), scope('write', '**')]);
  for (const name of ['c/x', 'd/x'])
    await expect(holder.updateRepository('a/x', { name })).rejects.toMatchObject(forbidden);
  await holder.updateRepository('a/x', { name: 'b/x' });
});

test('a deletion is replayed when only a reading scope still has the name', async () => {
  const { id } = await admin.createRepository({ name: 'replayed' });
  const holder = await mint([scope('admin', `id:${id}`), scope('read', '**')]);
  const first = await holder.deleteRepository('replayed', { idempotencyKey: 'once' });
  await admin.createRepository({ name: 'replayed' });
  expect(await holder.deleteRepository('replayed', { idempotencyKey: 'once' })).toEqual(first);
  await expect(holder.deleteRepository('replayed', { idempotencyKey: 'new' })).rejects.toMatchObject(forbidden);
  expect((await admin.repository('replayed')).deletedAt).toBeUndefined();
});

test('only admin scopes can be passed on, each with its own limits', async () => {
  const minter = await mint([
    scope('admin', 'web/**', { create: true }),
    scope('admin', 'infra/**', { refs: CI }),
    scope('write', '**'),
  ]);
  await mint([scope('read', ['web/**', 'infra/**']), scope('write', 'infra/dns', { refs: CI })], minter);
  for (const wider of [
    scope('read', 'secret/**'),
    scope('write', 'infra/**'),
    scope('read', 'infra/**', { create: true }),
    scope('admin', ['web/**', 'infra/**'], { refs: CI }),
    scope('read', `id:${(await admin.repository('secret/plans')).id}`),
    scope('backup', '**'),
  ])
    await expect(mint([scope('read', 'web/app'), wider], minter), JSON.stringify(wider)).rejects.toMatchObject(
      forbidden,
    );
});

test("an ID that an admin scope has passed on lapses outside that scope's globs", async () => {
  const { id } = await admin.createRepository({ name: 'web/moving' });
  const minter = await mint([scope('read', '**'), scope('admin', 'web/**')]);
  const holder = await mint([scope('read', 'web/app'), scope('read', `id:${id}`)], minter);
  await holder.refs(`id:${id}`);
  await admin.updateRepository('web/moving', { name: 'secret/moved' });
  await expect(holder.refs(`id:${id}`)).rejects.toMatchObject({ code: 'not_found' });
});

test('an admin sees and revokes a token only if it is the admin of every scope', async () => {
  const [inside, across] = [
    await mint([scope('write', 'm/a'), scope('read', 'n/b')]),
    await mint([scope('write', 'm/a'), scope('read', 'o/b')]),
  ];
  const manager = await mint([scope('admin', 'm/*'), scope('admin', 'n/*'), scope('write', '**')]);
  expect((await manager.tokens()).tokens.map(({ id }) => id)).toEqual([inside.view.id]);
  await expect(manager.revokeToken(across.view.id)).rejects.toMatchObject({ code: 'not_found' });
  await manager.revokeToken(inside.view.id);
});

test.each([
  [{ scopes: [] }, 'scopes'],
  [{ scopes: [scope('read', 'a')], role: 'admin' }, 'role: belongs in each of the scopes'],
  [{ role: 'read' }, 'repos: is required'],
  [scope('backup', 'web/**'), 'covers the whole cluster'],
  [{ scopes: [scope('backup', '**', { create: true })] }, 'covers the whole cluster'],
  [{ scopes: Array(33).fill(scope('read', 'a')) }, '32'],
  [{ scopes: Array(20).fill(scope('read', 'a'.repeat(250))) }, '4096 characters'],
])('bad scopes are refused: %#', async (fields, message) => {
  const { status, body } = await cluster.api('POST', '/tokens', { name: 'bad', expiresIn: null, ...fields });
  expect([status, body.error.message]).toEqual([400, expect.stringContaining(message)]);
});

test('the fields that release 0.1 reads give no access if it cannot express the grant', async () => {
  const holders = [await mint([scope('admin', '**'), scope('read', 'a')]), await mint([scope('backup', '**')])];
  const saved = [];
  for await (const { tokens = [] } of admin.backupRecords().pages()) saved.push(...tokens);
  for (const { view } of holders)
    expect(saved.find(({ id }) => id === view.id).grant).toMatchObject({ role: 'read', repos: [], create: false });
});

test('the backup role makes a whole backup, and the digests in it open nothing', async () => {
  const token = (
    await cluster.cli('token', 'create', 'nightly', '--role', 'backup', '--expires-in', '1h')
  ).stdout.trim();
  const made = await cluster.cli('backup', 'create', join(cluster.dir, 'backups'), '--json', {
    env: { COMITIA_TOKEN: token },
  });
  expect(JSON.parse(made.stdout)).toMatchObject({
    failed: [],
    repositories: (await admin.repositories()).repos.length,
  });
  const holder = new Client({ url: cluster.url, token });
  expect(await holder.tokens()).toEqual(await admin.tokens());
  expect((await holder.repositories({ deleted: true })).repos).toEqual(
    (await admin.repositories({ deleted: true })).repos,
  );
  const byDigest = new Client({ url: cluster.url, token: hash('sha256', token) });
  await expect(byDigest.repositories()).rejects.toMatchObject({ code: 'unauthenticated' });
});

testNeeding('ssh', 'ssh-keygen')('--scope gives a key several scopes', async () => {
  const user = await SshUser.create(cluster);
  const flags = ['--scope', 'write+create:web/**,id:abc:refs/heads/ssh/*', '--scope', 'read:infra/**'];
  const added = await cluster.cli('key', 'add', `${user.file}.pub`, ...flags, '--json');
  expect(JSON.parse(added.stdout).scopes).toEqual([
    scope('write', ['web/**', 'id:abc'], { refs: ['refs/heads/ssh/*'], create: true }),
    scope('read', 'infra/**', { create: false }),
  ]);
  expect((await cluster.cli('key', 'list')).stdout).toMatch(/write\+create +web\/\*\* id:abc .*\n +read +infra\/\*\*/);
  const git = (verb, repo, ref) =>
    local.try(verb, `ssh://${cluster.coordinator.sshAddress}/${repo}`, ref, { env: user.env });
  expect((await git('push', 'web/fresh', 'main:ssh/one')).code).toBe(0);
  expect((await git('fetch', 'infra/dns', 'main')).code).toBe(0);
  expect((await git('push', 'infra/dns', 'main:ssh/one')).stderr).toContain('needs the write role');

  for (const wrong of [
    ['--scope', 'web/**'],
    ['--scope', 'read:a', '--role', 'write'],
  ])
    expect((await cluster.cli('key', 'add', `${user.file}.pub`, ...wrong)).code).toBe(2);
});
