import { afterAll, beforeAll, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { editJournal, MAIN, setAside } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

test('a copy brings a value that was pushed and forced away after the log was read for it', async () => {
  const { name, path, client, commits } = await cluster.seed();
  const [node, ...peers] = cluster.nodes;
  await node.kill();
  await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/missed', new: commits[0] }] });
  const asking = await cluster.coordinator.trap('before', POINTS.NodeLink.call, 'hold', {
    matching: '"copy"',
  });
  await node.start();
  await asking.sprung;
  const brief = await client.commit('brief');
  await client.git('push', '-q', 'origin', 'main');
  await client.git('push', '-q', '--force', 'origin', `${commits[1]}:${MAIN}`);
  asking.release();
  const replicas = await cluster.settled(name);
  expect(await Promise.all(replicas.map((replica) => replica.has(brief)))).toEqual([true, ...peers.map(() => true)]);
});

// A store that goes back in time can decide a second round with the generation, and the refs, of an earlier one.
test('a replica that has the right refs from another round is not taken for current', async () => {
  const { name, path } = await cluster.seed();
  const { id } = await cluster.ok('GET', path);
  const [node] = cluster.nodes;
  await node.kill();
  await editJournal(node, "update records set facts = json_set(facts, '$.round', 'another') where repo = ?", id);
  await revive(cluster);
  await until('the copy is set aside', () => setAside(node, id).length === 1);
  await cluster.settled(name);
});
