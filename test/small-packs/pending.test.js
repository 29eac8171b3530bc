/** Each operation meets objects and refs that are only in the nodes' journals and memory. */

import { randomBytes } from 'node:crypto';
import { cpSync, existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { errorsLogged, expectReplicas } from '../helpers/leftovers.js';
import { holdCheckpoints, holdPacking, holdRepairs } from '../helpers/pending.js';
import { until } from '../helpers/wait.js';
import { startNode } from '../placement/harness.js';
import { MAIN, setAside, wipe } from '../recovery/harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
  await Promise.all([holdCheckpoints(cluster.nodes), holdPacking(cluster)]);
});
afterAll(() => cluster?.stop());

/**
 * A repository whose files have the first two commits. `push` adds a commit that stays pending on every node. The
 * cluster repairs nothing before `allowRepairs`.
 */
async function seed() {
  const { release: allowRepairs } = await holdRepairs(cluster);
  onTestFinished(() => void allowRepairs());
  const seeded = await cluster.seed();
  const { name, client } = seeded;
  const replicas = await cluster.settled(name);
  const push = async (content, file) => {
    const tip = await client.commit(content, file);
    // Without compression, a test can look for the content in the journal.
    await client.git('-c', 'pack.compression=0', 'push', 'origin', 'main');
    await cluster.committed(name);
    expect(await holders(replicas, tip)).toEqual([false, false, false]);
    return tip;
  };
  return { ...seeded, id: (await cluster.listed(name)).id, replicas, push, allowRepairs };
}

const holders = (replicas, oid) => Promise.all(replicas.map((replica) => replica.has(oid)));

/** The nodes that have this text in any file of their folder. */
function nodesWith(text) {
  const hasText = (entry) => entry.isFile() && readFileSync(join(entry.parentPath, entry.name)).includes(text);
  return cluster.nodes
    .filter(({ dir }) => readdirSync(dir, { recursive: true, withFileTypes: true }).some(hasText))
    .map(({ name }) => name);
}

async function restarted(node) {
  await revive(cluster);
  await holdCheckpoints([node]);
}

test('a listing peels pending tags and writes nothing, and a fetch gets the pending objects', async () => {
  const { name, client, replicas, push } = await seed();
  const tip = await push('pending');
  await client.git('tag', '-a', '-m', 'Inner', 'inner');
  await client.git('-c', 'advice.nestedTag=false', 'tag', '-a', '-m', 'Outer', 'outer', 'inner');
  await client.git('push', 'origin', 'outer');
  expect(await client.git('ls-remote', 'origin')).toContain(`${tip}\trefs/tags/outer^{}`);
  expect(await holders(replicas, tip)).toEqual([false, false, false]);
  expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('rev-parse', 'outer^{}')).toBe(tip);
});

test.each([
  ['a large push', randomBytes(100_000), 'file'],
  ['a small push that Git must check', 'more', 'file~1'],
])('%s builds on them', async (_, content, file) => {
  const { name, client, push } = await seed();
  await push('pending', 'other');
  const tip = await client.commit(content, file);
  await client.git('push', 'origin', 'main');
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

test('a protected branch moves forward to a pending commit, and not back', async () => {
  const { name, path, client, commits, push } = await seed();
  const kept = 'refs/heads/kept';
  await cluster.ok('PUT', `${path}/protections`, { rules: [{ pattern: kept }] });
  await client.git('push', 'origin', `${commits[0]}:${kept}`);
  const tip = await push('pending');
  await client.git('push', 'origin', `main:${kept}`);
  expect((await client.try('push', '--force', 'origin', `main~:${kept}`)).stderr).toContain('protected');
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip, [kept]: tip });
});

test('a verification covers them, and finds no fault', async () => {
  const { path, replicas, push } = await seed();
  const tip = await push('pending');
  expect((await cluster.ok('POST', `${path}/verify`)).findings).toEqual([]);
  expect(await holders(replicas, tip)).toEqual([true, true, true]);
});

test('a backup has them', async () => {
  const { name, push } = await seed();
  const tip = await push('pending');
  const folder = join(cluster.dir, 'backup');
  expect(await cluster.cli('backup', 'create', folder)).toMatchObject({ code: 0 });
  expect(await cluster.cli('backup', 'restore', folder, '--repo', name, '--as', 'restored')).toMatchObject({ code: 0 });
  await expectOnEveryDisk(cluster, 'restored', { [MAIN]: tip });
});

test('a deleted repository is restored with them', async () => {
  const { name, path, id, push } = await seed();
  const tip = await push('pending');
  await cluster.ok('DELETE', path);
  await cluster.ok('POST', `/repos/id:${id}/restore`, {});
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

describe("a secret is left in none of a node's files", () => {
  const ALL = ['node-1', 'node-2', 'node-3'];

  test.each([
    ['pending', () => {}],
    ['checkpointed', (path) => cluster.ok('POST', `${path}/optimize`)],
  ])('after a drop, if it was %s', async (_, prepare) => {
    const { name, path, client, push } = await seed();
    const secret = randomBytes(20).toString('hex');
    const kept = await push('kept');
    await push(Buffer.from(secret), 'secret');
    await client.git('push', '--force', 'origin', 'main~:main');
    expect(nodesWith(secret)).toEqual(ALL);
    await prepare(path);
    await cluster.ok('POST', `${path}/optimize`, { dropUnreachable: true });
    expect(nodesWith(secret)).toEqual([]);
    await expectOnEveryDisk(cluster, name, { [MAIN]: kept });
    const blob = await client.git('rev-parse', 'main:secret');
    expect(await holders(await cluster.settled(name), blob)).toEqual([false, false, false]);
  });

  test('after a purge', async () => {
    const { path, id, replicas, push, allowRepairs } = await seed();
    const secret = randomBytes(20).toString('hex');
    await push(Buffer.from(secret), 'secret');
    await cluster.ok('DELETE', path);
    expect(nodesWith(secret)).toEqual(ALL);
    allowRepairs();
    await cluster.ok('POST', `/repos/id:${id}/purge`, {});
    await until('no node has the secret', () => nodesWith(secret).length === 0);
    expect(replicas.filter(({ dir }) => existsSync(dir))).toEqual([]);
  });
});

test('none of this has logged an error or needed a repair', async () => {
  expect([errorsLogged(cluster), await cluster.repairs()]).toEqual([[], 0]);
});

describe("an older copy of a replica's folder is put back under a newer journal", () => {
  async function putBack(whileStopped, meanwhile) {
    const seeded = await seed();
    const [node] = cluster.nodes;
    const [{ dir }] = seeded.replicas;
    const copy = join(cluster.dir, `older-${seeded.name}`);
    cpSync(dir, copy, { recursive: true });
    await meanwhile(seeded);
    const tip = await seeded.push('pending');
    if (whileStopped) await node.kill();
    rmSync(dir, { recursive: true });
    cpSync(copy, dir, { recursive: true });
    seeded.allowRepairs();
    if (whileStopped) await restarted(node);
    await expectOnEveryDisk(cluster, seeded.name, { [MAIN]: tip });
    return setAside(node, seeded.id);
  }

  test.each([
    ['stopped', true],
    ['running', false],
  ])('on a %s node, it is replaced if it lacks the parent of a pending commit', async (_, whileStopped) => {
    const checkpointed = async ({ path, push }) => {
      await push('only in the newer folder');
      await cluster.ok('POST', `${path}/optimize`);
    };
    expect(await putBack(whileStopped, checkpointed)).toHaveLength(1);
  });

  test('it is completed if the journal has everything since', async () => {
    const flushed = ({ name, push }) => push('in the journal too').then(() => cluster.settled(name));
    expect(await putBack(false, flushed)).toEqual([]);
  });
});

test('a wiped node is refilled with them, also with those that only the log names', async () => {
  const { name, client, replicas, push, allowRepairs } = await seed();
  const [kept, lost] = [await push('kept'), await push('lost')];
  await client.git('push', '--force', 'origin', 'main~:main');
  await wipe(cluster.nodes[0]);
  allowRepairs();
  await restarted(cluster.nodes[0]);
  await expectOnEveryDisk(cluster, name, { [MAIN]: kept });
  expect(await holders(replicas, lost)).toEqual([true, true, true]);
});

test('a drain moves them, and leaves nothing to replay on the drained node', async () => {
  const { name, replicas, push, allowRepairs } = await seed();
  const tip = await push('pending');
  allowRepairs();
  const [drained] = cluster.nodes;
  const { address } = await startNode(cluster, 'node-4');
  expect(await cluster.cli('cluster', 'add-node', `node-4=${address}`)).toMatchObject({ code: 0 });
  expect(await cluster.cli('cluster', 'drain-node', drained.name)).toMatchObject({ code: 0 });
  await expectReplicas(cluster, name, { [MAIN]: tip });
  await until('the old replica is gone', () => !existsSync(replicas[0].dir));
  await drained.restart();
  // A node that is told to stop first replays whatever its journal has.
  expect(await drained.kill('SIGTERM')).toEqual([0, null]);
  expect(existsSync(replicas[0].dir)).toBe(false);
});
