import { cpSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

let cluster;
beforeAll(async () => {
  // Every listing of refs must reach a node.
  cluster = await Cluster.start({ args: ['--ref-cache-size', '1'] });
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

const write = (path, ref, value) => cluster.api('POST', `${path}/refs`, { updates: [{ ref, new: value }] });
const states = async (path) => (await cluster.ok('GET', path)).replicas.map((replica) => replica.state);
/** Watches the disk alone, so that no request can be what set the repair off. */
const expectUnasked = (replica, refs) =>
  expect.poll(() => replica.refs().catch(() => 'absent'), { timeout: 60_000 }).toEqual(refs);

describe('one node down', () => {
  test('everything goes on, and the node catches up by itself', async () => {
    const { name, path, client } = await cluster.seed();
    const doomed = await cluster.seed();
    const [replica] = await cluster.settled(name);
    await cluster.nodes[0].kill();

    const tip = await client.commit('three');
    await client.git('push', 'origin', 'main', 'main:next');
    await cluster.ok('PATCH', path, { defaultBranch: 'next' });
    await cluster.ok('DELETE', doomed.path);
    const created = await cluster.ok('POST', '/repos', { name: 'born-in-an-outage' });
    expect(await states(path)).toEqual(['offline', 'current', 'current']);
    expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('rev-parse', 'HEAD')).toBe(tip);
    const { nodes } = await cluster.ok('GET', '/cluster');
    expect(nodes.map(({ healthy, safeToStop }) => [healthy, safeToStop])).toEqual([
      [false, true],
      [true, false],
      [true, false],
    ]);

    await cluster.nodes[0].start();
    await expectUnasked(replica, { 'refs/heads/main': tip, 'refs/heads/next': tip });
    await expectUnasked(new Repo(join(cluster.nodes[0].dir, created.replicas[0].path)), {});
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': tip, 'refs/heads/next': tip });
    expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/next');
    await until('every node may be stopped', async () =>
      (await cluster.ok('GET', '/cluster')).nodes.every((node) => node.safeToStop),
    );
  });

  test('the node gets the commits that were pushed and forced away while it was gone', async () => {
    const { name, client, commits } = await cluster.seed();
    await cluster.nodes[0].kill();
    const forcedAway = await client.commit('three');
    await client.git('push', 'origin', 'main');
    await client.git('push', '--force', 'origin', `${commits[0]}:refs/heads/main`);
    await cluster.nodes[0].start();
    for (const replica of await cluster.settled(name)) expect(await replica.has(forcedAway)).toBe(true);
  });

  test('the node catches a repository that is busy', async () => {
    const { name, path, client } = await cluster.seed();
    await cluster.nodes[0].kill();
    let tip;
    const step = async (index) => {
      tip = await client.commit(`step ${index}`);
      await client.git('push', 'origin', 'main');
    };
    await step(0);
    let busy = true;
    const writing = (async () => {
      for (let index = 1; busy && index < 2000; index++) await step(index);
    })();
    await cluster.nodes[0].start();
    await until('it votes again', async () => {
      const { body } = await write(path, 'refs/tags/probe', tip);
      const { phases } = await cluster.ok('GET', `/transactions/${body.transaction}`);
      return phases[0].nodes.some(({ node, result }) => node === 'node-1' && result === 'agreed');
    });
    busy = false;
    await writing;
    await write(path, 'refs/tags/probe', ZERO);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': tip });
  });

  test('a write waits for a returning node when another has gone', async () => {
    const { name, path, commits } = await cluster.seed();
    await cluster.nodes[0].kill();
    await write(path, 'refs/heads/a', commits[0]);
    await cluster.nodes[1].kill();
    await cluster.nodes[0].start();
    expect((await write(path, 'refs/heads/b', commits[0])).status).toBe(200);
    await expectOnEveryDisk(cluster, name, {
      'refs/heads/main': commits[1],
      'refs/heads/a': commits[0],
      'refs/heads/b': commits[0],
    });
  });

  test('a frozen node holds up neither writes nor reads', async () => {
    const { name, client } = await cluster.seed();
    cluster.nodes[0].signal('SIGSTOP');
    try {
      const tip = await client.commit('three');
      await client.git('push', 'origin', 'main');
      for (let read = 0; read < 10; read++) expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': tip });
      cluster.nodes[0].signal('SIGCONT');
      await expectOnEveryDisk(cluster, name, { 'refs/heads/main': tip });
    } finally {
      cluster.nodes[0].signal('SIGCONT');
    }
  });
});

describe('two nodes down', () => {
  test.each(['SIGKILL', 'SIGSTOP'])('by %s: writes are refused by name, and reads go on', async (signal) => {
    const { name, path, client, commits } = await cluster.seed();
    const down = cluster.nodes.slice(1);
    await Promise.all(down.map((node) => (signal === 'SIGKILL' ? node.kill() : node.signal(signal))));
    try {
      const { status, body } = await write(path, 'refs/heads/refused', commits[0]);
      expect([status, body.error.code, body.error.nodes]).toEqual([503, 'no_quorum', ['node-2', 'node-3']]);
      expect(body.error.message).toMatch(/node-2.*node-3/);
      await client.commit('three');
      expect((await client.try('push', 'origin', 'main')).stderr).toMatch(/remote: no quorum.*node-2.*node-3/);
      expect((await cluster.api('POST', '/repos', { name: 'refused' })).status).toBe(503);
      expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('rev-parse', 'HEAD')).toBe(commits[1]);
    } finally {
      for (const node of down) node.signal('SIGCONT');
    }
    await revive(cluster);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1] });
  });

  test('a third that is behind is never read', async () => {
    const { name, path, client, commits } = await cluster.seed();
    await cluster.nodes[0].kill();
    await write(path, 'refs/heads/main', commits[0]);
    await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
    await cluster.nodes[0].start();
    // Until the coordinator has missed the current replicas, it may list their refs from memory.
    await until('both are known to be down', async () => (await states(path)).join() === 'behind,offline,offline');
    const { status, body } = await cluster.api('GET', `${path}/refs`);
    expect([status, body.error.code]).toEqual([503, 'unavailable']);
    expect((await client.try('ls-remote', 'origin')).stderr).toMatch(
      /no current replica.*node-1 \(its replica is at generation/,
    );
    await revive(cluster);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0] });
  });
});

describe('a damaged disk', () => {
  test('two wiped nodes are refilled from the one good copy', async () => {
    const { name, commits } = await cluster.seed();
    const replicas = await cluster.settled(name);
    for (const node of cluster.nodes.slice(0, 2)) {
      await node.kill();
      rmSync(node.dir, { recursive: true, maxRetries: 10 });
      await expect(node.start()).rejects.toThrow(/does not exist/);
      mkdirSync(node.dir);
      await node.start();
    }
    for (const replica of replicas) await expectUnasked(replica, { 'refs/heads/main': commits[1] });
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1] });
  });

  test('a node restored from a snapshot catches up', async () => {
    const { name, client } = await cluster.seed();
    const [node] = cluster.nodes;
    const snapshot = join(cluster.dir, 'snapshot');
    await node.kill('SIGTERM');
    cpSync(node.dir, snapshot, { recursive: true });
    await revive(cluster);
    const tip = await client.commit('three');
    await client.git('push', 'origin', 'main');
    await cluster.settled(name);
    await node.kill('SIGTERM');
    rmSync(node.dir, { recursive: true });
    cpSync(snapshot, node.dir, { recursive: true });
    await node.start();
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': tip });
  });

  test('a replica that is removed under a running node is noticed at the next write', async () => {
    const { name, client } = await cluster.seed();
    const [replica] = await cluster.settled(name);
    rmSync(replica.dir, { recursive: true });
    const tip = await client.commit('three');
    await client.git('push', 'origin', 'main');
    await expectUnasked(replica, { 'refs/heads/main': tip });
  });

  test('a diverged replica is never read, and is set aside before it is replaced', async () => {
    const { name, path, client, commits } = await cluster.seed();
    const [replica] = await cluster.settled(name);
    await replica.tamper('update-ref', 'refs/heads/rogue', commits[0]);
    for (let read = 0; read < 10; read++) expect(await client.git('ls-remote', 'origin')).not.toContain('rogue');
    expect(await states(path)).toEqual(['diverged', 'current', 'current']);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1] });
    const { id } = await cluster.ok('GET', path);
    const folder = join(cluster.nodes[0].dir, 'set-aside');
    const [aside] = readdirSync(folder).filter((entry) => entry.startsWith(id));
    expect(await new Repo(join(folder, aside)).refs()).toHaveProperty(['refs/heads/rogue'], commits[0]);
  });

  test('a replica that has lost its objects is replaced', async () => {
    const { name, commits } = await cluster.seed();
    const [replica] = await cluster.settled(name);
    const packs = join(replica.dir, 'objects/pack');
    for (const file of readdirSync(packs)) rmSync(join(packs, file));
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1] });
  });

  test.each([POINTS.Journal.precommit, POINTS.Journal.commit])(
    'a node whose disk fails in %s withdraws, and comes back',
    async (method) => {
      const { name, path, commits } = await cluster.seed();
      const { sprung } = await cluster.nodes[0].trap('before', method, 'fail');
      expect((await write(path, 'refs/heads/main', commits[0])).status).toBe(200);
      await sprung;
      await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0] });
    },
  );

  test('a node ends when its journal is taken from under it', async () => {
    const [node] = cluster.nodes;
    for (const file of readdirSync(node.dir)) rmSync(join(node.dir, file), { recursive: true, maxRetries: 10 });
    expect(await node.exited).toEqual([1, null]);
    expect(JSON.stringify(node.logs.at(-1))).toContain('was removed or replaced');
  });
});
