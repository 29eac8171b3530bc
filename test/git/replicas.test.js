import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { expectReplicas, nothingLeft, untilRunning } from '../helpers/leftovers.js';
import { until } from '../helpers/wait.js';
import { change } from './helpers/pack.js';
import { Exchange, pushBody, rawPush, reportIn } from './helpers/wire.js';

const MAIN = 'refs/heads/main';
const NEW = 'refs/heads/new';
const HOOKS = ['pre-receive', 'update', 'post-receive', 'post-update', 'reference-transaction', 'pre-auto-gc'];
/** Long enough that Git sends its next version as a delta, in a thin pack. */
const TEXT = Array.from({ length: 200 }, (_, index) => `line ${index}\n`).join('');

/** Hooks that note that they ran, and refuse. */
function placeHooks(folder, marker) {
  mkdirSync(folder, { recursive: true });
  for (const hook of HOOKS) writeFileSync(join(folder, hook), `#!/bin/sh\n: >'${marker}'\nexit 1\n`, { mode: 0o755 });
}

/** Each of these settings breaks a node's Git, or leaves a file in `host/noticed`, if it gets through. */
function hostEnvironment(_, dir) {
  const host = join(dir, 'host');
  const noticed = join(host, 'noticed');
  for (const folder of [noticed, join(host, 'git')]) mkdirSync(folder, { recursive: true });
  for (const file of ['.gitconfig', 'git/config']) writeFileSync(join(host, file), 'this is not a configuration\n');
  return {
    HOME: host,
    XDG_CONFIG_HOME: host,
    GIT_CONFIG_GLOBAL: join(host, '.gitconfig'),
    GIT_CONFIG_SYSTEM: join(host, '.gitconfig'),
    GIT_CONFIG_PARAMETERS: 'not quoted',
    GIT_CONFIG_COUNT: '1',
    GIT_DIR: noticed,
    GIT_OBJECT_DIRECTORY: noticed,
    GIT_NAMESPACE: 'elsewhere',
    GIT_DEFAULT_HASH: 'sha256',
    GIT_DEFAULT_REF_FORMAT: 'reftable',
    GIT_TRACE: join(noticed, 'trace'),
  };
}

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodeEnv: hostEnvironment });
});
afterAll(() => cluster?.stop());

async function cloneAndCheck(name, ...options) {
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare', ...options);
  await clone.git('fsck');
  return clone.refs();
}

test("the host's Git configuration and environment stay out of a node's Git", async () => {
  const { name, commits } = await cluster.seed();
  expect(await cloneAndCheck(name)).toEqual({ [MAIN]: commits[1] });
  await expectReplicas(cluster, name, { [MAIN]: commits[1] });
  expect(readdirSync(join(cluster.dir, 'host/noticed'))).toEqual([]);
  for (const { dir } of await cluster.settled(name)) {
    expect(readFileSync(join(dir, 'packed-refs'), 'latin1')).toContain(`\n${commits[1]} ${MAIN}\n`);
  }
});

test('hooks placed in a replica never run', async () => {
  const { name, client } = await cluster.seed();
  const marker = join(cluster.dir, 'hook-ran');
  const replicas = await cluster.settled(name);
  for (const { dir } of replicas) placeHooks(join(dir, 'hooks'), marker);
  const tip = await client.commit('three');
  await client.git('push', 'origin', 'main', 'main:side');
  await client.git('push', 'origin', ':side');
  expect(await cloneAndCheck(name)).toEqual({ [MAIN]: tip });
  await cluster.settled(name);
  expect(existsSync(marker)).toBe(false);

  await replicas[0].try('update-ref', 'refs/heads/by-hand', tip);
  expect(existsSync(marker)).toBe(true);
});

describe('a stale lock file does not stop a push', () => {
  test.each([`${MAIN}.lock`, 'HEAD.lock', 'packed-refs.lock'])('as %s in every replica', async (lock) => {
    const { name, path, client } = await cluster.seed();
    await client.git('push', 'origin', 'main:side');
    const tip = await client.commit('three');
    const replicas = await cluster.settled(name);
    for (const { dir } of replicas) {
      mkdirSync(join(dir, 'refs/heads'), { recursive: true });
      writeFileSync(join(dir, lock), '');
    }
    await client.git('push', 'origin', 'main', ':side');
    await cluster.ok('PATCH', path, { defaultBranch: 'trunk' });
    await expectReplicas(cluster, name, { [MAIN]: tip });
    for (const replica of replicas) expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/trunk');
    await nothingLeft(cluster);
  });
});

test('the packs of many pushes are merged and lose no object, while clones go on', async () => {
  const { name, commits } = await cluster.seed();
  const replicas = await cluster.settled(name);
  const packsOf = ({ dir }) => readdirSync(join(dir, 'objects/pack')).filter((file) => file.endsWith('.pack')).length;
  const changes = [];
  let merged = false;
  const push = async () => {
    // Each push is a new root, so it makes the one before it unreachable.
    for (let old = commits[1]; changes.length < 45; old = changes.at(-1).oid) {
      changes.push(change({ size: 100 * changes.length + 10 }));
      const { oid, pack } = changes.at(-1);
      expect(await rawPush(cluster, name, [[old, oid, MAIN]], pack)).toEqual(['unpack ok', `ok ${MAIN}`]);
      // Without this, many pushes would share one pack.
      await cluster.settled(name);
    }
    await until('the packs are merged', () => replicas.every((replica) => packsOf(replica) <= 32));
  };
  const clone = async () => {
    while (!merged) {
      const { [MAIN]: tip } = await cloneAndCheck(name);
      expect([commits[1], ...changes.map(({ oid }) => oid)]).toContain(tip);
    }
  };
  const pushing = push().finally(() => {
    merged = true;
  });
  await Promise.all([pushing, clone(), clone()]);

  await nothingLeft(cluster);
  await expectReplicas(cluster, name, { [MAIN]: changes.at(-1).oid });
  const pushed = [...commits, ...changes.flatMap(({ objects }) => objects.map(({ oid }) => oid))];
  for (const replica of replicas) {
    const present = await replica.git('cat-file', '--batch-all-objects', '--batch-check=%(objectname)');
    expect(present.split('\n')).toEqual(expect.arrayContaining(pushed));
  }
});

describe('a node', () => {
  test.each([
    ['small', 10],
    ['staged', 100_000],
  ])('that trails gets %s thin packs whose bases it lacked, and needs no repair', async (_, padding) => {
    const { name, client } = await cluster.seed();
    const repairs = await cluster.repairs();
    const trap = await cluster.nodes[2].trap('before', POINTS.TransactionManager.vote, 'hold');
    let tip;
    for (const version of [1, 2, 3]) {
      await client.commit(randomBytes(padding), 'padding');
      tip = await client.commit(TEXT + version);
      const { code, stderr } = await client.try('push', '--progress', 'origin', 'main');
      expect({ code, stderr }).toEqual({ code: 0, stderr: expect.stringContaining('committed on node-1, node-2 (') });
      if (version > 1) expect(stderr).toMatch(/^Total \d+ \(delta [1-9]/m);
    }
    expect(await cloneAndCheck(name)).toEqual({ [MAIN]: tip });
    await trap.sprung;
    trap.release();
    await expectReplicas(cluster, name, { [MAIN]: tip });
    await nothingLeft(cluster);
    expect(await cluster.repairs()).toBe(repairs);
  });

  test('that dies in the middle of a pack stops no push, creation or clone, and catches up', async () => {
    const { name, commits } = await cluster.seed();
    const { oid, pack } = change({ size: 5_000_000, parent: commits[1] });
    const exchange = Exchange.post(cluster, name, 'receive-pack');
    await exchange.write(pushBody([[commits[1], oid, MAIN]], pack.subarray(0, 4_500_000)));
    await untilRunning(cluster, 'index-pack', 3);
    await cluster.nodes[0].kill();
    expect(reportIn((await exchange.end(pack.subarray(4_500_000)).answer()).text)).toEqual(['unpack ok', `ok ${MAIN}`]);
    expect(await cloneAndCheck(name)).toEqual({ [MAIN]: oid });
    const root = change();
    expect(await rawPush(cluster, 'made-by-two', [[ZERO, root.oid, NEW]], root.pack)).toContain(`ok ${NEW}`);

    await cluster.nodes[0].start();
    await expectReplicas(cluster, name, { [MAIN]: oid });
    await expectReplicas(cluster, 'made-by-two', { [NEW]: root.oid });
    await nothingLeft(cluster);
  });

  test('that is left alone serves clones, and Git prints which nodes a push lacks', async () => {
    const { name, client, commits } = await cluster.seed();
    const tip = await client.commit('three');
    const down = cluster.nodes.slice(1);
    await Promise.all(down.map((node) => node.kill()));
    for (const target of [name, 'not-made']) {
      const { code, stderr } = await client.try('push', cluster.gitUrl(target), 'main');
      expect(code).not.toBe(0);
      expect(stderr).toMatch(/no quorum.*node-2 .*node-3 /);
    }
    expect(await cloneAndCheck(name)).toEqual({ [MAIN]: commits[1] });

    await Promise.all(down.map((node) => node.start()));
    await expectReplicas(cluster, name, { [MAIN]: commits[1] });
    for (const replica of await cluster.settled(name)) expect(await replica.has(tip)).toBe(false);
    expect((await cluster.api('GET', '/repos/not-made')).status).toBe(404);
    await nothingLeft(cluster);
  });
});
