import { afterAll, beforeAll, expect } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';

const DECIDE = POINTS.SqlStore.decide;
const test = testNeeding('postgres');

let postgres;
let cluster;
let second;
beforeAll(async () => {
  postgres = await Postgres.start();
  cluster = postgres && (await Cluster.start({ store: await postgres.database() }));
  second = await cluster?.startCoordinator();
});
afterAll(() => Promise.all([cluster?.stop(), postgres?.stop()]));

const swap = (path, old, value, headers, coordinator) =>
  cluster.api('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', old, new: value }] }, headers, coordinator);

test('one that pauses before its decision is fenced, and its write is judged again', async () => {
  const { name, path, client, commits } = await cluster.seed();
  const third = await client.commit('three');
  await client.git('push', 'origin', 'main:spare');
  const { sprung } = await cluster.coordinator.trap('before', DECIDE, 'freeze');
  const paused = swap(path, commits[1], commits[0]);
  await sprung;
  expect((await swap(path, commits[1], third, {}, second)).status).toBe(200);
  cluster.coordinator.signal('SIGCONT');
  expect((await paused).body.error).toMatchObject({ code: 'conflict', actual: third });
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': third, 'refs/heads/spare': third });
});

test('one that pauses after its decision has the write read, and finished, through the other', async () => {
  const { name, path, commits } = await cluster.seed();
  const { sprung, release } = await cluster.coordinator.trap('after', DECIDE, 'hold');
  const paused = swap(path, commits[1], commits[0]);
  await sprung;
  expect((await cluster.ok('GET', `${path}/refs`, undefined, {}, second)).refs).toEqual([
    { ref: 'refs/heads/main', oid: commits[0] },
  ]);
  release();
  expect((await paused).status).toBe(200);
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0] });
});

test('a refusal from a state that has been overtaken is not given', async () => {
  const { path, commits } = await cluster.seed();
  const { sprung } = await cluster.coordinator.trap('after', POINTS.Round.vote, 'freeze');
  const paused = swap(path, commits[0], commits[1]);
  await sprung;
  expect((await swap(path, commits[1], commits[0], {}, second)).status).toBe(200);
  cluster.coordinator.signal('SIGCONT');
  expect((await paused).status).toBe(200);
});

test('one key sent to both applies once, and both give the same answer', async () => {
  const { path, commits } = await cluster.seed();
  const key = { 'idempotency-key': 'both' };
  const { sprung } = await cluster.coordinator.trap('before', DECIDE, 'freeze');
  const paused = swap(path, commits[1], commits[0], key);
  await sprung;
  const { status, body } = await swap(path, commits[1], commits[0], key, second);
  cluster.coordinator.signal('SIGCONT');
  expect(status).toBe(200);
  expect((await paused).body).toEqual(body);
  expect((await cluster.ok('GET', `${path}/log?after=2`)).entries).toHaveLength(1);
});
