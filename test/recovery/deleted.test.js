import { existsSync } from 'node:fs';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';
import { MAIN, setAside, wipe, write } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

async function seedDeleted() {
  const seeded = await cluster.seed();
  const replicas = await cluster.settled(seeded.name);
  return { ...seeded, replicas, id: `id:${(await cluster.ok('DELETE', seeded.path)).id}` };
}

const failure = (text) => ({ code: 1, stderr: expect.stringContaining(text) });

test('one ref write undoes a force-push that repo log shows', async () => {
  const { name, client, commits } = await cluster.seed();
  await client.git('reset', '-q', '--hard', commits[0]);
  const forced = await client.commit('rewritten');
  await client.git('push', '-q', '--force', 'origin', 'main');
  const { stdout } = await cluster.cli('repo', 'log', name);
  const [, ref, before, after] = /push +admin +(\S+) (\w+) -> (\w+)\n$/.exec(stdout);
  expect([ref, before, after]).toEqual([MAIN, commits[1], forced]);
  expect((await cluster.cli('ref', 'write', name, ref, before, '--old', after)).code).toBe(0);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
});

test('a deleted branch can be brought back after every disk has been replaced', async () => {
  const { name, client, commits } = await cluster.seed();
  const tip = await client.commit('only on the branch');
  await client.git('push', '-q', 'origin', 'main:topic');
  await client.git('push', '-q', 'origin', ':topic');
  for (const node of cluster.nodes) {
    await cluster.settled(name);
    await wipe(node);
    await revive(cluster);
  }
  const { entries } = JSON.parse((await cluster.cli('repo', 'log', name, '--json')).stdout);
  const [{ ref, old, new: zero }] = entries.at(-1).updates;
  expect((await cluster.cli('ref', 'write', name, ref, old, '--old', zero)).code).toBe(0);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/heads/topic': tip });
});

test('a restored repository has its refs, rules and log, also on a node that was away', async () => {
  const { name, path, commits } = await cluster.seed();
  await cluster.ok('PUT', `${path}/protections`, { rules: [{ pattern: MAIN }] });
  const id = `id:${(await cluster.ok('DELETE', path)).id}`;
  await cluster.nodes[0].kill();
  expect(await cluster.cli('repo', 'restore', name)).toMatchObject(failure('repo list --deleted'));
  const restore = () => cluster.cli('repo', 'restore', id, '--idempotency-key', 'restore');
  for (const _ of ['first', 'again']) expect(await restore()).toMatchObject({ code: 0, stdout: `Restored ${name}.\n` });
  expect(await cluster.cli('repo', 'restore', id)).toMatchObject(failure('is not deleted'));
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  expect((await write(cluster, path, MAIN, commits[0])).body.error.code).toBe('protected');
  const { entries } = await cluster.ok('GET', `${path}/log`);
  expect(entries.map(({ type }) => type)).toEqual(['create', 'push', 'protect', 'delete', 'restore']);
});

test('one whose name is taken needs another, within the scope of the token', async () => {
  const { name, path, commits } = await cluster.seed();
  const scope = { name: 't', role: 'admin', repos: [`${name}*`], expiresIn: 600 };
  const headers = { authorization: `Bearer ${(await cluster.ok('POST', '/tokens', scope)).token}` };
  const id = `id:${(await cluster.ok('DELETE', path)).id}`;
  await cluster.ok('POST', '/repos', { name });
  const restore = async (body) => (await cluster.api('POST', `/repos/${id}/restore`, body, headers)).body;
  expect((await restore()).error.code).toBe('exists');
  expect((await restore({ name: 'elsewhere' })).error.code).toBe('forbidden');
  expect((await restore({ name: '../x' })).error.code).toBe('invalid');
  const restored = await restore({ name: `${name}-old` });
  expect(restored).toMatchObject({ name: `${name}-old`, url: `${cluster.url}/${name}-old.git` });
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(restored.name));
  expect(await clone.git('rev-parse', 'HEAD')).toBe(commits[1]);
  expect(await cluster.refs(name)).toEqual({});
});

test('a purge removes every copy, that of a node which is down once it returns', async () => {
  const live = await cluster.seed();
  expect(await cluster.cli('repo', 'purge', live.name)).toMatchObject(failure('is not deleted'));
  const { id, name, replicas } = await seedDeleted();
  await Promise.all(cluster.nodes.slice(0, 2).map((node) => node.kill()));
  expect(await cluster.cli('repo', 'purge', id)).toMatchObject(failure('no quorum'));
  await cluster.nodes[1].start();
  await until('node-2 is heard', async () => (await cluster.ok('GET', '/cluster')).nodes[1].healthy);

  const purge = () => cluster.cli('repo', 'purge', id, '--idempotency-key', 'purge');
  for (const _ of ['first', 'again'])
    expect(await purge()).toMatchObject({ code: 0, stdout: `Purged ${name} (${id}).\n` });
  expect(replicas.map(({ dir }) => existsSync(dir))).toEqual([true, false, false]);
  for (const path of ['', '/log']) expect((await cluster.api('GET', `/repos/${id}${path}`)).status).toBe(404);
  expect(await cluster.cli('repo', 'restore', id)).toMatchObject(failure('there is no repository'));
  await cluster.coordinator.restart();
  await revive(cluster);
  await until('the last copy is gone', () => !existsSync(replicas[0].dir));
});

test('a node that died in a round stops reporting it once the repository is purged', async () => {
  const { path, name } = await cluster.seed();
  const [replica] = await cluster.settled(name);
  const [node] = cluster.nodes;
  await node.trap('after', POINTS.Journal.precommit, 'kill');
  const { id } = await cluster.ok('DELETE', path);
  await node.exited;
  expect((await cluster.cli('repo', 'purge', `id:${id}`)).code).toBe(0);
  await cluster.coordinator.restart();
  await revive(cluster);
  await until('the last copy is gone', () => !existsSync(replica.dir));
  const unresolved = async () =>
    (await scrape(cluster.coordinator)).sum('comitia_node_unresolved_rounds', { node: node.name });
  await until('no round is unresolved', async () => (await unresolved()) === 0, 10_000);
});

test('a purge also removes copies that were set aside', async () => {
  const { name, path, commits } = await cluster.seed();
  await (await cluster.settled(name))[0].tamper('update-ref', 'refs/heads/by-hand', commits[0]);
  const { id } = await cluster.ok('POST', `${path}/repair`);
  await cluster.ok('DELETE', path);
  expect(setAside(cluster.nodes[0], id)).toHaveLength(1);
  await cluster.ok('POST', `/repos/id:${id}/purge`);
  expect(setAside(cluster.nodes[0], id)).toEqual([]);
});

test.each(['purge', 'restore'])('a %s that the other overtakes is refused', async (slow) => {
  const { id, name, commits, replicas } = await seedDeleted();
  const method = slow === 'purge' ? POINTS.StoreMaintenance.purge : POINTS.SqlStore.decide;
  const { sprung, release } = await cluster.coordinator.trap('before', method, 'hold');
  const overtaken = cluster.api('POST', `/repos/${id}/${slow}`);
  await sprung;
  await cluster.ok('POST', `/repos/${id}/${slow === 'purge' ? 'restore' : 'purge'}`);
  release();
  expect((await overtaken).status).toBe(slow === 'purge' ? 409 : 404);
  if (slow === 'purge') await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  else await until('its copies are gone', () => replicas.every(({ dir }) => !existsSync(dir)));
});

test('a deleted repository is purged after --retention, and a restored one is not', async () => {
  const [restored, expiring] = [await seedDeleted(), await seedDeleted()];
  await cluster.ok('POST', `/repos/${restored.id}/restore`);
  await cluster.coordinator.kill();
  cluster.coordinator = await cluster.startCoordinator(['--retention', '1s']);
  await until('its copies are gone', () => expiring.replicas.every(({ dir }) => !existsSync(dir)));
  expect((await cluster.api('POST', `/repos/${expiring.id}/restore`)).status).toBe(404);
  await expectOnEveryDisk(cluster, restored.name, { [MAIN]: restored.commits[1] });
});
