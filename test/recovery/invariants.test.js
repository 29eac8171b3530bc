import { afterAll, beforeAll, expect, test } from 'vitest';
import { RpcClient } from '../../dist/rpc/client.js';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster, SECRET } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';
import { editJournal, MAIN, setAside, write } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

const violationsOn = async ({ name }) =>
  (await scrape(cluster.coordinator)).sum('comitia_node_invariant_violations_total', { node: name });

test('a replica whose round does not lead to the voted checksum is replaced, and the write stays', async () => {
  const { name, path, commits } = await cluster.seed();
  const { id } = await cluster.ok('GET', path);
  const [node, peer] = cluster.nodes;
  await cluster.settled(name);
  const crash = await node.trap('after', POINTS.Journal.precommit, 'freeze');
  expect((await write(cluster, path, MAIN, commits[0])).status).toBe(200);
  await crash.sprung;
  await node.kill();
  await editJournal(
    node,
    "update records set body = json_set(body, '$.changes', json('[]')) where repo = ? and committed = 0",
    id,
  );

  await revive(cluster);
  await until('the replica is set aside', () => setAside(node, id).length === 1);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[0] });
  await until('the violation is counted', async () => (await violationsOn(node)) === 1);
  expect(await violationsOn(peer)).toBe(0);
});

test('when every replica is out of service, none is replaced, and a restart brings them back', async () => {
  const [{ name, path, commits }, other] = [await cluster.seed(), await cluster.seed()];
  const { id: repo } = await cluster.ok('GET', path);
  const { id: clusterId } = await cluster.ok('GET', '/cluster');
  await write(cluster, path, MAIN, commits[0]);
  await cluster.settled(name);
  // No repair may begin while some replicas are still in service.
  await cluster.coordinator.kill('SIGTERM');
  for (const node of cluster.nodes) {
    const address = { host: '127.0.0.1', port: Number(node.address.split(':')[1]) };
    const client = new RpcClient({ name: node.name, address }, { clusterId, secrets: [SECRET], tls: {} });
    const { report: expected, epoch, facts } = await client.call('testify', { repo });
    const repeatsGeneration = { repo, expected, facts, base: { ...facts, epoch, sequence: 0 } };
    await expect(client.call('promote', repeatsGeneration)).rejects.toThrow('out of service');
    client.close('the call has ended');
  }
  await cluster.coordinator.start();

  await until('other repositories take writes', async () => {
    return (await write(cluster, other.path, MAIN, other.commits[0])).status === 200;
  });
  expect((await cluster.api('GET', `${path}/refs`)).status).toBe(503);
  expect((await write(cluster, path, MAIN, commits[1])).status).toBe(503);
  expect(cluster.nodes.flatMap((node) => setAside(node, repo))).toEqual([]);

  for (const node of cluster.nodes) await node.kill();
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[0] });
});
