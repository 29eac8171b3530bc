import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Gitaly, repositoryOf, WITH_GRPC } from '../gitaly/client.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { errorsLogged } from '../helpers/leftovers.js';
import { testNeeding } from '../helpers/programs.js';
import { SshUser } from '../helpers/ssh.js';
import { until } from '../helpers/wait.js';
import { rebuild, removeSqlite, snapshotSqlite, wipe } from '../recovery/harness.js';
import * as wire from './helpers/wire.js';

const MAIN = 'refs/heads/main';

let cluster;
let client;
let tip;
beforeAll(async () => {
  cluster = await Cluster.start({ args: [...WITH_GRPC, '--ssh-listen', '127.0.0.1:0'] });
  client = await Repo.init(cluster.dir);
  tip = await client.commit('one');
});
afterAll(() => cluster?.stop());

const create = (name) => cluster.ok('POST', '/repos', { name });
const rename = (from, name) => cluster.ok('PATCH', `/repos/${from}`, { name });
const statusOf = async (name) => (await cluster.api('GET', `/repos/${name}`)).status;
const push = (url, ...specs) => client.try('push', '-q', url, ...(specs.length > 0 ? specs : ['main']));
const noticeOf = (from, to) => `The repository ${from} has been renamed to ${to}.`;

/** Creates a repository under the first name and renames it to each of the others. Returns its ID. */
async function renamed(...names) {
  const { id } = await create(names[0]);
  for (const name of names.slice(1)) await rename(`id:${id}`, name);
  return id;
}

/** Where a push to the name goes: to a repository's present name, to a `new` repository, or `nowhere`. */
async function destinationOf(name) {
  const listing = await wire.get(cluster, `/${name}.git/info/refs?service=git-receive-pack`);
  if (listing.status === 404) return 'nowhere';
  if (listing.text.includes(' .have')) return 'new';
  const { text } = await wire.post(cluster, name, 'receive-pack', wire.pushBody([[tip, '0'.repeat(40), 'refs/x/y']]));
  return /renamed to (\S+)\. /.exec(wire.band(text, 2))?.[1] ?? name;
}

async function urlWith(scope, name) {
  const { token } = await cluster.ok('POST', '/tokens', {
    name: 'limited',
    role: 'write',
    create: true,
    expiresIn: 600,
    ...scope,
  });
  return `http://x:${token}@${cluster.coordinator.address}/${name}.git`;
}

describe('Git', () => {
  test('pushes through a chain of renames, is told so, and creates nothing', async () => {
    await renamed('first', 'second', 'third');
    for (const name of ['first', 'second']) {
      const { code, stderr } = await push(cluster.gitUrl(name), `main:refs/heads/${name}`);
      expect([code, stderr]).toEqual([0, expect.stringContaining(`remote: ${noticeOf(name, 'third')}`)]);
      expect(await statusOf(name)).toBe(404);
    }
    expect(await cluster.refs('third')).toEqual({ 'refs/heads/first': tip, 'refs/heads/second': tip });
  });

  test.each([0, 2])('clones by a former name in protocol v%i, and only then is told so', async (version) => {
    const [from, to] = [`from-v${version}`, `to-v${version}`];
    await push(cluster.gitUrl(from));
    await rename(from, to);
    const clone = async (name) => {
      const copy = new Repo(join(cluster.dir, name));
      const args = ['-c', `protocol.version=${version}`, 'clone', '-q', '--depth=1', cluster.gitUrl(name), copy.dir];
      const { stderr } = await client.try(...args);
      expect(await copy.git('rev-parse', 'HEAD')).toBe(tip);
      return stderr;
    };
    expect(await clone(from)).toContain(`remote: ${noticeOf(from, to)}`);
    expect(await clone(to)).toBe('');
  });

  testNeeding('ssh', 'ssh-keygen')('follows a rename over SSH', async () => {
    await renamed('ssh-old', 'ssh-new');
    const { publicKey, env } = await SshUser.create(cluster);
    await cluster.ok('POST', '/keys', { name: 'user', key: publicKey, role: 'write', repos: ['**'], create: true });
    const url = `ssh://${cluster.coordinator.sshAddress}/ssh-old.git`;
    const pushed = await client.try('push', '-q', url, 'main', { env });
    const listed = await client.try('ls-remote', url, { env });
    for (const { stderr } of [pushed, listed]) expect(stderr.split(noticeOf('ssh-old', 'ssh-new'))).toHaveLength(2);
    expect(listed.stdout).toContain(`${tip}\t${MAIN}`);
    expect(await statusOf('ssh-old')).toBe(404);
  });

  test('is told when its push has created a repository, and only then', async () => {
    expect((await push(cluster.gitUrl('fresh'))).stderr).toContain('remote: Created the repository fresh.');
    expect((await push(cluster.gitUrl('fresh'), 'main:other')).stderr).toBe('');
    expect((await push(cluster.gitUrl('unborn'), `main^{tree}:${MAIN}`)).stderr).not.toContain('Created');
  });
});

describe('a token', () => {
  let id;
  beforeAll(async () => {
    id = await renamed('open', 'secret');
  });

  test('that cannot reach the new name learns nothing of it, and creates nothing', async () => {
    const url = await urlWith({ repos: ['open'] }, 'open');
    const [pushed, listed] = [await push(url), await client.try('ls-remote', url)];
    for (const { code, stderr } of [pushed, listed]) {
      expect([code, stderr]).toEqual([128, expect.stringContaining('remote: there is no repository open')]);
      expect(stderr).not.toMatch(new RegExp(`secret|${id}`));
    }
    expect(pushed.stderr).toContain('comitia repo create');
    expect(await statusOf('open')).toBe(404);
    expect((await push(await urlWith({ repos: ['other'] }, 'open'))).stderr).toContain('no repository open.git\n');
  });

  test('is told the new name by the API only if it can reach that', async () => {
    const errorFor = async (scope) => {
      const { token } = await cluster.ok('POST', '/tokens', { name: 't', role: 'write', expiresIn: 600, ...scope });
      return (await cluster.api('GET', '/repos/open', undefined, { authorization: `Bearer ${token}` })).body.error;
    };
    expect(await errorFor({ repos: ['open', 'secret'] })).toMatchObject({ renamed: true, renamedTo: 'secret' });
    const creator = await errorFor({ repos: ['open'], create: true });
    expect([creator.renamed, JSON.stringify(creator).includes('secret')]).toEqual([true, false]);
    expect(JSON.stringify(await errorFor({ repos: ['open'] }))).not.toMatch(/renamed|secret/);
  });

  test('follows by the new name or the ID, within its role', async () => {
    const reader = await urlWith({ repos: ['secret'], role: 'read', create: false }, 'open');
    expect((await client.try('ls-remote', reader)).code).toBe(0);
    expect((await push(reader)).stderr).toContain('this needs the write role');
    expect((await push(await urlWith({ repos: [`id:${id}`], create: false }, 'open'))).code).toBe(0);
    expect(await cluster.refs('secret')).toEqual({ [MAIN]: tip });
  });
});

test('a mirror and the Gitaly port do not follow a rename, and the mirror creates nothing', async () => {
  await renamed('left', 'arrived');
  await push(cluster.gitUrl('upstream'));
  const { code, stderr } = await cluster.cli('repo', 'mirror', 'left', cluster.gitUrl('upstream'));
  expect([code, stderr]).toEqual([1, expect.stringContaining('no repository left: it has been renamed to arrived')]);
  expect([await statusOf('left'), await cluster.refs('arrived')]).toEqual([404, {}]);
  const gitaly = new Gitaly(cluster.coordinator.grpcAddress);
  const codes = ['InfoRefsUploadPack', 'InfoRefsReceivePack'].map((method) =>
    gitaly.code(method, { repository: repositoryOf('left') }),
  );
  expect(await Promise.all(codes).finally(() => gitaly.close())).toEqual(['NOT_FOUND', 'NOT_FOUND']);
});

describe('a redirect', () => {
  test.each([
    ['created', async (name) => (await create(name)).id],
    ['renamed', (name) => renamed(`${name}-taker`, name)],
    [
      'restored',
      async (name) => {
        const { id } = await create(`${name}-taker`);
        await cluster.ok('DELETE', `/repos/id:${id}`);
        return (await cluster.ok('POST', `/repos/id:${id}/restore`, { name })).id;
      },
    ],
  ])('ends for good once a repository is %s there', async (name, take) => {
    await renamed(name, `${name}-moved`);
    expect(await destinationOf(name)).toBe(`${name}-moved`);
    const taker = await take(name);
    expect(await destinationOf(name)).toBe(name);
    await cluster.ok('DELETE', `/repos/${name}`);
    expect(await destinationOf(name)).toBe('new');
    await cluster.ok('POST', `/repos/id:${taker}/purge`);
    await rename(`${name}-moved`, `${name}-moved-on`);
    expect(await destinationOf(name)).toBe('new');
  });

  test('leads nowhere while its repository is deleted, and ends with the purge', async () => {
    const id = await renamed('early', 'late');
    const destinations = () => Promise.all(['early', 'late'].map(destinationOf));
    await cluster.ok('DELETE', '/repos/late');
    expect(await destinations()).toEqual(['nowhere', 'new']);
    await cluster.ok('POST', `/repos/id:${id}/restore`, { name: 'back' });
    expect(await destinations()).toEqual(['back', 'back']);
    await cluster.ok('DELETE', '/repos/back');
    await cluster.ok('POST', `/repos/id:${id}/purge`);
    expect(await destinations()).toEqual(['new', 'new']);
  });
});

test('none of this logged an error', () => {
  expect(errorsLogged(cluster)).toEqual([]);
});

test('redirects and unchosen default branches outlive lost disks, a store that goes back, and a lost store', async () => {
  await renamed('kept', 'kept-now');
  const rewind = await snapshotSqlite(cluster);
  await rename('kept-now', 'kept-last');
  await renamed('shared', 'shared-first');
  await renamed('shared', 'shared-second');
  await renamed('ended', 'ended-now');
  await create('ended');
  await cluster.ok('DELETE', '/repos/ended');
  await cluster.ok('POST', '/repos', { name: 'chosen', defaultBranch: 'main' });
  const destinations = () => Promise.all(['kept', 'kept-now', 'shared', 'ended'].map(destinationOf));
  const expected = ['kept-last', 'kept-last', 'shared-second', 'new'];

  await rewind();
  await cluster.coordinator.start();
  await until('the store has adopted the names', async () => expect(await destinations()).toEqual(expected) ?? true);

  // Only copies that a repair has made are left for the rebuild.
  const [refilled, ...others] = cluster.nodes;
  await wipe(refilled);
  for (const { name } of (await cluster.ok('GET', '/repos')).repos) await cluster.settled(name);
  await until('the deleted ones are copied', async () => {
    const { repos } = await cluster.ok('GET', '/repos?deleted=true');
    return repos.every(({ replicas }) => replicas.every(({ state }) => state === 'current'));
  });
  await cluster.coordinator.kill();
  removeSqlite(cluster.store);
  await Promise.all(others.map(wipe));
  expect((await rebuild(cluster)).code).toBe(0);
  await cluster.coordinator.start();
  for (const name of ['kept-last', 'shared-second', 'chosen']) await cluster.settled(name);
  expect(await destinations()).toEqual(expected);
  for (const [name, branch] of [
    ['kept-last', 'master'],
    ['chosen', 'main'],
  ]) {
    await push(cluster.gitUrl(name), 'main:master');
    expect((await cluster.ok('GET', `/repos/${name}`)).defaultBranch).toBe(branch);
  }
}, 120_000);
