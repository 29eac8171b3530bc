import { copyFileSync, existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'libsql';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Server } from '../helpers/server.js';

const DECIDE = POINTS.SqlStore.decide;

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

const swap = (path, old, value, headers, coordinator) =>
  cluster.api('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', old, new: value }] }, headers, coordinator);

describe('the answer to a decision is lost', () => {
  test.each(['before', 'after'])('%s it commits: the write is settled by a look-up, and applied once', async (at) => {
    const { name, path, commits } = await cluster.seed();
    const { sprung } = await cluster.coordinator.trap(at, DECIDE, 'fail', { code: 'outcome_unknown' });
    const { status, body } = await swap(path, commits[1], commits[0]);
    await sprung;
    expect([status, body.generation]).toEqual([200, 3]);
    expect((await cluster.ok('GET', `${path}/log?after=2`)).entries).toHaveLength(1);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0] });
  });

  test('and the store stays silent: the outcome is unknown, until a retry with the same key tells it', async () => {
    const { name, path, commits } = await cluster.seed();
    await cluster.coordinator.trap('after', DECIDE, 'fail', { code: 'outcome_unknown' });
    for (let lookUp = 0; lookUp < 5; lookUp++)
      await cluster.coordinator.trap('before', POINTS.SqlStore.roundAt, 'fail');
    const key = { 'idempotency-key': 'silent' };
    const { status, body } = await swap(path, commits[1], commits[0], key);
    expect([status, body.error.code]).toEqual([504, 'outcome_unknown']);
    expect((await swap(path, commits[1], commits[0], key)).body.generation).toBe(3);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0] });
  });
});

test('a store that cannot be written refuses writes as not applied, and still serves reads', async () => {
  const { name, path, commits } = await cluster.seed();
  const rival = new Database(cluster.store);
  rival.exec('pragma busy_timeout = 10000; begin immediate');
  const { status, body } = await swap(path, commits[1], commits[0]);
  expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': commits[1] });
  rival.exec('rollback');
  rival.close();
  expect([status, body.error.code]).toEqual([503, 'unavailable']);
  expect(body.error.message).toContain('store');
  await cluster.tidy();
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1] });
});

test('a store restored from an old backup rolls no replica back, and serves no old state', async () => {
  const [stale, untouched] = [await cluster.seed(), await cluster.seed()];
  const replicas = await cluster.settled(stale.name);
  const copyStore = (from, to) => {
    for (const suffix of ['', '-wal', '-shm']) rmSync(to + suffix, { force: true });
    for (const suffix of ['', '-wal']) if (existsSync(from + suffix)) copyFileSync(from + suffix, to + suffix);
  };
  const backup = join(cluster.dir, 'backup.db');
  await cluster.coordinator.kill('SIGTERM');
  copyStore(cluster.store, backup);
  await cluster.coordinator.start();
  await swap(stale.path, stale.commits[1], stale.commits[0]);
  // A refusal raises the epoch on the nodes past the one in the backup, and changes nothing else.
  expect((await swap(untouched.path, untouched.commits[0], untouched.commits[0])).status).toBe(409);
  await cluster.settled(stale.name);
  await cluster.coordinator.kill('SIGTERM');

  const restored = await cluster.startCoordinator([], backup);
  const { refs } = await cluster.ok('GET', `${stale.path}/refs`, undefined, {}, restored);
  expect(refs).toEqual([{ ref: 'refs/heads/main', oid: stale.commits[0] }]);
  expect((await swap(stale.path, stale.commits[1], stale.commits[1], {}, restored)).status).toBe(409);
  const { entries } = await cluster.ok('GET', `${stale.path}/log?after=2`, undefined, {}, restored);
  expect(entries.map(({ type }) => type)).toEqual(['recover']);
  expect(restored.logs.some(({ level, msg }) => level === 50 && msg.includes('the store has lost writes'))).toBe(true);
  expect((await swap(untouched.path, untouched.commits[1], untouched.commits[0], {}, restored)).status).toBe(200);
  // Showing the repository makes the nodes write Git's files.
  await cluster.ok('GET', stale.path, undefined, {}, restored);
  await restored.kill('SIGTERM');
  for (const replica of replicas) expect(await replica.refs()).toEqual({ 'refs/heads/main': stale.commits[0] });
});

describe('a process in the wrong place refuses to start', () => {
  test('a coordinator with an empty store', async () => {
    await expect(cluster.startCoordinator([], join(cluster.dir, 'empty.db'))).rejects.toThrow(/belongs to the cluster/);
  });

  test('a second coordinator on one SQLite file', async () => {
    await expect(cluster.startCoordinator()).rejects.toThrow(/another coordinator is using it/);
  });

  test('a coordinator that has two names for one node', async () => {
    const args = [
      'coordinator',
      '--store',
      join(cluster.dir, 'twice.db'),
      '--node',
      `other=${cluster.nodes[0].address}`,
    ];
    await expect(new Server('coordinator', args, cluster.coordinator.env).start()).rejects.toThrow(
      /it is the node node-1/,
    );
  });

  test('a second node in one folder, and a node under another name', async () => {
    const [node] = cluster.nodes;
    await expect(new Server('twin', node.args, node.env).start()).rejects.toThrow(/another node is using it/);
    await node.kill();
    const renamed = new Server('other', ['node', '--name', 'other', '--dir', node.dir], node.env);
    await expect(renamed.start()).rejects.toThrow(/belongs to the node node-1/);
  });
});

test('nodes answer nobody who lacks the cluster secret', async () => {
  const { path } = await cluster.seed();
  const { args, env } = cluster.coordinator;
  await cluster.coordinator.kill();
  const stranger = new Server('coordinator', args, { ...env, COMITIA_CLUSTER_SECRET: 'another-secret-0123456789' });
  await stranger.start();
  const { status, body } = await cluster
    .api('GET', `${path}/refs`, undefined, {}, stranger)
    .finally(() => stranger.kill());
  expect([status, body.error.message]).toEqual([503, expect.stringContaining('another cluster secret')]);
});
