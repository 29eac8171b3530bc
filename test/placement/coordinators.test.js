import { afterAll, beforeAll, expect } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { clientOf, commit, expectSettled, heldBy, nodeView, startLoad, startNode, urlOf } from './harness.js';

const DECIDE = POINTS.SqlStore.decide;
const PLACEMENT = { matching: '"type":"placement"' };
const test = testNeeding('postgres');
const names = ['a', 'b', 'c', 'd'];

let postgres;
let cluster;
/** The first is the one that moves replicas while both run. */
let coordinators;
let client;
beforeAll(async () => {
  postgres = await Postgres.start();
  if (!postgres) return;
  cluster = await Cluster.start({ store: await postgres.database() });
  coordinators = [cluster.coordinator, await cluster.startCoordinator()].sort((a, b) =>
    a.address < b.address ? -1 : 1,
  );
  cluster.coordinator = coordinators[1];
  client = clientOf(...coordinators);
  for (const name of names) {
    await client.createRepository({ name });
    await commit(client, name, 'first');
  }
  await acquainted();
});
afterAll(() => Promise.all([cluster?.stop(), postgres?.stop()]));

const cli = (...args) => cluster.cli(...args, { env: { COMITIA_URL: coordinators.map(urlOf).join() } });

function acquainted() {
  return until('each coordinator lists both', async () => {
    const views = await Promise.all(coordinators.map((coordinator) => clientOf(coordinator).cluster()));
    return views.every((view) => view.coordinators.length === 2);
  });
}

test('restarting every process in turn fails no write of a client that retries', async () => {
  const loads = [startLoad(client, ['a', 'b']), startLoad(clientOf(...coordinators.toReversed()), ['c'])];
  const progress = () => Promise.all(loads.map((load) => load.progress()));
  // Its writes to a repository of the first load are forwarded, in one direction or the other.
  const other = clientOf(...coordinators.toReversed());
  const tags = [];
  let isOver = false;
  const tagging = (async () => {
    while (!isOver && tags.length < 5000) {
      tags.push(`refs/tags/${tags.length}`);
      await other.writeRefs('a', [{ ref: tags.at(-1), old: '0'.repeat(40), new: 'main' }]);
    }
  })();
  tagging.catch(() => {});

  for (const server of [...cluster.nodes, ...coordinators]) {
    if (coordinators.includes(server)) await acquainted();
    else await until(`${server.name} is safe to stop`, async () => (await nodeView(client, server.name)).safeToStop);
    await progress();
    expect(await server.kill('SIGTERM')).toEqual([0, null]);
    await progress();
    await server.start();
  }
  isOver = true;
  await Promise.all([tagging, ...loads.map((load) => load.finish())]);
  await expectSettled(cluster);
  expect(Object.keys(await cluster.refs('a')).sort()).toEqual(['refs/heads/main', ...tags].sort());
}, 180_000);

test('a rebalancing whose coordinator dies between adding and removing leaves no replica too many', async () => {
  const { name, address } = await startNode(cluster, 'node-4');
  await client.addNode({ name, address });
  await acquainted();
  // One that has not yet heard from the new node would take the spare replica from that.
  await until('the other has heard from it', async () => (await nodeView(clientOf(coordinators[1]), name)).healthy);
  await coordinators[0].trap('after', DECIDE, 'kill', PLACEMENT);
  await expect(clientOf(coordinators[0]).rebalance({ limit: 1 })).rejects.toThrow();
  await expectSettled(cluster);
  expect((await nodeView(client, 'node-4')).replicas).toBe(1);

  expect(await cli('cluster', 'rebalance')).toMatchObject({ code: 0, stdout: expect.stringContaining('balanced') });
  expect((await client.cluster()).nodes.map(({ replicas }) => replicas)).toEqual([3, 3, 3, 3]);
  await coordinators[0].start();
}, 120_000);

test.each([
  ['before', 'node-1'],
  ['after', 'node-2'],
])(
  'a drain goes on when its coordinator dies %s a decision',
  async (at, name) => {
    await acquainted();
    const load = startLoad(clientOf(coordinators[1]), ['a', 'b']);
    const { sprung } = await coordinators[0].trap(at, DECIDE, 'kill', PLACEMENT);
    const drained = await cli('cluster', 'drain-node', name);
    expect(drained, drained.stderr).toMatchObject({ code: 0, stdout: `${name} is drained.\n` });
    await sprung;
    await load.finish();
    await expectSettled(cluster);
    expect(heldBy(cluster.nodes.find((node) => node.name === name))).toEqual([]);
    await coordinators[0].restart();
    await client.updateNode(name, { state: 'active' });
  },
  120_000,
);

test('a change of a node shows at once through the other coordinator', async () => {
  const { sprung, release } = await coordinators[1].trap('before', POINTS.NodeRegistry.refresh, 'hold');
  // Its periodic look at the members is now held.
  await sprung;
  for (const state of ['draining', 'active']) {
    await clientOf(coordinators[0]).updateNode('node-2', { state });
    expect(await nodeView(clientOf(coordinators[1]), 'node-2')).toMatchObject({ state });
  }
  release();
});
