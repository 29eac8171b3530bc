import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { MAIN, setAside, snapshotNode, snapshotSqlite, wipe, write } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

const accept = (name, node, ...args) => cluster.cli('repo', 'accept-data-loss', name, '--node', node, ...args);

/** node-1 misses a write, and then the two nodes that have it go down. */
async function loseWrite() {
  const seeded = await cluster.seed();
  const [stale, ...current] = cluster.nodes;
  await stale.kill();
  const { generation } = (await write(cluster, seeded.path, 'refs/tags/lost', 'main')).body;
  await Promise.all(current.map((node) => node.kill()));
  await stale.start();
  return { ...seeded, generation, current };
}

test('it is refused while a copy is current', async () => {
  const { name, path } = await cluster.seed();
  expect(await accept(name, 'node-1')).toMatchObject({ code: 1, stderr: expect.stringContaining('nothing is lost') });
  expect(await accept(name, 'other')).toMatchObject({ code: 1, stderr: expect.stringContaining('not assigned') });
  expect((await cluster.cli('repo', 'accept-data-loss', name)).code).toBe(2);
  expect((await cluster.ok('GET', path)).generation).toBe(2);
});

test('a write that comes while it hears the nodes is not taken for a loss', async () => {
  const { name, path, commits } = await cluster.seed();
  const testify = POINTS.Replacements.getReplicaState;
  const heard = await Promise.all(cluster.nodes.map((node) => node.trap('after', testify, 'hold')));
  const accepting = accept(name, 'node-1');
  await Promise.all(heard.map(({ sprung }) => sprung));
  expect((await write(cluster, path, 'refs/tags/meanwhile', 'main')).status).toBe(200);
  for (const { release } of heard) release();
  expect(await accepting).toMatchObject({ code: 1, stderr: expect.stringContaining('nothing is lost') });
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/tags/meanwhile': commits[1] });
});

/** node-1 misses a write, and stays behind until the returned function is called. */
async function holdBehind(path) {
  const [stale] = cluster.nodes;
  await stale.kill();
  await write(cluster, path, 'refs/tags/kept', 'main');
  const copy = await cluster.coordinator.trap('before', POINTS.NodeLink.call, 'hold', {
    matching: '"copy"',
  });
  await revive(cluster);
  await copy.sprung;
  return copy.release;
}

test.each([
  ['the store fails once', () => [cluster.coordinator.trap('after', POINTS.StoreRollbackGuard.recover, 'fail')]],
  [
    'the current copies fail to say so once',
    () => cluster.nodes.slice(1).map((node) => node.trap('before', POINTS.Replacements.getReplicaState, 'fail')),
  ],
])('it takes no old copy because %s', async (_, setTraps) => {
  const { name, path, commits } = await cluster.seed();
  const release = await holdBehind(path);
  const traps = await Promise.all(setTraps());
  const answer = cluster.api('POST', `${path}/accept-data-loss`, { node: 'node-1' });
  await Promise.all(traps.map(({ sprung }) => sprung));
  // One that is accepted waits for the repair that is held.
  const isAccepted = async () => (await cluster.ok('GET', `${path}/log`)).entries.at(-1).type === 'accept-data-loss';
  let status;
  void answer.then((answered) => {
    status = answered.status;
  });
  await until('it has ended', async () => status || isAccepted());
  release();
  expect((await answer).status).toBeGreaterThanOrEqual(500);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/tags/kept': commits[1] });
});

test('with every current copy gone, nothing old is served until an operator names a copy', async () => {
  const { name, path, client, commits, generation, current } = await loseWrite();
  await Promise.all(current.map(wipe));
  await revive(cluster);
  expect((await cluster.api('GET', `${path}/refs`)).body.error.code).toBe('unavailable');
  await expect(Repo.clone(cluster.dir, cluster.gitUrl(name))).rejects.toThrow();
  const repair = await cluster.cli('repo', 'repair', name);
  expect([repair.code, repair.stdout]).toEqual([1, expect.stringContaining('no current replica to copy from')]);
  expect((await accept(name, 'node-2')).stderr).toContain('node-2 has no copy');

  const accepted = await accept(name, 'node-1', '--json', '--idempotency-key', 'once');
  expect([accepted.code, JSON.parse(accepted.stdout).generation]).toEqual([0, generation + 1]);
  expect(await accept(name, 'node-1', '--json', '--idempotency-key', 'once')).toEqual(accepted);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  const { entries } = await cluster.ok('GET', `${path}/log?after=${generation}`);
  expect(entries).toMatchObject([{ type: 'accept-data-loss', actor: { name: 'admin' } }]);
  const tip = await client.commit('after');
  await client.git('push', '-q', 'origin', 'main');
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

test('a repository of which every replica says that it has no copy starts again empty', async () => {
  const { name, path, client, commits } = await cluster.seed();
  const [first, second, third] = cluster.nodes;
  await Promise.all(cluster.nodes.map((node) => node.kill()));
  const { id, replicas } = await cluster.ok('GET', path);
  for (const { dir } of cluster.nodes) rmSync(join(dir, replicas[0].path), { recursive: true });
  await Promise.all([first.start(), second.start()]);
  await until('node-1 answers', async () => (await accept(name, 'node-1')).stderr.includes('node-1 has no copy'));
  await third.start();
  await revive(cluster);
  expect(await accept(name, 'node-1')).toMatchObject({ code: 0 });
  await expectOnEveryDisk(cluster, name, {});
  await client.git('push', '-q', 'origin', 'main');
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  expect(await cluster.ok('DELETE', path)).toMatchObject({ id });
});

test('a last copy that Git cannot read is left to the operator', async () => {
  const { name, path } = await cluster.seed();
  const { replicas } = await cluster.ok('GET', path);
  await Promise.all(cluster.nodes.map((node) => node.kill('SIGTERM')));
  const [unreadable, ...lost] = cluster.nodes.map(({ dir }) => join(dir, replicas[0].path));
  for (const folder of lost) rmSync(folder, { recursive: true });
  writeFileSync(join(unreadable, 'packed-refs'), 'garbage\n');
  await revive(cluster);
  for (const node of ['node-1', 'node-2']) {
    expect((await accept(name, node)).stderr).toContain("mend the copy on node-1, or move it out of the node's folder");
  }
  expect(readFileSync(join(unreadable, 'packed-refs'), 'utf8')).toBe('garbage\n');
  await cluster.nodes[0].kill();
  rmSync(unreadable, { recursive: true });
  await revive(cluster);
  expect(await accept(name, 'node-1')).toMatchObject({ code: 0 });
  await expectOnEveryDisk(cluster, name, {});
});

test('copies that were given up and come back are set aside, with the lost write', async () => {
  const { name, path, commits, current } = await loseWrite();
  expect((await accept(name, 'node-2')).stderr).toContain('node-2 does not answer');
  await cluster.coordinator.restart();
  expect(await accept(name, 'node-1')).toMatchObject({ code: 0 });
  expect(await cluster.refs(name)).toEqual({ [MAIN]: commits[1] });
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  const { id } = await cluster.ok('GET', path);
  for (const node of current) expect(await new Repo(setAside(node, id)[0]).refs()).toHaveProperty(['refs/tags/lost']);
});

test('when every copy was edited by hand, the chosen one is taken as it is', async () => {
  const { name, path, commits } = await cluster.seed();
  for (const [index, replica] of (await cluster.settled(name)).entries())
    await replica.tamper('update-ref', `refs/tags/on-${index + 1}`, commits[0]);
  const { replicas } = await cluster.ok('GET', path);
  expect(replicas.map(({ state }) => state)).toEqual(['diverged', 'diverged', 'diverged']);
  // Once the store has decided, a failure is not one that says "not applied".
  await cluster.nodes[1].trap('before', POINTS.Replacements.promote, 'fail');
  const unconfirmed = await cluster.api('POST', `${path}/accept-data-loss`, { node: 'node-2' });
  expect(unconfirmed.body.error.code).toBe('outcome_unknown');
  expect(await accept(name, 'node-2')).toMatchObject({ code: 0 });
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/tags/on-2': commits[0] });
});

test('a store that is behind need not wait for a node that is down', async () => {
  const { name, path, commits } = await cluster.seed();
  const rewind = await snapshotSqlite(cluster);
  await write(cluster, path, 'refs/tags/kept', 'main');
  await cluster.settled(name);
  await cluster.nodes[2].kill();
  await rewind();
  await cluster.coordinator.start();
  expect((await cluster.api('GET', `${path}/refs`)).status).toBe(503);

  expect(await accept(name, 'node-1')).toMatchObject({ code: 0 });
  await cluster.settled(name);
  expect((await write(cluster, path, 'refs/tags/later', 'main')).status).toBe(200);
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, {
    [MAIN]: commits[1],
    'refs/tags/kept': commits[1],
    'refs/tags/later': commits[1],
  });
});

test('an old copy that a move has left behind can be chosen, once no replica has a copy', async () => {
  const four = await Cluster.start({ nodes: 4 });
  onTestFinished(() => four.stop());
  const { name, path, commits } = await four.seed();
  const assigned = async () => (await four.ok('GET', path)).replicas.map(({ node }) => node);
  const [first] = await assigned();
  const left = four.nodes.find((node) => node.name === first);
  const others = four.nodes.filter((node) => node !== left);
  const restore = await snapshotNode(left);
  await left.start();
  expect(await four.cli('cluster', 'drain-node', left.name)).toMatchObject({ code: 0 });
  await until('the replica has moved', async () => !(await assigned()).includes(left.name));
  expect(await four.cli('cluster', 'drain-node', left.name, '--cancel')).toMatchObject({ code: 0 });
  expect((await write(four, path, 'refs/tags/lost', 'main')).status).toBe(200);

  const choose = (node) => four.api('POST', `${path}/accept-data-loss`, { node: node.name });
  await Promise.all(others.map((node) => node.kill()));
  await restore();
  await left.start();
  await Promise.all(others.slice(1).map(wipe));
  await until('the node is heard again', async () =>
    (await four.ok('GET', '/cluster')).nodes.some((node) => node.name === left.name && node.healthy),
  );
  // The replica that does not answer may still have a copy.
  expect((await choose(left)).body.error.message).toContain('not assigned');
  await wipe(others[0]);
  expect((await choose(others[0])).body.error.message).toContain(`an old copy is left on ${left.name}`);

  expect((await choose(left)).status).toBe(200);
  expect(await assigned()).toEqual([left.name, others[0].name, others[1].name].sort());
  expect((await write(four, path, 'refs/tags/after', 'main')).status).toBe(200);
  const refs = await Promise.all((await four.settled(name)).map((replica) => replica.refs()));
  expect(refs).toEqual(Array(3).fill({ [MAIN]: commits[1], 'refs/tags/after': commits[1] }));
});
