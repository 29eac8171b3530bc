import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { clientOf, commit, nodeView, startLoad } from './harness.js';

const READ = POINTS.TransactionManager.read;
const VOTE = POINTS.TransactionManager.vote;
const INVENTORY = POINTS.Replicas.inventory;

let cluster;
let client;
let app;
beforeAll(async () => {
  cluster = await Cluster.start({ nodeEnv: (index) => (index === 0 ? { COMITIA_ZONE: 'north' } : {}) });
  client = clientOf(cluster.coordinator);
  app = await client.createRepository({ name: 'app' });
  await client.createRepository({ name: 'idle' });
  await client.createRepository({ name: 'gone' });
  await client.deleteRepository('gone');
  await commit(client, 'app', 'first');
});
beforeEach(async () => {
  await revive(cluster);
  await until('all is well', async () => (await client.cluster()).troubled.length === 0);
});
afterAll(() => cluster?.stop());

const safety = async () => (await client.cluster()).nodes.map(({ safeToStop }) => safeToStop);
const exitOf = async (...args) => (await cluster.cli('status', ...args)).code;

test('a healthy cluster', async () => {
  const view = await client.cluster();
  expect(view).toMatchObject({
    repositories: 2,
    deletedRepositories: 1,
    health: { healthy: 2, underReplicated: 0, damaged: 0, unavailable: 0 },
    coordinators: [{ self: true, version: view.version, protocol: 1 }],
    nodes: ['north', null, null].map((zone) => ({ zone, state: 'active', replicas: 3, protocol: 1, safeToStop: true })),
  });
  expect(view.nodes[0].disk.freeBytes).toBeGreaterThan(0);
  const { code, stdout } = await cluster.cli('status');
  expect(code).toBe(0);
  expect(stdout).toMatch(/^node-1 +\S+ +healthy +north +3 +[\d.]+ of [\d.]+ [MGTP]iB .* yes$/m);
  expect(await exitOf('--safe-to-stop', 'nobody')).toBe(1);
});

test('writes in flight do not make a node unsafe to stop', async () => {
  const load = startLoad(client, ['app'], 0);
  for (let look = 0; look < 20; look++) {
    await load.progress();
    expect(await safety()).toEqual([true, true, true]);
  }
  await load.finish();
});

test('a replica that trails at the first look is asked again', async () => {
  const [node] = cluster.nodes;
  const trailing = await node.trap('before', VOTE, 'hold');
  await commit(client, 'app', 'trailed');
  const secondLook = await node.trap('before', INVENTORY, 'watch', { matching: `[["${app.id}"]]` });
  const asked = safety();
  await secondLook.sprung;
  trailing.release();
  expect(await asked).toEqual([true, true, true]);
});

test('a repository is not listed as unhealthy for a replica that trails at the first look', async () => {
  const [node] = cluster.nodes;
  const trailing = await node.trap('before', VOTE, 'hold');
  await commit(client, 'app', 'trailed again');
  const secondLook = await node.trap('before', INVENTORY, 'watch', { matching: `[["${app.id}"]]`, skip: 1 });
  const asked = cluster.listed('app');
  await secondLook.sprung;
  trailing.release();
  expect((await asked).health).toEqual({ state: 'healthy', readable: true, writable: true, current: 3, copies: 3 });
});

test('a node that is back counts only once it has caught up', async () => {
  const [first, second, third] = cluster.nodes;
  await first.kill();
  const { generation } = await commit(client, 'app', 'missed');
  expect([await exitOf(), await exitOf('--safe-to-stop', 'node-1'), await exitOf('--safe-to-stop', 'node-2')]).toEqual([
    1, 0, 1,
  ]);
  // A repair begins with a read of its source.
  await Promise.all([second, third].map((node) => node.trap('before', READ, 'hold')));
  await first.start();
  await until('node-1 is back', async () => (await nodeView(client, 'node-1')).healthy);
  const view = await client.cluster();
  expect(view.nodes.map(({ safeToStop }) => safeToStop)).toEqual([true, false, false]);
  const why = `node-1 is at generation ${generation - 1} of ${generation}`;
  expect(view.troubled).toEqual([{ id: app.id, name: 'app', trouble: 'underReplicated', current: 2, copies: 3, why }]);
  await Promise.all([second.kill(), third.kill()]);
});

test('the worst repository comes first, with why', async () => {
  const [first, second, third] = cluster.nodes;
  await Promise.all([second.kill(), third.kill()]);
  rmSync(join(first.dir, (await client.repository('idle')).replicas[0].path), { recursive: true });
  const { code, stdout } = await cluster.cli('status');
  expect(code).toBe(1);
  expect(stdout).toContain('2 (2 unavailable)');
  expect(stdout.trimEnd().split('\n').slice(-2)).toEqual([
    expect.stringMatching(
      /^idle +unavailable +0 of 3 +no current replica can be read; node-1 has no copy; node-2 is off/,
    ),
    expect.stringMatching(/^app +unavailable +1 of 3 +it can be read, but a write needs 2 replicas; node-2 is offline/),
  ]);
  expect(await safety()).toEqual([false, false, false]);
});

test('a node with a full disk is shown, and does not make the others safe to stop', async () => {
  const [node] = cluster.nodes;
  node.env.COMITIA_MIN_FREE_SPACE = '8000TiB';
  await node.restart();
  await until('it is seen', async () => (await nodeView(client, 'node-1')).writeProblem);
  expect(await safety()).toEqual([true, false, false]);
  const { code, stdout } = await cluster.cli('status');
  expect(code).toBe(1);
  expect(stdout).toMatch(/read-only.*node-1: its disk is full.*under-replicated +3 of 3 +node-1 cannot write/s);
  delete node.env.COMITIA_MIN_FREE_SPACE;
  await node.kill();
});
