import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { errorOf } from '../forks/harness.js';
import { Cluster } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { LfsApi } from '../helpers/git-lfs.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { clientOf, newObject, upload } from '../lfs/state-harness.js';
import { author, expectRejected, Space } from './harness.js';

let cluster;
let client;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = clientOf(cluster.coordinator);
});
afterAll(() => cluster?.stop());

const noise = (bytes, branch = 'main') => ({
  branch,
  from: 'main',
  message: 'noise',
  author,
  files: [{ path: 'noise', contentBase64: randomBytes(bytes).toString('base64') }],
});
const sizeOf = async (name) => (await client.repository(name)).size;

async function expectExceeded(write, details) {
  expect(await errorOf(write)).toMatchObject({ code: 'quota_exceeded', details });
}

test('a size grows with each kind of write, and shrinks when objects are dropped', async () => {
  const { name, client: local } = await new Space(cluster).repo();
  let before = (await sizeOf(name)).git;
  const expectGrowth = async (bytes) => {
    const { git } = await sizeOf(name);
    expect(git - before).toBeGreaterThanOrEqual(bytes);
    expect(git - before).toBeLessThan(bytes * 1.01 + 1000);
    before = git;
  };
  for (const bytes of [10_000, 200_000]) {
    await local.commit(randomBytes(bytes), 'pushed');
    await local.git('push', '-q', 'origin', 'HEAD:refs/heads/side');
    await expectGrowth(bytes);
  }
  await Promise.all([1, 2, 3].map(() => client.commit(name, noise(20_000, 'side'))));
  await expectGrowth(60_000);
  await client.merge(name, { branch: 'main', from: 'side', strategy: 'squash', author });
  await expectGrowth(1);
  await upload(client, name, newObject(5000));
  expect(await sizeOf(name)).toEqual({ git: before, lfs: 5000 });
  await client.writeRefs(name, [
    { ref: 'refs/heads/side', new: ZERO },
    { ref: 'refs/heads/main', new: 'main~1' },
  ]);
  expect((await client.optimizeRepository(name, { dropUnreachable: true })).size.git).toBeLessThan(2000);
});

test('a commit counts in full when it shares its batch with commits that are refused', async () => {
  const { name } = await new Space(cluster).repo();
  const before = (await sizeOf(name)).git;
  const refused = () => errorOf(client.commit(name, { ...noise(1), files: [{ path: 'none', delete: true }] }));
  const others = () => Array.from({ length: 10 }, refused);
  await Promise.all([client.commit(name, noise(1)), ...others(), client.commit(name, noise(20_000)), ...others()]);
  expect((await sizeOf(name)).git - before).toBeGreaterThan(20_000);
});

test('usage adds up what the token may read, with every node down', async () => {
  const own = await Cluster.start({ nodes: 1 });
  try {
    const admin = clientOf(own.coordinator);
    const repos = {};
    for (const name of ['a/1', 'a/2', 'a/deep/3', 'ab/4', 'a/deleted']) {
      await admin.createRepository({ name });
      await admin.commit(name, { ...noise(1000), from: undefined });
      repos[name] = await admin.repository(name);
    }
    await upload(admin, 'a/1', newObject(77));
    await admin.deleteRepository('a/deleted');
    await own.nodes[0].kill();
    const expectUsage = async (globs, prefix, names) => {
      const { token } = await admin.createToken({ name: 't', role: 'read', repos: globs, expiresIn: 600 });
      const size = {
        git: names.reduce((sum, name) => sum + repos[name].size.git, 0),
        lfs: names.includes('a/1') ? 77 : 0,
      };
      expect(await clientOf(own.coordinator, token).usage({ prefix })).toEqual({
        prefix,
        repositories: names.length,
        size,
      });
    };
    await expectUsage(['**'], 'a/', ['a/1', 'a/2', 'a/deep/3']);
    await expectUsage(['a/*'], '', ['a/1', 'a/2']);
    await expectUsage(['a/**', 'a/deep/**', '*/4', `id:${repos['a/1'].id}`], 'a', ['a/1', 'a/2', 'a/deep/3', 'ab/4']);
    await expectUsage([`id:${repos['a/2'].id}`, `id:${repos['ab/4'].id}`], 'a/', ['a/2']);
    await expectUsage(['**'], 'a%\0', []);
  } finally {
    await own.stop();
  }
});

test('every kind of write past maxRepositorySize is refused, naming the limit and the use, and deleting works', async () => {
  const space = new Space(cluster);
  const { name, path, client: local, commits } = await space.repo();
  const large = await new Space(cluster).repo();
  await client.commit(large.name, noise(100_000));
  await client.commit(name, noise(40_000, 'side'));
  await space.policy({ maxRepositorySize: 50_000 });
  const details = { policy: space.name, rule: 'maxRepositorySize', limit: 50_000, used: (await sizeOf(name)).git };
  const { status, body } = await cluster.api('POST', `${path}/commits`, noise(20_000));
  expect([status, body.error]).toMatchObject([403, { code: 'quota_exceeded', ...details }]);
  expect(body.error.message).toMatch(/48.8 KiB \(maxRepositorySize\), of which 39.\d KiB are used/);
  for (const bytes of [20_000, 3_000_000]) {
    await local.commit(randomBytes(bytes), 'pushed');
    expectRejected(await local.try('push', 'origin', 'main'), 'maxRepositorySize');
  }
  expectRejected(await local.try('push', cluster.gitUrl(`${space.name}/new`), 'main'), 'maxRepositorySize');
  const { oid, size } = newObject(20_000);
  expect((await LfsApi.of(cluster, name).batch('upload', { oid, size })).status).toBe(403);
  await expectExceeded(upload(client, name, newObject(20_000)), details);
  await expectExceeded(
    client.cherryPick(name, { branch: 'main', commit: 'main', fromRepo: large.name, author }),
    details,
  );
  await expectExceeded(client.mirror(name, { url: cluster.gitUrl(large.name) }), details);
  await expectExceeded(client.fork(large.name, { name: `${space.name}/fork` }), { used: 0 });
  await expectExceeded(client.updateRepository(large.name, { name: `${space.name}/moved` }), { used: 0 });
  expect((await client.repositories({ prefix: `${space.name}/` })).repos).toHaveLength(1);
  expect((await sizeOf(name)).git).toBe(details.used);

  await client.replacePolicy(space.name, { name: space.name, repos: [space.glob], maxRepositorySize: 0 });
  await expectExceeded(client.createTag(name, { name: 'v1', target: 'main', message: 'm', tagger: author }), {
    limit: 0,
  });
  await expectExceeded(client.git(name, { args: ['tag', '-m', 'm', 'v1', 'main'] }), { limit: 0 });
  await local.git(
    'push',
    '-q',
    '-f',
    'origin',
    `${commits[0]}:refs/heads/main`,
    `${commits[1]}:refs/heads/old`,
    ':side',
  );
  expect((await client.git(name, { args: ['branch', '-D', 'old'] })).exitCode).toBe(0);
  await client.updateRepository(name, { name: `${space.name}/renamed` });
  await client.deleteRepository(`${space.name}/renamed`);
});

test('maxRepositories counts every way in which a repository comes under it', async () => {
  const space = new Space(cluster);
  const [first, outside] = [await space.repo(), await new Space(cluster).repo()];
  await space.policy({ maxRepositories: 1 });
  const name = `${space.name}/second`;
  const details = { rule: 'maxRepositories', limit: 1, used: 1 };
  await expectExceeded(client.createRepository({ name }), details);
  await expectExceeded(client.fork(first.name, { name }), details);
  await expectExceeded(client.updateRepository(outside.name, { name }), details);
  expectRejected(await first.client.try('push', cluster.gitUrl(name), 'main'), 'maxRepositories');
  await client.commit(first.name, noise(10));
  await client.deleteRepository(first.name);
  await client.createRepository({ name });
  await expectExceeded(client.restoreRepository(`id:${first.id}`), details);
});

async function expectNoOvershoot(cluster, clients) {
  const space = new Space(cluster);
  await space.policy({ maxRepositories: 5, maxTotalSize: 35_000 });
  const [client] = clients;
  const outcomes = async (writes) => (await Promise.all(writes.map(errorOf))).map(({ code = 'done' }) => code).sort();
  const times = (count, value) => Array(count).fill(value);
  const created = await outcomes(times(12).map((_, n) => client.createRepository({ name: `${space.name}/${n}` })));
  expect(created).toEqual([...times(5, 'done'), ...times(7, 'quota_exceeded')]);
  const { repos } = await client.repositories({ prefix: `${space.name}/` });
  const written = await outcomes(repos.map(({ name }) => client.commit(name, { ...noise(10_000), from: undefined })));
  expect(written).toEqual([...times(3, 'done'), ...times(2, 'quota_exceeded')]);
  for (const each of clients) {
    await expectExceeded(upload(each, repos[0].name, newObject(5000)), { rule: 'maxTotalSize' });
    expect((await each.usage({ prefix: `${space.name}/` })).size.git).toBeLessThanOrEqual(35_000);
  }
}

test('writes at once through one coordinator fill a quota, and do not pass it', () =>
  expectNoOvershoot(cluster, [client]));

testNeeding('postgres')('so it is on PostgreSQL, where another coordinator sees the use at once', async () => {
  const postgres = await Postgres.start();
  const own = await Cluster.start({ nodes: 1, store: await postgres.database() });
  try {
    await expectNoOvershoot(
      own,
      [own.coordinator, await own.startCoordinator()].map((each) => clientOf(each)),
    );
  } finally {
    await own.stop();
    await postgres.stop();
  }
});

test('a quota takes no refs, and the command line sets one', async () => {
  const policy = { name: 'refs', repos: ['none'], refs: ['refs/heads/main'], maxTotalSize: 1 };
  expect((await errorOf(client.createPolicy(policy))).message).toMatch(/binds whole repositories/);
  const flags = ['--max-repository-size', '1MiB', '--max-total-size', '2MiB', '--max-repositories', '3'];
  expect((await cluster.cli('policy', 'create', 'plan', '--repo', 'none', ...flags)).code).toBe(0);
  expect(await client.policy('plan')).toMatchObject({
    maxRepositorySize: 2 ** 20,
    maxTotalSize: 2 ** 21,
    maxRepositories: 3,
  });
});
