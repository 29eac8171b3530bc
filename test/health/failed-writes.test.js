import { afterAll, beforeAll, expect } from 'vitest';
import { digestOf } from '../../dist/access/authenticate.js';
import { bytes, repositoryOf } from '../gitaly/client.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';
import { Doors, WITH_EVERY_DOOR } from './doors.js';

const test = testNeeding('ssh', 'ssh-keygen');

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: WITH_EVERY_DOOR });
});
afterAll(() => cluster?.stop());

/** A request is counted once its answer has left, so the count may trail the client. */
async function expectFailures(count) {
  const counted = async () => {
    const { sum } = await scrape(cluster.coordinator);
    return (
      sum('comitia_writes_total', { outcome: 'no_quorum' }) + sum('comitia_writes_total', { outcome: 'unavailable' })
    );
  };
  await until(`${count} writes have failed`, async () => (await counted()) >= count, 10_000);
  expect(await counted()).toBe(count);
}

test('each write that the cluster cannot take is counted once, wherever it is turned away', async () => {
  const doors = await Doors.open(cluster);
  const { name, path, client, commits } = doors;
  const { token } = await cluster.ok('POST', '/tokens', {
    name: 'writer',
    role: 'write',
    repos: ['**'],
    expiresIn: null,
  });

  // This mirror fails after its answer has begun, with the status 200.
  await cluster.coordinator.trap('before', POINTS.StagedPack.stage, 'fail', { code: 'unavailable' });
  const streamed = await fetch(`${cluster.url}/api/v1/repos/copy/mirror`, {
    method: 'POST',
    headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json', accept: 'application/x-ndjson' },
    body: JSON.stringify({ url: cluster.gitUrl(name) }),
  });
  expect([streamed.status, await streamed.text()]).toEqual([200, expect.stringContaining('injected fault')]);
  await expectFailures(1);

  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
  await until('writes are refused', async () => (await cluster.ok('GET', '/cluster')).writes.state === 'refused');
  const { reads, writes } = await cluster.ok('GET', '/cluster');
  expect(reads).toEqual({ state: 'ok' });
  expect(writes.why).toMatch(/node-2 \(.+\), node-3 \(.+\)/);

  // Neither a read nor a client's own mistake is a failed write.
  await client.git('fetch');
  expect((await cluster.api('POST', `${path}/refs`, {})).status).toBe(400);
  for (const error of Object.values(await doors.write())) expect(error).toContain('no quorum');
  let failed = 5;
  await expectFailures(failed);

  const author = { name: 'Test', email: 'test@example.com' };
  for (const [method, route, body] of [
    ['POST', `${path}/refs`, { updates: [{ ref: 'refs/tags/new', new: commits[0] }] }],
    ['POST', `${path}/merges`, { branch: 'main', from: commits[0], author }],
    ['POST', `${path}/git`, { args: ['tag', 'new', 'main'] }],
    ['POST', `${path}/mirror`, { url: cluster.gitUrl(name) }],
    ['PUT', `${path}/protections`, { rules: [{ pattern: 'refs/heads/main' }] }],
    ['POST', `${path}/protections`, { add: [{ pattern: 'refs/heads/main' }] }],
    ['PATCH', path, { name: 'renamed' }],
    ['DELETE', path],
    ['POST', '/repos', { name: 'new' }],
  ]) {
    expect((await cluster.api(method, route, body)).status, route).toBe(503);
    await expectFailures(++failed);
  }

  const repository = repositoryOf(name);
  const update = { reference: bytes('refs/tags/new'), old_object_id: bytes(ZERO), new_object_id: bytes(commits[0]) };
  for (const [method, request] of Object.entries({
    InfoRefsReceivePack: { repository },
    SSHReceivePack: { repository, gl_id: 'user-1' },
    UpdateReferences: { repository, updates: [update] },
    WriteRef: { repository, ref: bytes('refs/tags/new'), revision: bytes('main') },
    DeleteRefs: { repository, refs: [bytes('refs/heads/main')] },
    CreateRepository: { repository: repositoryOf('new') },
    RemoveRepository: { repository },
  })) {
    expect((await doors.gitaly(method, request)).code, method).toBe('UNAVAILABLE');
    await expectFailures(++failed);
  }

  const lookUp = { code: 'unavailable', matching: digestOf(token) };
  await cluster.coordinator.trap('before', POINTS.FreshReads.get, 'fail', lookUp);
  const { stderr } = await client.try(
    'push',
    `http://x:${token}@${cluster.coordinator.address}/${name}.git`,
    'HEAD:new',
  );
  expect(stderr).toContain('injected fault');
  await expectFailures(++failed);
  await until(
    'the overview has every failure',
    async () => (await cluster.ok('GET', '/cluster')).failedWrites === failed,
  );
});
