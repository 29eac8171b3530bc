import { afterAll, beforeAll, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { until } from '../helpers/wait.js';
import { damagePack, write } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster.stop());

async function expectStatus(code, row) {
  const { stdout, ...status } = await cluster.cli('status');
  expect([status.code, stdout.replace(/ +/g, ' ')]).toEqual([code, expect.stringContaining(row)]);
}

test('status says which repository is in trouble, and why', async () => {
  const { name, path } = await cluster.seed();
  const [stale, ...others] = cluster.nodes;
  await expectStatus(0, '1 (all healthy)');

  await stale.kill();
  await write(cluster, path, 'refs/tags/v1', 'main');
  await expectStatus(1, `${name} under-replicated 2 of 3 node-1 is offline\n`);
  await others[0].kill();
  await expectStatus(1, `${name} unavailable 1 of 3 it can be read, but a write needs 2 replicas; node-1 is offline;`);
  await others[1].kill();
  await stale.start();
  await until('node-1 is heard', async () => (await cluster.ok('GET', '/cluster')).nodes[0].healthy);
  await expectStatus(1, `${name} unavailable 0 of 3 no current replica can be read; node-1 is at generation 2 of 3;`);

  await revive(cluster);
  const replicas = await cluster.settled(name);
  await expectStatus(0, '1 (all healthy)');
  for (const replica of replicas) damagePack(replica);
  expect((await cluster.cli('repo', 'verify', name)).code).toBe(1);
  await expectStatus(1, `${name} damaged 3 of 3 no replica is sound: node-1: `);
});
