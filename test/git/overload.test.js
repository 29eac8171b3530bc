import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, nothingLeft } from '../helpers/leftovers.js';
import { openFiles } from '../helpers/processes.js';
import { until } from '../helpers/wait.js';
import { change } from './helpers/pack.js';
import { Exchange, fetchBody, protocolHeader, rawPush } from './helpers/wire.js';

const MIB = 2 ** 20;
const CLIENTS = 1000;

let cluster;
let name;
let large;
beforeAll(async () => {
  cluster = await Cluster.start({
    args: ['--max-waiting-writes', '20', '--fetch-cache-size', '1MiB'],
    nodeArgs: ['--max-git-processes', '8', '--max-git-queue', '32'],
  });
  ({ name } = await cluster.seed());
  large = change({ size: 24 * MIB });
  await rawPush(cluster, name, [[ZERO, large.oid, 'refs/heads/large']], large.pack);
  await cluster.settled(name);
});
afterAll(() => cluster?.stop());

const servers = () => [cluster.coordinator, ...cluster.nodes];
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const startClone = () => Exchange.post(cluster, name, 'upload-pack', protocolHeader(2)).end(fetchBody(2, large.oid));

/** A long-lived Git has three pipes, and may start or end at any time. Code that has run once takes some memory. */
async function leavesNothing(load) {
  const usage = () =>
    Promise.all(
      servers().map(async (server) => ({ files: openFiles(server.pid).length, bytes: await server.liveMemory() })),
    );
  const before = await usage();
  await load();
  await nothingLeft(cluster);
  await until('descriptors and memory are where they were', async () => {
    for (const [index, { files, bytes }] of (await usage()).entries()) {
      expect(files).toBeLessThanOrEqual(before[index].files + 10);
      expect(bytes).toBeLessThan(before[index].bytes + 6 * MIB);
    }
    return true;
  });
  expect(errorsLogged(cluster)).toEqual([]);
}

test('of 1,000 clones at once, those past the limit are told so, and the others are served', () =>
  leavesNothing(async () => {
    const clones = times(CLIENTS, startClone);
    // Nobody reads, so the clones that have begun, at most four for each slot, hold their places,
    // and the rest can only be refused.
    const refusals = [];
    for (const clone of clones) {
      void clone.begun.then((response) =>
        response?.once('readable', () => refusals.push(String(response.read(200) ?? response.read()))),
      );
    }
    const refused = () => refusals.filter((text) => /ERR .*share of 8 Git processes is in use/.test(text)).length;
    await until('most are refused', () => refused() >= CLIENTS - 3 * (4 * 8 + 32));
    await until('some are served', () => refusals.some((text) => text.includes('packfile')));
    for (const clone of clones) clone.hangUp();
  }));

test('of 1,000 pushes at once, those past the limit are refused, and exactly the others are applied', () =>
  leavesNothing(async () => {
    const hold = await cluster.coordinator.trap('before', POINTS.SqlStore.decide, 'hold');
    const reports = [];
    const pushes = times(CLIENTS, async (index) => {
      const { oid, pack } = change();
      reports.push((await rawPush(cluster, name, [[ZERO, oid, `refs/pushed/${index}`]], pack)).at(-1));
    });
    await until('pushes are refused while the round is held', () => reports.length >= CLIENTS / 2);
    await hold.sprung;
    hold.release();
    await Promise.all(pushes);
    const accepted = reports.filter((line) => line.startsWith('ok ')).map((line) => line.slice(3));
    expect(reports.filter((line) => !/^ok |limit of 20 waiting writes|Git processes/.test(line))).toEqual([]);
    expect(accepted.length).toBeGreaterThan(0);
    const refs = Object.keys(await cluster.refs(name)).filter((ref) => ref.startsWith('refs/pushed/'));
    expect(refs.sort()).toEqual(accepted.sort());
  }));

test('100 abandoned clones', () =>
  leavesNothing(async () => {
    for (let wave = 0; wave < 20; wave++) {
      const clones = times(5, startClone);
      await Promise.all(clones.map((clone) => clone.begun));
      for (const clone of clones) clone.hangUp();
    }
  }));

test('identical clones share one run of Git, and none is older than a write', async () => {
  const { name, client } = await cluster.seed();
  const clone = async () => (await Repo.clone(cluster.dir, cluster.gitUrl(name), '--depth=1')).refs();
  const second = await cluster.coordinator.trap('before', POINTS.NodeLink.stream, 'watch', {
    matching: '"uploadPack"',
    skip: 1,
  });
  let runs = 1;
  void second.sprung.then(() => runs++);
  const [first, ...others] = await Promise.all(times(6, clone));
  expect(others).toEqual(times(5, () => first));
  expect(runs).toBe(1);
  await client.git('tag', '-a', '-m', 'tag', 'v1');
  await client.git('push', 'origin', 'v1');
  expect(await clone()).toHaveProperty(['refs/tags/v1']);
  await second.sprung;
});
