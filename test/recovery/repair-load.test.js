import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { change } from '../git/helpers/pack.js';
import { rawPush } from '../git/helpers/wire.js';
import { Cluster } from '../helpers/cluster.js';
import { CAN_MOUNT, Disks, testWithDisks } from '../helpers/disks.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';

const MIB = 2 ** 20;

async function push(cluster, name, size) {
  const { oid, pack } = change({ size });
  expect(await rawPush(cluster, name, [[ZERO, oid, `refs/heads/${oid}`]], pack)).toContain(`ok refs/heads/${oid}`);
}

async function stop(cluster, node) {
  await node.kill();
  await until('the node is down', async () => !(await viewOf(cluster, node)).healthy);
}

const viewOf = async (cluster, { name }) =>
  (await cluster.ok('GET', '/cluster')).nodes.find((node) => node.name === name);
const stateOn = async (cluster, { name }, repo) =>
  (await cluster.listed(repo)).replicas.find(({ node }) => node === name).state;
const untilCurrent = (cluster, node, repo) =>
  until(`${repo} is current`, async () => (await stateOn(cluster, node, repo)) === 'current');

test('a node that returns gets a few repairs at a time, and first the one that a write waits for', async () => {
  const cluster = await Cluster.start({ nodeArgs: ['--max-git-processes', '8'] });
  onTestFinished(() => cluster.stop());
  const { coordinator, nodes } = cluster;
  const names = Array.from({ length: 10 }, (_, index) => `stale-${index}`);
  await stop(cluster, nodes[2]);
  for (const name of names) await push(cluster, name);

  // The traps must be in place before the coordinator sees the node.
  coordinator.signal('SIGSTOP');
  await nodes[2].start();
  const holdFour = (point) => Promise.all([1, 2, 3, 4].map(() => nodes[2].trap('before', point, 'hold')));
  const comparisons = await holdFour(POINTS.TransactionManager.fenceAndReport);
  coordinator.signal('SIGCONT');
  await Promise.all(comparisons.map((trap) => trap.sprung));
  await stop(cluster, nodes[1]);
  await push(cluster, names.at(-1));
  await until('its repair has ended', async () => (await cluster.ok('GET', '/cluster')).repairs.completed > 0);
  expect(await cluster.repairs()).toBe(1);

  const copy = await nodes[2].trap('before', POINTS.Quarantine.lookUp, 'hold');
  for (const trap of comparisons) trap.release();
  await copy.sprung;
  await until('one copy runs, and three wait for its slot', async () => {
    const { sum } = await scrape(coordinator);
    const count = (state) => sum(`comitia_node_git_${state}`, { node: 'node-3' });
    return count('running') === 1 && count('waiting') + count('paused') === 3;
  });
  copy.release();
  for (const name of names) await untilCurrent(cluster, nodes[2], name);
});

describe('a replica that does not fit on its disk', () => {
  let disks;
  let disk;
  let cluster;
  let small;
  beforeAll(async () => {
    if (!CAN_MOUNT) return;
    disks = await Disks.start();
    const launcher = (name, dir) => {
      if (name !== 'node-3') return [];
      disk = disks.mount(join(dir, name), { bytes: 12 * MIB });
      return disks.launcher;
    };
    cluster = await Cluster.start({ launcher, nodeArgs: ['--min-free-space', '2MiB'] });
    small = cluster.nodes[2];
    for (const name of ['behind', 'other']) await push(cluster, name);
    await untilCurrent(cluster, small, 'behind');
    await stop(cluster, small);
    for (const name of ['behind', 'missing']) await push(cluster, name, 14 * MIB);
    await small.start();
  });
  afterAll(async () => {
    await disks?.stop();
    await cluster?.stop();
  });

  const failures = () => cluster.coordinator.logs.filter(({ msg }) => msg === 'could not repair a replica');
  const TOO_LARGE = /the copy does not fit on its disk: 14\.0 MiB of objects need 19\.5 MiB/;

  testWithDisks('is tried once, never fills the disk, and is named as the cause', async () => {
    await until('both copies have failed', () => failures().filter(({ why }) => TOO_LARGE.test(why)).length === 2);
    const before = failures().length;
    // Each write and each scan asks for the repair again, and the second scan comes long after the shortest pause.
    for (const name of ['behind', 'missing', 'other']) await push(cluster, name, 100_000);
    const scan = await small.trap('after', POINTS.Replicas.inventory, 'watch', { skip: 1 });
    await scan.sprung;
    await push(cluster, 'behind');
    await untilCurrent(cluster, small, 'other');

    const { code, stdout } = await cluster.cli('status');
    expect([code, stdout]).toEqual([
      1,
      expect.stringMatching(/node-3: it could not copy id:\w+, nor 1 more: the copy/),
    ]);
    expect(failures()).toHaveLength(before);
    expect(failures().filter(({ why }) => /node-[12]/.test(why))).toEqual([]);
    expect(small.logs.filter(({ level }) => level >= 50)).toEqual([]);
  });

  testWithDisks('is tried again when an operator asks', async () => {
    const before = failures().length;
    expect(await cluster.cli('repo', 'repair', 'missing')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('does not fit on its disk'),
    });
    await until('the try is logged', () => failures().length > before);
  });

  testWithDisks('is copied by itself once there is room', async () => {
    disk.resize({ bytes: 64 * MIB });
    for (const name of ['behind', 'missing']) await untilCurrent(cluster, small, name);
    expect(await viewOf(cluster, small)).not.toHaveProperty('repairProblem');
  });
});
