import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

/** `decided` says whether the round is decided before a node that the quorum needs can get to the step. */
const NODE_STEPS = [
  { step: 'staging', at: 'after', method: POINTS.Quarantine.lookUp, decided: false, pack: 'large' },
  { step: 'with a small pack checked', at: 'after', method: POINTS.IncomingObjects.lookUp, decided: false },
  {
    step: 'with a small pack indexed by Git',
    at: 'after',
    method: POINTS.IncomingObjects.lookUp,
    decided: false,
    pack: 'unusual',
  },
  { step: 'before its vote', at: 'before', method: POINTS.TransactionManager.vote, decided: false },
  { step: 'after its vote', at: 'after', method: POINTS.TransactionManager.vote, decided: false },
  { step: 'with the objects moved in', at: 'after', method: POINTS.Objects.admit, decided: false, pack: 'unusual' },
  { step: 'with the precommit synced', at: 'after', method: POINTS.Journal.precommit, decided: false },
  { step: 'before its commit', at: 'before', method: POINTS.TransactionManager.commit, decided: true },
  { step: 'with the commit in the journal', at: 'after', method: POINTS.Journal.commit, decided: true },
  { step: 'with the commit in memory', at: 'after', method: POINTS.Replica.apply, decided: true },
];

const COORDINATOR_STEPS = [
  {
    step: 'after staging',
    at: 'after',
    method: POINTS.StagedPack.stage,
    decided: false,
    pack: 'large',
  },
  { step: 'after the vote', at: 'after', method: POINTS.Round.vote, decided: false },
  { step: 'after the precommit', at: 'after', method: POINTS.Round.precommit, decided: false },
  { step: 'after the decision', at: 'after', method: POINTS.SqlStore.decide, decided: true },
  { step: 'after the commit', at: 'after', method: POINTS.Round.commit, decided: true },
];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

/**
 * An atomic push that moves one ref, creates one and deletes one, ready to be sent. The nodes check a `small` pack
 * themselves, and ask Git about an `unusual` one. Only a `large` pack is staged.
 */
async function preparePush(pack = 'small') {
  const { name, client, commits } = await cluster.seed();
  await client.git('push', 'origin', 'main:gone');
  const replicas = await cluster.settled(name);
  const file = pack === 'unusual' ? 'noise~1' : 'noise';
  writeFileSync(join(client.dir, file), randomBytes(pack === 'large' ? 100_000 : 1));
  await client.git('add', file);
  const tip = await client.commit('three');
  const before = { 'refs/heads/main': commits[1], 'refs/heads/gone': commits[1] };
  const after = { 'refs/heads/main': tip, 'refs/heads/new': tip };
  return {
    ...{ name, client, replicas, before, after },
    push: () => client.try('push', '--atomic', 'origin', 'main', 'main:new', ':gone'),
    /** The cluster comes back by itself with these refs, and the repository takes another write. */
    async expectRecovery(refs) {
      await revive(cluster);
      await expectOnEveryDisk(cluster, name, refs);
      await cluster.tidy(replicas);
      const next = await client.commit('four');
      await client.git('push', 'origin', 'main');
      await expectOnEveryDisk(cluster, name, { ...refs, 'refs/heads/main': next });
    },
  };
}

describe('one node of three is killed', () => {
  test.each(NODE_STEPS)('$step', async ({ at, method, pack }) => {
    const { name, push, after, expectRecovery } = await preparePush(pack);
    const [victim] = cluster.nodes;
    await victim.trap(at, method, 'kill');
    expect((await push()).code).toBe(0);
    await victim.exited;
    for (const replica of (await cluster.settled(name)).slice(1)) expect(await replica.refs()).toEqual(after);
    await expectRecovery(after);
  });
});

describe('a node that the quorum needs is killed', () => {
  test.each(NODE_STEPS)('$step', async ({ at, method, decided, pack }) => {
    const { push, before, after, expectRecovery } = await preparePush(pack);
    await cluster.nodes[2].kill();
    await cluster.nodes[0].trap(at, method, 'kill');
    const { code, stderr } = await push();
    expect(code).not.toBe(0);
    expect(stderr).toMatch(decided ? /the outcome is unknown/ : /\[remote rejected\].*no quorum.*node-1.*node-3/);
    await cluster.nodes[0].exited;
    await expectRecovery(decided ? after : before);
  });
});

describe('a node that the quorum needs is told to stop, and finishes the round', () => {
  test.each([
    { step: 'after its vote', at: 'after', method: POINTS.TransactionManager.vote, onNode: true },
    { step: 'before the decision', at: 'before', method: POINTS.SqlStore.decide, onNode: false },
  ])('$step', async ({ at, method, onNode }) => {
    const { push, after, expectRecovery } = await preparePush();
    const [node, , absent] = cluster.nodes;
    await absent.kill();
    const { sprung, release } = await (onNode ? node : cluster.coordinator).trap(at, method, 'hold');
    const pushing = push();
    await sprung;
    const exited = node.kill('SIGTERM');
    await until('the coordinator knows', async () => !(await cluster.ok('GET', '/cluster')).nodes[0].healthy);
    release();
    expect(await pushing).toMatchObject({ code: 0 });
    expect(await exited).toEqual([0, null]);
    await expectRecovery(after);
  });
});

test('a large push outlasts the return of one node and the loss of another', async () => {
  const { name, push, after, expectRecovery } = await preparePush('large');
  const [leaving, , returning] = cluster.nodes;
  await returning.kill();
  const { sprung } = await leaving.trap('after', POINTS.Quarantine.lookUp, 'hold');
  const pushing = push();
  await sprung;
  await revive(cluster);
  await cluster.settled(name);
  await leaving.kill();
  expect(await pushing).toMatchObject({ code: 0 });
  await expectRecovery(after);
});

describe('the coordinator is killed', () => {
  test.each(COORDINATOR_STEPS)('$step', async ({ at, method, decided, pack }) => {
    const { name, push, before, after, expectRecovery } = await preparePush(pack);
    const matching = (await cluster.listed(name)).id;
    const commits = await Promise.all(
      cluster.nodes.map((node) => node.trap('before', POINTS.Journal.commit, 'watch', { matching })),
    );
    await cluster.coordinator.trap(at, method, 'kill');
    expect((await push()).code).not.toBe(0);
    await cluster.coordinator.exited;
    if (!decided) expect(await Promise.race([...commits.map(({ sprung }) => sprung), 'no commit'])).toBe('no commit');
    await expectRecovery(decided ? after : before);
  });

  test.each([
    ['before', false],
    ['after', true],
  ])('%s the decision: its successor resolves the round without being asked', async (at, decided) => {
    const { push, replicas, before, after } = await preparePush();
    await cluster.coordinator.trap(at, POINTS.SqlStore.decide, 'kill');
    await push();
    await cluster.coordinator.exited;
    await cluster.coordinator.start();
    await cluster.tidy(replicas);
    for (const replica of replicas)
      await expect.poll(() => replica.refs(), { timeout: 60_000 }).toEqual(decided ? after : before);
  });

  test.each([
    ['before', 404],
    ['after', 200],
  ])('%s the decision to create a repository', async (at, status) => {
    const name = `created-${at}`;
    await cluster.coordinator.trap(at, POINTS.SqlStore.decide, 'kill');
    await expect(cluster.api('POST', '/repos', { name })).rejects.toThrow();
    await cluster.coordinator.exited;
    await cluster.coordinator.start();
    expect((await cluster.api('GET', `/repos/${name}`)).status).toBe(status);
    expect((await cluster.api('POST', '/repos', { name })).status).toBe(status === 200 ? 409 : 201);
    await expectOnEveryDisk(cluster, name, {});
  });
});

describe('every process is killed', () => {
  test.each([
    ['before', false],
    ['after', true],
  ])('%s the decision', async (at, decided) => {
    const { push, before, after, expectRecovery } = await preparePush();
    const { sprung } = await cluster.coordinator.trap(at, POINTS.SqlStore.decide, 'hold');
    const pushing = push();
    await sprung;
    await Promise.all([cluster.coordinator, ...cluster.nodes].map((server) => server.kill()));
    await pushing;
    await expectRecovery(decided ? after : before);
  });

  test('as by a power failure, which leaves garbled ref files and locks', async () => {
    const { name, push, replicas, before, after, expectRecovery } = await preparePush();
    const holds = await Promise.all(
      cluster.nodes.map((node) => node.trap('before', POINTS.Maintenance.checkpoint, 'hold')),
    );
    await Promise.all(holds.map((hold) => hold.sprung));
    expect((await push()).code).toBe(0);
    await cluster.settled(name);
    await Promise.all([cluster.coordinator, ...cluster.nodes].map((server) => server.kill()));
    for (const { dir } of replicas) {
      mkdirSync(join(dir, 'refs/heads'), { recursive: true });
      writeFileSync(join(dir, 'refs/heads/main'), '');
      writeFileSync(join(dir, 'refs/heads/new'), Buffer.alloc(41));
      writeFileSync(join(dir, 'refs/heads/gone'), `${before['refs/heads/gone']}\n`);
      for (const lock of ['refs/heads/main.lock', 'HEAD.lock', 'packed-refs.lock']) writeFileSync(join(dir, lock), '');
    }
    await expectRecovery(after);
    expect(await cluster.repairs()).toBe(0);
  });
});

test('a node killed while turning a into a/b finishes from its journal', async () => {
  const { name, path, commits } = await cluster.seed();
  await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/a', new: commits[0] }] });
  await cluster.settled(name);
  await cluster.nodes[0].trap('before', POINTS.RefFiles.rewrite, 'kill');
  const updates = [
    { ref: 'refs/heads/a/b', new: commits[0] },
    { ref: 'refs/heads/a', new: '0'.repeat(40) },
  ];
  await cluster.ok('POST', `${path}/refs`, { updates });
  await cluster.nodes[0].exited;
  const repairs = await cluster.repairs();
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1], 'refs/heads/a/b': commits[0] });
  expect(await cluster.repairs()).toBe(repairs);
});

test.each([
  ['after', POINTS.Objects.admit],
  ['after', POINTS.Journal.install],
])('a node killed during its repair, %s %s, is repaired on its next start', async (at, method) => {
  const { name, push, after } = await preparePush();
  const [victim] = cluster.nodes;
  await victim.kill();
  expect((await push()).code).toBe(0);
  await cluster.coordinator.kill();
  await victim.start();
  await victim.trap(at, method, 'kill');
  await cluster.coordinator.start();
  await victim.exited;
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, after);
  await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('fsck');
});
