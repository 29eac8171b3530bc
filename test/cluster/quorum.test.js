import { expect, onTestFinished, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';

async function start(options) {
  const cluster = await Cluster.start(options);
  onTestFinished(() => cluster.stop());
  return cluster;
}

const tag = (cluster, path, name) =>
  cluster.api('POST', `${path}/refs`, { updates: [{ ref: `refs/tags/${name}`, new: 'main' }] });

test('--quorum all acknowledges only what every replica has', async () => {
  const cluster = await start({ args: ['--quorum', 'all'] });
  const { name, path, commits } = await cluster.seed();
  const replicas = await cluster.settled(name);
  expect((await tag(cluster, path, 'all')).status).toBe(200);
  const refs = { 'refs/heads/main': commits[1], 'refs/tags/all': commits[1] };
  // Without a coordinator, a node can write only what it had committed before.
  await cluster.coordinator.kill();
  for (const replica of replicas) await expect.poll(() => replica.refs(), { timeout: 60_000 }).toEqual(refs);
  await revive(cluster);

  await cluster.nodes[1].kill();
  expect((await tag(cluster, path, 'two')).body.error).toMatchObject({ code: 'no_quorum', nodes: ['node-2'] });
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, refs);
});

test('the threshold is a majority of the replicas that a repository is assigned', async () => {
  const cluster = await start({ nodes: 5 });
  const create = (name, replicationFactor) => cluster.api('POST', '/repos', { name, replicationFactor });
  const move = async (name, defaultBranch) => (await cluster.api('PATCH', `/repos/${name}`, { defaultBranch })).status;
  expect((await create('three')).body.replicas).toHaveLength(3);
  expect((await create('five', 5)).body.replicas).toHaveLength(5);
  expect((await create('six', 6)).body.error.code).toBe('invalid');

  await Promise.all(cluster.nodes.slice(0, 2).map((node) => node.kill()));
  expect(await move('five', 'a')).toBe(200);
  const placed = (await create('placed')).body.replicas.map((replica) => replica.node);
  expect(placed).toEqual(['node-3', 'node-4', 'node-5']);
  await cluster.nodes[2].kill();
  expect([await move('five', 'b'), await move('placed', 'b')]).toEqual([503, 200]);
});

test('a coordinator may start before its nodes', async () => {
  const cluster = await start({ nodes: 1 });
  const { name, path, commits } = await cluster.seed();
  await Promise.all([cluster.coordinator.kill(), cluster.nodes[0].kill()]);
  await cluster.coordinator.start();
  expect((await tag(cluster, path, 'early')).status).toBe(503);
  await cluster.nodes[0].start();
  expect((await tag(cluster, path, 'late')).status).toBe(200);
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1], 'refs/tags/late': commits[1] });
});
