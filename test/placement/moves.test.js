import { afterAll, beforeAll, expect, test } from 'vitest';
import { Client } from '../../dist/client/index.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { clientOf, commit, expectSettled, heldBy, nodeView, startLoad, startNode } from './harness.js';

const COPY = POINTS.Replacements.copy;
const ZONES = { 'node-1': 'a', 'node-2': 'b', 'node-3': 'c', 'node-4': 'a', 'node-5': 'b', 'node-6': 'c' };
const names = Array.from({ length: 6 }, (_, index) => `app-${index}`);

// The tests are one story, and run in order.
let cluster;
let client;
/** It never retries, so that a move which fails a request shows. */
let strict;
let forcedAway;
beforeAll(async () => {
  cluster = await Cluster.start({ nodeEnv: (index) => ({ COMITIA_ZONE: ZONES[`node-${index + 1}`] }) });
  client = clientOf(cluster.coordinator);
  strict = new Client({ url: cluster.url, token: TOKEN, retries: 0 });
  for (const name of [...names, 'doomed']) {
    await client.createRepository({ name });
    await commit(client, name, 'first');
  }
  await client.deleteRepository('doomed');
  const { name, client: local } = await cluster.seed();
  forcedAway = { name, commits: [await local.commit('pushed')] };
  await local.git('push', 'origin', 'main');
  forcedAway.commits.push((await commit(client, name, 'committed')).commit);
  await local.git('push', '-f', 'origin', 'main~:main');
});
afterAll(() => cluster?.stop());

const node = (name) => cluster.nodes.find((each) => each.name === name);
const counts = async () => Object.fromEntries((await client.cluster()).nodes.map((n) => [n.name, n.replicas]));

async function succeeds(...args) {
  const result = await cluster.cli('cluster', ...args);
  expect(result.code, result.stderr).toBe(0);
  return result;
}

async function add(name) {
  const { address } = await startNode(cluster, name, { COMITIA_ZONE: ZONES[name] });
  await succeeds('add-node', `${name}=${address}`);
}

async function expectSpread() {
  for (const { replicas } of await expectSettled(cluster)) {
    expect(replicas.map((replica) => ZONES[replica.node]).sort()).toEqual(['a', 'b', 'c']);
  }
}

test('a drain without room is refused, and so is what names no usable node', async () => {
  expect(await cluster.cli('cluster', 'drain-node', 'node-1')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/no room: without node-1 there are 2 active nodes, and \S+ needs 3/),
  });
  const [one, two] = cluster.nodes;
  const refusal = async (...request) => (await cluster.api(...request)).body.error;
  expect(await refusal('POST', '/cluster/nodes', { name: 'other', address: one.address })).toMatchObject({
    code: 'conflict',
    message: expect.stringContaining('it is the node node-1'),
  });
  expect((await refusal('POST', '/cluster/nodes', { name: 'node-1', address: two.address })).code).toBe('exists');
  expect((await refusal('POST', '/cluster/nodes', { name: 'a b', address: two.address })).code).toBe('invalid');
  expect((await refusal('POST', '/cluster/nodes', { name: 'other', address: '127.0.0.1' })).code).toBe('invalid');
  expect((await refusal('PATCH', '/cluster/nodes/other', { state: 'draining' })).code).toBe('not_found');
  expect((await refusal('DELETE', '/cluster/nodes/node-1?force=true')).reason).toBe('not_drained');
  const stopped = await startNode(cluster, 'stopped');
  await stopped.kill();
  expect((await refusal('POST', '/cluster/nodes', { name: 'stopped', address: stopped.address })).code).toBe(
    'unavailable',
  );
  expect((await client.cluster()).nodes.map(({ state }) => state)).toEqual(['active', 'active', 'active']);
});

test('a new node gets its share under load, from its own zone', async () => {
  const load = startLoad(strict, names.slice(0, 3));
  await add('node-4');
  expect(JSON.parse((await succeeds('rebalance', '--dry-run', '--json')).stdout)).toMatchObject({
    moved: 0,
    remaining: 4,
  });
  expect((await succeeds('rebalance', '--limit', '1')).stdout).toBe('Moved 1 replica. About 3 should move.\n');
  expect((await succeeds('rebalance')).stdout).toBe('Moved 3 replicas. The cluster is balanced.\n');
  await load.finish();
  expect(await counts()).toEqual({ 'node-1': 4, 'node-2': 8, 'node-3': 8, 'node-4': 4 });
  await expectSpread();
}, 90_000);

test('a drain can be called off', async () => {
  const { sprung, release } = await node('node-4').trap('before', COPY, 'hold');
  const waiting = cluster.cli('cluster', 'drain-node', 'node-1');
  await sprung;
  expect((await succeeds('drain-node', 'node-1', '--cancel')).stdout).toMatch(/^node-1 is active again/);
  expect(await waiting).toMatchObject({ code: 1, stderr: expect.stringContaining('called off') });
  release();
  await until('the held move has ended', async () => (await client.cluster()).repairs.running === 0);
  await expectSpread();
  expect((await nodeView(client, 'node-1')).state).toBe('active');
}, 90_000);

test('a running node is drained under load and then removed, with no copy lost on the way', async () => {
  await add('node-5');
  const load = startLoad(strict, names.slice(0, 3));
  const { stdout, stderr } = await succeeds('remove-node', 'node-2');
  await load.finish();
  expect(stderr).toContain('node-2: 8 replicas left');
  expect(stdout).toBe('node-2 is removed.\n');
  expect(await counts()).toMatchObject({ 'node-3': 8, 'node-5': 8 });
  expect(await nodeView(client, 'node-2')).toBeUndefined();
  await expectSpread();
  for (const name of names) {
    const sizes = [];
    for await (const { replicas } of client.log(name)) if (replicas) sizes.push(replicas.length);
    expect(sizes.join('')).toMatch(/^3(43)+$/);
  }
  expect((await cluster.cli('repo', 'log', names[5])).stdout).toMatch(
    /placement +comitia +replicas( node-[1345]){3}\n$/,
  );
}, 90_000);

test('a new replica has the objects that only the log names', async () => {
  for (const replica of await cluster.settled(forcedAway.name)) {
    await replica.git('rev-list', '--objects', ...forcedAway.commits);
    expect(await replica.git('for-each-ref', '--contains', forcedAway.commits[0])).toBe('');
  }
});

test('a drain keeps its copy while another replica is down, says why, and ends when that returns', async () => {
  await add('node-6');
  await node('node-5').kill();
  await succeeds('drain-node', 'node-3', '--no-wait');
  const stuck = await until('the drain is stuck', async () => {
    const view = await nodeView(client, 'node-3');
    return view.moveProblem && view;
  });
  expect(stuck.moveProblem).toMatch(/the replica on node-3 is needed until these are current: node-5/);
  expect(heldBy(node('node-3'))).toHaveLength(8);
  expect(await cluster.cli('cluster', 'rebalance')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('node-5'),
  });
  await node('node-5').start();
  expect((await succeeds('drain-node', 'node-3')).stdout).toBe('node-3 is drained.\n');
  await expectSpread();
  expect((await client.createRepository({ name: 'late' })).replicas.map(({ node }) => node)).not.toContain('node-3');
  await succeeds('drain-node', 'node-3', '--cancel');
}, 90_000);

test('a node that is gone for good is removed, unless that leaves no majority to rebuild its copies', async () => {
  await Promise.all([node('node-5').kill(), node('node-6').kill()]);
  expect(await cluster.cli('cluster', 'remove-node', 'node-6')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/no majority is left to move the replicas of app-0, .* and 4 more/),
  });
  await node('node-5').start();
  await until('node-5 is back', async () => (await nodeView(client, 'node-5')).healthy);
  const load = startLoad(strict, names.slice(0, 3));
  expect((await succeeds('remove-node', 'node-6')).stdout).toBe('node-6 is removed.\n');
  await load.finish();
  await expectSpread();
  expect((await cluster.cli('status')).code).toBe(0);
}, 90_000);

test('a removed node stays removed, although it runs and --node names it', async () => {
  await cluster.coordinator.restart();
  expect(Object.keys(await counts())).toEqual(['node-1', 'node-3', 'node-4', 'node-5']);
  for (const args of [
    ['add-node', `node-2=${node('node-2').address}`],
    ['drain-node', 'node-2', '--cancel'],
  ]) {
    expect(await cluster.cli('cluster', ...args)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('removed for good'),
    });
  }
  await succeeds('remove-node', 'node-2');
});
