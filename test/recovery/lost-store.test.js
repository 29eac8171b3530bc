import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { openStore } from '../../dist/store/open.js';
import { reservation } from '../../dist/store/store.js';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster, SECRET } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { MAIN, rebuild, removeSqlite, setAside, snapshotSqlite, wipe, write } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

/** All that the cluster says of its repositories, but for times and replicas' states. */
async function everything() {
  const lists = await Promise.all(['false', 'true'].map((flag) => cluster.ok('GET', `/repos?deleted=${flag}`)));
  // The size of Git's objects is measured anew, which the tests of forks check.
  const describeOne = async ({ createdAt, deletedAt, replicas, health, size, ...same }) => ({
    ...same,
    lfsBytes: size.lfs,
    nodes: replicas.map(({ node }) => node),
    refs: deletedAt ? null : await cluster.refs(same.name),
    rules: deletedAt ? null : (await cluster.ok('GET', `/repos/id:${same.id}/protections`)).rules,
  });
  return Promise.all(lists.flatMap(({ repos }) => repos).map(describeOne));
}

const untilEverythingIs = (expected) =>
  until('the store has it all', async () => expect(await everything()).toEqual(expected) ?? true, 20_000);

describe('a store that is restored from a backup', () => {
  test('learns of every kind of write that it has lost', async () => {
    const [written, renamed, deleted] = [await cluster.seed(), await cluster.seed(), await cluster.seed()];
    const rewind = await snapshotSqlite(cluster);
    await write(cluster, written.path, 'refs/heads/next', 'main');
    await cluster.ok('PATCH', written.path, { defaultBranch: 'next' });
    await cluster.ok('PUT', `${written.path}/protections`, { rules: [{ pattern: MAIN }] });
    await cluster.ok('PATCH', renamed.path, { name: 'renamed' });
    await cluster.ok('DELETE', deleted.path);
    const created = await cluster.seed();
    const before = await everything();
    await rewind();
    await cluster.coordinator.start();

    expect(await cluster.refs(created.name)).toEqual({ [MAIN]: created.commits[1] });
    expect((await write(cluster, written.path, MAIN, written.commits[0])).body.error.code).toBe('protected');
    expect((await cluster.api('GET', `${deleted.path}/refs`)).status).toBe(404);
    await untilEverythingIs(before);
    expect((await write(cluster, created.path, MAIN, created.commits[0])).status).toBe(200);
    await expectOnEveryDisk(cluster, created.name, { [MAIN]: created.commits[0] });
  });

  test('sorts out names that have changed hands', async () => {
    const [first, second, reused] = [await cluster.seed(), await cluster.seed(), await cluster.seed()];
    const rewind = await snapshotSqlite(cluster);
    for (const [from, name] of [
      [first.name, 'aside'],
      [second.name, first.name],
      ['aside', second.name],
    ])
      await cluster.ok('PATCH', `/repos/${from}`, { name });
    await cluster.ok('DELETE', reused.path);
    await cluster.ok('POST', '/repos', { name: reused.name });
    const names = async () => (await everything()).map(({ id, name, refs }) => ({ id, name, refs }));
    const before = await names();
    await rewind();
    await cluster.coordinator.start();
    await until('each has its name', async () => expect(await names()).toEqual(before) ?? true, 20_000);
  });

  test('stops serving a repository until every replica is heard, and takes an empty node for an answer', async () => {
    const [changed, unchanged] = [await cluster.seed(), await cluster.seed()];
    const rewind = await snapshotSqlite(cluster);
    await write(cluster, changed.path, MAIN, changed.commits[0]);
    await cluster.settled(changed.name);
    await cluster.nodes[2].kill();
    await rewind();
    await cluster.coordinator.start();
    const refusal = { code: 'unavailable', nodes: ['node-3'] };
    expect((await cluster.api('GET', `${changed.path}/refs`)).body.error).toMatchObject(refusal);
    expect((await write(cluster, changed.path, 'refs/tags/v1', 'main')).body.error).toMatchObject(refusal);
    expect((await write(cluster, unchanged.path, 'refs/tags/v1', 'main')).status).toBe(200);
    await wipe(cluster.nodes[2]);
    await expectOnEveryDisk(cluster, changed.name, { [MAIN]: changed.commits[0] });
  });

  describe('when one holder of a lost write is wiped and the other is away', () => {
    /** Has the store and node-2 lose `lost` writes, takes one more without node-3, and brings that back. */
    async function fork(lost) {
      const { name, path, commits } = await cluster.seed();
      const { id } = await cluster.ok('GET', path);
      const rewind = await snapshotSqlite(cluster);
      const [stale, wiped, away] = cluster.nodes;
      await stale.kill();
      for (const ref of lost) expect((await write(cluster, path, ref, 'main')).status).toBe(200);
      await away.kill();
      await rewind();
      await Promise.all([stale.start(), wipe(wiped)]);
      await cluster.coordinator.start();
      await cluster.settled(name);
      expect((await write(cluster, path, 'refs/tags/later', 'main')).status).toBe(200);
      await cluster.settled(name);
      await revive(cluster);
      const at = (...refs) => Object.fromEntries([MAIN, ...refs].map((ref) => [ref, commits[1]]));
      return { id, name, at };
    }
    const refsSetAside = (node, id) => Promise.all(setAside(node, id).map((dir) => new Repo(dir).refs()));

    test('that write is set aside if the others have got as far', async () => {
      const { id, name, at } = await fork(['refs/tags/lost']);
      await expectOnEveryDisk(cluster, name, at('refs/tags/later'));
      expect(await refsSetAside(cluster.nodes[2], id)).toEqual([at('refs/tags/lost')]);
    });

    test('and otherwise the writes that were made meanwhile are', async () => {
      const lost = ['refs/tags/lost', 'refs/tags/lost-too'];
      const { id, name, at } = await fork(lost);
      await until('it is adopted', async () => lost[0] in (await cluster.refs(name)));
      await expectOnEveryDisk(cluster, name, at(...lost));
      for (const node of cluster.nodes.slice(0, 2))
        expect(await refsSetAside(node, id)).toEqual([at('refs/tags/later')]);
    });
  });
});

describe('store rebuild', () => {
  async function loseStore() {
    await cluster.coordinator.kill();
    removeSqlite(cluster.store);
  }

  test('finds every repository at its newest state, after a coordinator has refused the empty store', async () => {
    const [lagging, deleted, purged] = [await cluster.seed(), await cluster.seed(), await cluster.seed()];
    await cluster.seed('--object-format=sha256');
    await cluster.ok('POST', '/repos', { name: 'one/copy', replicationFactor: 1, defaultBranch: 'trunk' });
    await cluster.ok('PUT', `${lagging.path}/protections`, { rules: [{ pattern: 'refs/tags/*', allowDelete: true }] });
    const { id } = await cluster.ok('DELETE', deleted.path);
    await cluster.ok('POST', `/repos/id:${(await cluster.ok('DELETE', purged.path)).id}/purge`);
    await cluster.nodes[0].kill();
    const { generation } = (await write(cluster, lagging.path, 'refs/tags/v1', 'main')).body;
    await cluster.coordinator.kill();
    await cluster.nodes[0].start();
    await loseStore();

    await expect(cluster.coordinator.start()).rejects.toThrow(/comitia store rebuild/);
    const { code, stdout, stderr } = await rebuild(cluster);
    expect([code, stderr]).toEqual([0, '']);
    await cluster.coordinator.start();
    const found = await everything();
    const live = found.filter(({ refs }) => refs).length;
    expect(stdout).toBe(`The store has ${live} repositories, and ${found.length - live} deleted.\n`);
    const named = (name) => found.find((repo) => repo.name === name);
    expect(named('one/copy')).toMatchObject({ defaultBranch: 'trunk', nodes: [expect.any(String)] });
    expect(named(lagging.name)).toMatchObject({ generation, rules: [{ pattern: 'refs/tags/*', allowDelete: true }] });
    expect(named(purged.name)).toBeUndefined();
    await expectOnEveryDisk(cluster, lagging.name, { [MAIN]: lagging.commits[1], 'refs/tags/v1': lagging.commits[1] });
    await cluster.ok('POST', `/repos/id:${id}/restore`);
    const tip = await deleted.client.commit('three');
    await deleted.client.git('push', '-q', 'origin', 'main');
    await expectOnEveryDisk(cluster, deleted.name, { [MAIN]: tip });
  });

  test("needs every node, takes a coordinator's file, and can be repeated", async () => {
    const { name, commits } = await cluster.seed();
    const before = await everything();
    const { id: clusterId } = await cluster.ok('GET', '/cluster');
    expect((await rebuild(cluster)).stderr).toContain('another coordinator is using it');
    await loseStore();
    const lone = before.find((repo) => repo.name === 'one/copy')?.nodes[0];
    const victim = cluster.nodes.find((node) => node.name !== lone);
    await victim.kill();
    expect(await rebuild(cluster)).toMatchObject({ code: 1, stderr: expect.stringContaining(`${victim.name} at`) });
    await wipe(victim);

    const nodes = JSON.stringify(cluster.nodes.map((node) => `${node.name}=${node.address}`));
    const file = join(cluster.dir, 'coordinator.toml');
    writeFileSync(file, `listen = "127.0.0.1:0"\nstore = "store.db"\nretention = "1ms"\nnode = ${nodes}\n`);
    const env = { COMITIA_CLUSTER_SECRET: SECRET };
    for (const _ of ['first', 'again']) {
      const { code, stdout } = await cluster.cli('store', 'rebuild', '--config', file, '--json', { env });
      expect([code, JSON.parse(stdout)]).toMatchObject([0, { clusterId, failures: [] }]);
    }
    await cluster.coordinator.start();
    expect(await everything()).toEqual(before);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  });

  test("refuses another cluster's store", async () => {
    const path = join(cluster.dir, 'foreign.db');
    const store = await openStore(path);
    await store.reserve(reservation({ id: 'f'.repeat(32), name: 'x', objectFormat: 'sha1', head: MAIN, replicas: [] }));
    await store.close();
    expect(await rebuild(cluster, '--store', path)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('another cluster'),
    });
  });
});
