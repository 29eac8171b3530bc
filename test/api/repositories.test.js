import { existsSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster.stop());

const failure = async (...request) => {
  const { status, body } = await cluster.api(...request);
  return [status, body.error?.code];
};

test('a repository is created on every replica, and shown by name and by ID', async () => {
  const { status, body } = await cluster.api('POST', '/repos', {
    name: 'team/app.git',
    defaultBranch: 'trünk',
    objectFormat: 'sha256',
  });
  expect(status).toBe(201);
  expect(body).toMatchObject({
    name: 'team/app',
    defaultBranch: 'trünk',
    objectFormat: 'sha256',
    generation: 1,
    url: `${cluster.url}/team/app.git`,
  });
  for (const replica of await cluster.settled('team/app')) {
    expect(replica.dir).toContain(body.id);
    expect(await replica.git('rev-parse', '--show-object-format')).toBe('sha256');
    expect(await replica.git('symbolic-ref', 'HEAD', { encoding: 'utf8' })).toBe('refs/heads/trünk');
  }
  const shown = await cluster.ok('GET', '/repos/team%2Fapp');
  expect(shown.replicas).toEqual(
    cluster.nodes.map(({ name }) => ({
      node: name,
      state: 'current',
      generation: 1,
      checksum: body.checksum,
      path: body.replicas[0].path,
    })),
  );
  expect(await cluster.ok('GET', `/repos/id:${body.id}`)).toEqual(shown);
  expect(await failure('POST', '/repos', { name: 'team/app' })).toEqual([409, 'exists']);
  expect(await failure('GET', '/repos/Team%2Fapp')).toEqual([404, 'not_found']);
});

test('of ten clients that create one name, one wins', async () => {
  const answers = await Promise.all(Array.from({ length: 10 }, () => cluster.api('POST', '/repos', { name: 'raced' })));
  expect(answers.map(({ status }) => status).sort()).toEqual([201, ...Array(9).fill(409)]);
  await cluster.tidy();
});

test.each([
  '',
  '/a',
  'a/',
  'a//b',
  '.',
  'a/../b',
  '-a',
  'a/-b',
  'a.git/b',
  'a.git.git',
  'a b',
  'é',
  'a\n',
  'id:x',
  'api/v1/x',
  'a'.repeat(256),
])('%j is not a name', async (name) => expect(await failure('POST', '/repos', { name })).toEqual([400, 'invalid']));

test.each(['@hashed/ab/cd/a+b_c-1.0', 'a'.repeat(255), 'healthz', 'api/v1', '.hidden'])(
  '%j is a name',
  async (name) => {
    await cluster.ok('POST', '/repos', { name });
    expect((await cluster.ok('GET', `/repos/${encodeURIComponent(name)}`)).name).toBe(name);
    expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).refs()).toEqual({});
  },
);

test('a rename keeps the ID and the refs, and frees the old name', async () => {
  const { name, path, commits } = await cluster.seed();
  const other = await cluster.seed();
  const { id } = await cluster.ok('GET', path);
  expect(await failure('PATCH', path, { name: other.name })).toEqual([409, 'exists']);
  expect(await cluster.ok('PATCH', path, { name: 'renamed', defaultBranch: 'next' })).toMatchObject({
    id,
    name: 'renamed',
    defaultBranch: 'next',
    generation: 3,
  });
  expect(await cluster.refs('renamed')).toEqual({ 'refs/heads/main': commits[1] });
  for (const replica of await cluster.settled('renamed'))
    expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/next');
  expect((await cluster.ok('PATCH', '/repos/renamed', { name: 'renamed' })).generation).toBe(3);
  expect((await cluster.ok('POST', '/repos', { name })).id).not.toBe(id);
});

test('a deletion frees the name at once, and leaves a tombstone', async () => {
  const { name, path, client } = await cluster.seed();
  const replicas = await cluster.settled(name);
  const { id, deletedAt } = await cluster.ok('DELETE', path);
  expect(Date.parse(deletedAt)).toBeGreaterThan(0);
  for (const gone of [path, `${path}/refs`, `/repos/id:${id}/refs`])
    expect(await failure('GET', gone)).toEqual([404, 'not_found']);
  expect(await failure('DELETE', `/repos/id:${id}`)).toEqual([404, 'not_found']);
  expect((await client.try('fetch')).code).toBe(128);
  expect((await cluster.ok('GET', `/repos?prefix=${name}`)).repos).toEqual([]);
  expect((await cluster.ok('GET', `/repos?prefix=${name}&deleted=true`)).repos).toMatchObject([{ id, name }]);
  expect((await cluster.ok('GET', `/repos/id:${id}/log`)).entries.map((entry) => entry.type)).toEqual([
    'create',
    'push',
    'delete',
  ]);
  expect(replicas.every((replica) => existsSync(replica.dir))).toBe(true);
  await cluster.ok('POST', '/repos', { name });
  expect(await cluster.refs(name)).toEqual({});
});

test('a write that waits behind a deletion is refused', async () => {
  const { path } = await cluster.seed();
  const hold = await cluster.coordinator.trap('before', POINTS.SqlStore.decide, 'hold');
  const deleting = cluster.ok('DELETE', path);
  await hold.sprung;
  const queued = await cluster.coordinator.trap('before', POINTS.WriteQueue.add, 'watch');
  const writing = failure('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/late', new: 'main' }] });
  await queued.sprung;
  hold.release();
  await deleting;
  expect(await writing).toEqual([404, 'not_found']);
});

test('the list is paged in the order of names, and a prefix is plain text', async () => {
  const names = ['page/a', 'page/b', 'page/c', 'page/d', 'page_e'];
  for (const name of names.toReversed()) await cluster.ok('POST', '/repos', { name });
  const pages = [];
  for (let cursor = ''; cursor !== undefined; ) {
    const { repos, next } = await cluster.ok('GET', `/repos?prefix=page/&limit=2${cursor}`);
    pages.push(repos.map((repo) => repo.name));
    cursor = next && `&cursor=${next}`;
  }
  expect(pages).toEqual([names.slice(0, 2), names.slice(2, 4)]);
  expect((await cluster.ok('GET', '/repos?prefix=page_')).repos.map((repo) => repo.name)).toEqual(['page_e']);
  expect((await cluster.ok('GET', '/repos?prefix=%25')).repos).toEqual([]);
});

test.each([
  ['an unknown field', 'POST', '/repos', { name: 'x', colour: 'red' }, 'colour'],
  ['a wrong type', 'POST', '/repos', { name: 7 }, 'name'],
  ['an unknown format', 'POST', '/repos', { name: 'x', objectFormat: 'md5' }, 'objectFormat'],
  ['a bad default branch', 'POST', '/repos', { name: 'x', defaultBranch: 'a..b' }, 'a..b'],
  ['broken JSON', 'POST', '/repos', '{"name":', 'JSON'],
  ['no body', 'POST', '/repos', undefined, 'object'],
  ['an empty change', 'PATCH', '/repos/x', {}, 'defaultBranch'],
  ['an unknown parameter', 'GET', '/repos?colour=red', undefined, 'colour'],
  ['a bad limit', 'GET', '/repos?limit=0', undefined, 'limit'],
  ['a bad cursor', 'GET', '/repos?cursor=nonsense', undefined, 'cursor'],
  ['a broken escape', 'GET', '/repos/%zz', undefined, '%zz'],
])('%s is invalid, and the message names it', async (_, method, path, body, named) => {
  const answer = await cluster.api(method, path, body);
  expect([answer.status, answer.body]).toMatchObject([
    400,
    { error: { code: 'invalid', message: expect.stringContaining(named) } },
  ]);
});

test('a body that is not declared as JSON, and an unknown route, get the usual error format', async () => {
  expect(await failure('POST', '/repos', '{"name":"x"}', { 'content-type': 'text/plain' })).toEqual([400, 'invalid']);
  for (const method of ['GET', 'POST', 'PUT']) expect(await failure(method, '/nothing')).toEqual([404, 'not_found']);
});

test('the admin token guards everything but the health routes', async () => {
  for (const path of ['/healthz', '/readyz']) expect((await fetch(cluster.url + path)).status).toBe(200);
  for (const path of [
    '/api/v1/cluster',
    '/api/v1/repos',
    '/api/v1/transactions/x',
    '/api/v1/nothing',
    '/healthz/info/refs',
  ]) {
    for (const headers of [
      {},
      { authorization: `Bearer ${TOKEN}x` },
      { authorization: `Basic ${btoa(`${TOKEN}:wrong`)}` },
    ]) {
      expect((await fetch(cluster.url + path, { headers })).status).toBe(401);
    }
  }
  expect(await failure('POST', '/repos', { name: 'sneaked' }, { authorization: '' })).toEqual([401, 'unauthenticated']);
  expect(await failure('GET', '/repos/sneaked')).toEqual([404, 'not_found']);
});

test('a coordinator whose store fails is alive, and not ready', async () => {
  await cluster.coordinator.trap('before', POINTS.SqlStore.ping, 'fail', { code: 'unavailable' });
  expect([(await fetch(`${cluster.url}/healthz`)).status, (await fetch(`${cluster.url}/readyz`)).status]).toEqual([
    200, 503,
  ]);
});

test('the cluster lists its nodes', async () => {
  const { nodes } = await cluster.ok('GET', '/cluster');
  const version = expect.stringMatching(/^\d+\.\d+\.\d+/);
  expect(nodes).toMatchObject(
    cluster.nodes.map(({ name, address }) => ({ name, address, healthy: true, version, safeToStop: true })),
  );
});
