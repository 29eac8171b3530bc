/** What forks take on disk, and what they survive. Each test has a cluster of its own, so that it can count files. */

import { join } from 'node:path';
import { afterEach, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { clientOf, damage, expectDownloads } from '../lfs/state-harness.js';
import { damagePack, rebuild, removeSqlite, wipe } from '../recovery/harness.js';
import { author, largeFiles, template } from './harness.js';

let cluster;
let client;
async function start(options) {
  cluster = await Cluster.start(options);
  client = clientOf(cluster.coordinator);
  return template(cluster);
}
afterEach(() => cluster?.stop());

const commit = (repo, path) =>
  client.commit(repo, { branch: 'main', message: path, author, files: [{ path, content: path }] });

/** A pack and an LFS file make one copy. */
const untilCopies = (count, nodes = cluster.nodes) =>
  until(
    `each node has ${count} copies`,
    () => expect(nodes.map(largeFiles)).toEqual(nodes.map(() => 2 * count)) ?? true,
  );

async function purge(name) {
  await client.purgeRepository(`id:${(await client.deleteRepository(name)).id}`);
}

test('forks share one copy: when made together, of a moving source, after a repack, and on a refilled node', async () => {
  const source = await start();
  const forks = await Promise.all([source.fork(), source.fork(), source.fork()]);
  await commit(source.name, 'later');
  forks.push(await source.fork());
  await commit(forks[0].name, 'own');
  forks.push(await client.fork(forks[0].name, { name: 'grandchild' }));
  const refs = await Promise.all(forks.map(({ name }) => cluster.refs(name)));
  const expectWhole = async () => {
    for (const [index, { name }] of forks.entries()) await expectOnEveryDisk(cluster, name, refs[index]);
  };
  await expectWhole();
  await untilCopies(2);

  await source.local.git('push', '-q', '-f', cluster.gitUrl(source.name), 'main~1:refs/heads/main', ':secret', ':v1');
  await client.optimizeRepository(source.name, { dropUnreachable: true });
  await purge(source.name);
  for (const [index, { name }] of forks.entries())
    await client.optimizeRepository(name, { dropUnreachable: index % 2 === 0 });
  await untilCopies(1);

  await wipe(cluster.nodes[0]);
  await revive(cluster);
  await expectWhole();
  await untilCopies(1);
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
  for (const { name } of forks) await expectDownloads(client, name, [source.object, source.hidden]);
  await (await Repo.clone(cluster.dir, cluster.gitUrl('grandchild'))).git('fsck');

  await revive(cluster);
  for (const { name } of forks) await purge(name);
  await untilCopies(0);
});

test('damage to a shared file is mended in each fork, and does not reach later forks', async () => {
  const source = await start();
  const forks = [await source.fork(), await source.fork()];
  const [replica] = await cluster.settled(forks[0].name);
  await cluster.settled(forks[1].name);
  damagePack(replica);
  damage(cluster.nodes[0], forks[0].id, source.object);
  const findings = async ({ name }) => (await client.verifyRepository(name)).findings;
  expect(await findings(forks[0])).toMatchObject([{ node: 'node-1', repaired: true }]);
  const later = await source.fork();
  await cluster.settled(later.name);
  expect(await findings(later)).toEqual([]);
  expect(await findings(forks[1])).toMatchObject([{ node: 'node-1', repaired: true }]);
  for (const fork of forks) expect(await findings(fork)).toEqual([]);
});

test('a node without the source fetches it, past a frozen node, and a node that was down catches up', async () => {
  const source = await start({ nodes: 4 });
  const { replicas } = await client.repository(source.name);
  const frozen = cluster.nodes.find(({ name }) => name === replicas[0].node);
  frozen.signal('SIGSTOP');
  const forks = await Promise.all([source.fork(), source.fork(), source.fork()]).finally(() =>
    frozen.signal('SIGCONT'),
  );
  for (const { name } of forks) {
    for (const replica of await cluster.settled(name)) expect(await replica.refs()).toEqual(source.refs);
    expect((await client.verifyRepository(name)).findings).toEqual([]);
  }
});

test('a fork and its size survive the loss of the store, and a backup and restore', async () => {
  const source = await start();
  const { name, size } = await source.fork();
  await cluster.settled(name);
  await purge(source.name);
  await cluster.coordinator.kill();
  removeSqlite(cluster.store);
  expect((await rebuild(cluster)).code).toBe(0);
  await cluster.coordinator.start();
  await until('it is measured', async () => !(await client.usage()).unmeasured);
  expect(await client.usage()).toEqual({ prefix: '', repositories: 1, size });

  // A restore must bring back a repository that is over its quota, too.
  await client.createPolicy({ name: 'cap', repos: ['**'], maxTotalSize: 1000 });
  const folder = join(cluster.dir, 'backup');
  const made = await cluster.cli('backup', 'create', folder);
  expect(made.code, made.stderr).toBe(0);
  const other = await Cluster.start({ nodes: 1 });
  try {
    const { code, stderr } = await other.cli('backup', 'restore', folder);
    expect(code, stderr).toBe(0);
    const restored = clientOf(other.coordinator);
    expect(await other.refs(name)).toEqual(source.refs);
    await expectDownloads(restored, name, [source.object, source.hidden]);
    expect((await restored.usage()).size.git / size.git).toBeCloseTo(1, 1);
    expect((await restored.policy('cap')).maxTotalSize).toBe(1000);
  } finally {
    await other.stop();
  }
});
