import { mkdirSync, rmSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Client } from '../../dist/client/index.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { interrupt } from '../transfer/interrupt.js';
import { commit, expectSettled, heldBy, nodeView, startLoad, startNode } from './harness.js';

const COPY = POINTS.Replacements.copy;
const names = ['a', 'b', 'c', 'd'];

// The tests are one story, and run in order.
let cluster;
/** It outlasts a restart of the only coordinator. */
let client;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = new Client({ url: cluster.url, token: TOKEN, retries: 20 });
  for (const name of names) {
    await client.createRepository({ name });
    await commit(client, name, 'first');
  }
});
afterAll(() => cluster?.stop());

const counts = async () => (await client.cluster()).nodes.map(({ replicas }) => replicas);
const succeeds = async (...args) => expect(await cluster.cli('cluster', ...args)).toMatchObject({ code: 0 });

test('restarting each node fails no push, and restarting the only coordinator no write that is retried', async () => {
  const pushed = await cluster.seed();
  const load = startLoad(client, ['a', 'b']);
  let isPushing = true;
  const pushing = (async () => {
    for (let count = 0; isPushing && count < 1000; count++) {
      pushed.commits.push(await pushed.client.commit(`${count}`));
      await pushed.client.git('push', '-q', 'origin', 'main');
    }
  })();
  pushing.catch(() => {});
  for (const node of cluster.nodes) {
    await until(`${node.name} is safe to stop`, async () => (await nodeView(client, node.name)).safeToStop);
    expect(await node.kill('SIGTERM')).toEqual([0, null]);
    await load.progress();
    await node.start();
  }
  isPushing = false;
  await pushing;
  expect(await cluster.coordinator.kill('SIGTERM')).toEqual([0, null]);
  await cluster.coordinator.start();
  await load.progress();
  await load.finish();
  expect(await cluster.refs(pushed.name)).toEqual({ 'refs/heads/main': pushed.commits.at(-1) });
  await expectSettled(cluster);
  await client.purgeRepository(`id:${(await client.deleteRepository(pushed.name)).id}`);
}, 180_000);

test('a rebalancing goes on after Ctrl-C, and after its target has died in the middle of a copy', async () => {
  const node = await startNode(cluster, 'node-4');
  await client.addNode({ name: node.name, address: node.address });
  const trap = await node.trap('before', COPY, 'hold');
  const [code] = await interrupt(cluster, ['cluster', 'rebalance', '--limit', '1'], trap, 'SIGINT');
  expect(code).not.toBe(0);
  await until('the move under way has ended', async () => (await counts())[3] === 1);
  await expectSettled(cluster);

  await node.trap('after', COPY, 'kill');
  const { moved, failures } = await client.rebalance({ limit: 1 });
  expect([moved, failures.length]).toEqual([0, 1]);
  expect(heldBy(node)).toHaveLength(2);
  await node.start();
  await expectSettled(cluster);
  expect(heldBy(node)).toHaveLength(1);

  await succeeds('rebalance');
  expect(await counts()).toEqual([3, 3, 3, 3]);
}, 120_000);

test('a drain goes on after Ctrl-C and a restart of the coordinator', async () => {
  const traps = await Promise.all(cluster.nodes.slice(1).map((node) => node.trap('before', COPY, 'hold')));
  const held = { sprung: Promise.race(traps.map(({ sprung }) => sprung)), release() {} };
  await interrupt(cluster, ['cluster', 'drain-node', 'node-1'], held, 'SIGINT');
  expect(await cluster.coordinator.kill('SIGTERM')).toEqual([0, null]);
  for (const { release } of traps) release();
  // This clears the traps that have not sprung.
  await Promise.all(cluster.nodes.slice(1).map((node) => node.restart()));
  await cluster.coordinator.start();
  await until('node-1 is drained', async () => (await counts())[0] === 0);
  await expectSettled(cluster);
  await succeeds('drain-node', 'node-1', '--cancel');
}, 120_000);

test('after removals by force have left no majority, an empty node under an old name brings it back', async () => {
  const [, , third, fourth] = cluster.nodes;
  const refs = await cluster.refs('a');
  const fifth = await startNode(cluster, 'node-5');
  await client.addNode({ name: fifth.name, address: fifth.address });
  await Promise.all([third.kill(), fourth.kill()]);
  for (const { name } of [third, fourth]) await succeeds('remove-node', name, '--force');
  expect((await client.cluster()).health).toMatchObject({ unavailable: 4 });

  rmSync(fourth.dir, { recursive: true });
  mkdirSync(fourth.dir);
  await fourth.start();
  expect(await cluster.cli('cluster', 'add-node', `node-4=${fourth.address}`)).toMatchObject({
    code: 0,
    stdout: 'node-4 is a member, and is draining.\n',
  });
  await succeeds('remove-node', 'node-4');
  await expectSettled(cluster);
  expect((await client.cluster()).nodes.map(({ name }) => name)).toEqual(['node-1', 'node-2', 'node-5']);
  expect(await cluster.refs('a')).toEqual(refs);
  await commit(client, 'a', 'again');
}, 120_000);

test('the only replica of a repository moves under load', async () => {
  const node = await startNode(cluster, 'node-6');
  const [{ node: holder }] = (await client.createRepository({ name: 'single', replicationFactor: 1 })).replicas;
  await client.addNode({ name: node.name, address: node.address });
  const load = startLoad(new Client({ url: cluster.url, token: TOKEN, retries: 0 }), ['single']);
  await load.progress();
  expect((await nodeView(client, holder)).safeToStop).toBe(false);
  await succeeds('drain-node', holder);
  await load.progress();
  await load.finish();
  expect((await client.repository('single')).replicas).toMatchObject([
    { node: expect.not.stringMatching(holder), state: 'current' },
  ]);
}, 120_000);
