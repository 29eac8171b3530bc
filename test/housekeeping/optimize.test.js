import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

const DROP = { dropUnreachable: true };

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

const packFiles = ({ dir }, suffix) => readdirSync(join(dir, 'objects/pack')).filter((name) => name.endsWith(suffix));
const holders = async (name, oid) => Promise.all((await cluster.settled(name)).map((replica) => replica.has(oid)));

/** A repository whose `main` has been forced back from `lost`, which is two commits ahead of it. */
async function forcedBack(on = cluster, { packed = false } = {}) {
  const seeded = await on.seed();
  const { client, commits } = seeded;
  await client.commit('a secret', 'secret');
  await client.git('push', 'origin', 'main');
  const lost = await client.commit('more');
  await client.git('push', 'origin', 'main');
  if (packed) await on.ok('POST', `${seeded.path}/optimize`);
  await client.git('push', '--force', 'origin', `${commits[1]}:refs/heads/main`);
  await on.settled(seeded.name);
  return {
    ...seeded,
    lost,
    secret: await client.git('rev-parse', 'HEAD:secret'),
    refs: { 'refs/heads/main': commits[1] },
  };
}

describe('repo optimize', () => {
  test.each(['sha1', 'sha256'])('packs objects and refs, with a bitmap and a commit graph (%s)', async (format) => {
    const { name, path, client } = await cluster.seed(`--object-format=${format}`);
    const tip = await client.commit('three');
    await client.git('push', 'origin', 'main');
    const before = await cluster.ok('GET', path);
    for (let time = 0; time < 2; time++) expect((await cluster.cli('repo', 'optimize', name)).code).toBe(0);
    expect((await cluster.ok('GET', path)).generation).toBe(before.generation);
    for (const replica of await cluster.settled(name)) {
      expect([packFiles(replica, '.pack').length, packFiles(replica, '.bitmap').length]).toEqual([1, 1]);
      expect(readdirSync(join(replica.dir, 'refs'))).toEqual([]);
      expect(existsSync(join(replica.dir, 'objects/info/commit-graph'))).toBe(true);
      await replica.git('rev-list', '--test-bitmap', 'main');
    }
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': tip });
    await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('fsck');
  });

  test('takes an empty repository', async () => {
    await cluster.ok('POST', '/repos', { name: 'empty' });
    await cluster.ok('POST', '/repos/empty/optimize', DROP);
    await expectOnEveryDisk(cluster, 'empty', {});
  });

  test('keeps what the log names, so that a force-push can still be undone', async () => {
    const { name, path, lost } = await forcedBack();
    await cluster.ok('POST', `${path}/optimize`);
    await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', new: lost }] });
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': lost });
  });

  test('--drop-unreachable removes a secret from every disk, and from fetches that were cached', async () => {
    const { name, path, lost, secret, refs } = await forcedBack();
    const fetch = async () => (await Repo.init(cluster.dir)).try('fetch', cluster.gitUrl(name), lost);
    expect((await fetch()).code).toBe(0);
    expect((await cluster.cli('repo', 'optimize', name, '--drop-unreachable')).code).toBe(0);
    expect(await holders(name, secret)).toEqual([false, false, false]);
    expect((await fetch()).stderr).toMatch(/not our ref/);
    const undo = await cluster.api('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', new: lost }] });
    expect(undo.status).toBeGreaterThanOrEqual(400);
    await expectOnEveryDisk(cluster, name, refs);
  });

  test('names a node that may still have the objects', async () => {
    const { path } = await forcedBack();
    await cluster.nodes[1].kill();
    const { status, body } = await cluster.api('POST', `${path}/optimize`, DROP);
    expect([status, body.error.nodes]).toEqual([503, ['node-2']]);
  });
});

describe('dropping objects', () => {
  /** Holds a staged push just before it asks for the vote. */
  async function pushInFlight(client, refspec) {
    await client.commit(randomBytes(100_000), 'large');
    const hold = await cluster.coordinator.trap('after', POINTS.StagedPack.stage, 'hold');
    const staged = await Promise.all(
      cluster.nodes.map((node) => node.trap('before', POINTS.Quarantines.offer, 'watch')),
    );
    const pushing = client.try('push', 'origin', refspec);
    await Promise.all([hold, ...staged].map((trap) => trap.sprung));
    return () => {
      hold.release();
      return pushing;
    };
  }

  test('lets a push in flight through, if what it builds on is still there', async () => {
    const { name, path, client } = await cluster.seed();
    const finish = await pushInFlight(client, 'main');
    await cluster.ok('POST', `${path}/optimize`, DROP);
    expect((await finish()).code).toBe(0);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': await client.git('rev-parse', 'HEAD') });
  });

  test('refuses a push in flight whose base has gone, and takes it when it is sent again', async () => {
    const { name, path, client, commits } = await cluster.seed();
    const finish = await pushInFlight(client, 'main:topic');
    await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', new: commits[0] }] });
    await cluster.ok('POST', `${path}/optimize`, DROP);
    expect((await finish()).stderr).toMatch(/remote rejected.*missing/);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0] });
    await client.git('push', 'origin', 'main:topic');
    const topic = await client.git('rev-parse', 'HEAD');
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[0], 'refs/heads/topic': topic });
  });

  test.each([1, 128])('takes nothing from a first push of %i refs whose round was aborted', async (count) => {
    const name = `first-${count}`;
    const client = await Repo.init(cluster.dir);
    const tip = await client.commit(name);
    const refs = Object.fromEntries(Array.from({ length: count }, (_, index) => [`refs/heads/b${index}`, tip]));
    // The first round creates the repository. The second is precommitted, and then found not to be decided.
    const decide = POINTS.SqlStore.decide;
    await cluster.coordinator.trap('before', decide, 'fail', { skip: 1, code: 'outcome_unknown' });
    const retry = await cluster.coordinator.trap('before', POINTS.Round.vote, 'hold', { skip: 2 });
    const pushing = client.try('push', cluster.gitUrl(name), ...Object.keys(refs).map((ref) => `${tip}:${ref}`));
    await retry.sprung;
    await cluster.ok('POST', `/repos/${name}/optimize`);
    expect(await holders(name, tip)).toEqual([false, false, false]);
    retry.release();
    expect(await pushing).toMatchObject({ code: 0 });
    await expectOnEveryDisk(cluster, name, refs);
  });

  test('blocks no write while it packs, and spares what those writes reach', async () => {
    const { name, path, client, lost, refs } = await forcedBack();
    const hold = await cluster.nodes[0].trap('before', POINTS.Replica.betweenRounds, 'hold');
    const dropping = cluster.ok('POST', `${path}/optimize`, DROP);
    await hold.sprung;
    const repairs = await cluster.repairs();
    await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/back', new: lost }] });
    const tip = await client.commit('on top');
    await client.git('push', 'origin', 'main:back');
    await cluster.settled(name);
    hold.release();
    await dropping;
    await expectOnEveryDisk(cluster, name, { ...refs, 'refs/heads/back': tip });
    expect(await cluster.repairs()).toBe(repairs);
  });

  test('spares a value that a ref had only in the middle of a round, since the log names it', async () => {
    const { name, path, client, commits } = await cluster.seed();
    const { coordinator, nodes } = cluster;
    const packed = await nodes[0].trap('before', POINTS.Replica.betweenRounds, 'hold');
    const dropping = cluster.ok('POST', `${path}/optimize`);
    await packed.sprung;
    const write = (ref) => cluster.ok('POST', `${path}/refs`, { updates: [{ ref, new: commits[1] }] });
    const deciding = await coordinator.trap('before', POINTS.SqlStore.decide, 'hold');
    const writes = [write('refs/heads/other')];
    await deciding.sprung;
    const brief = await client.commit('brief');
    for (const send of [() => client.git('push', 'origin', 'main'), () => write('refs/heads/main')]) {
      const queued = await coordinator.trap('before', POINTS.WriteQueue.add, 'watch');
      writes.push(send());
      await queued.sprung;
    }
    deciding.release();
    await Promise.all(writes);
    expect(await holders(name, brief)).toEqual([true, true, true]);
    packed.release();
    await dropping;
    expect(await holders(name, brief)).toEqual([true, true, true]);
  });

  test('waits for a round that has been voted on', async () => {
    const { name, path, lost, refs } = await forcedBack();
    const [node] = cluster.nodes;
    const packed = await node.trap('before', POINTS.Replica.betweenRounds, 'hold');
    const dropping = cluster.ok('POST', `${path}/optimize`, DROP);
    await packed.sprung;
    const voted = await node.trap('before', POINTS.TransactionManager.precommit, 'hold');
    const repairs = await cluster.repairs();
    await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/back', new: lost }] });
    await voted.sprung;
    const waits = await node.trap('before', POINTS.Condition.wait, 'watch', { matching: '[100,' });
    packed.release();
    await waits.sprung;
    voted.release();
    await dropping;
    await expectOnEveryDisk(cluster, name, { ...refs, 'refs/heads/back': lost });
    expect(await cluster.repairs()).toBe(repairs);
  });

  test('is finished after a crash in its middle, so that no commit is left without its parents', async () => {
    const { name, path, lost, secret, refs } = await forcedBack();
    const [replica] = await cluster.settled(name);
    await cluster.nodes[0].trap('before', POINTS.Objects.remove, 'kill');
    expect((await cluster.api('POST', `${path}/optimize`, DROP)).status).toBe(503);
    await cluster.nodes[0].exited;
    expect(await replica.has(lost)).toBe(true);
    await revive(cluster);
    await expectOnEveryDisk(cluster, name, refs);
    expect([await replica.has(lost), await replica.has(secret)]).toEqual([false, false]);
  });
});

describe('by itself, the cluster', () => {
  test('merges the packs of many pushes, and writes a bitmap for a large one, dropping nothing', async () => {
    const { name, client, lost } = await forcedBack();
    const replicas = await cluster.settled(name);
    for (let push = 0; push < 34; push++) {
      const file = { path: 'file', content: `${push}` };
      const author = { name: 'Test', email: 'test@example.com' };
      await cluster.ok('POST', `/repos/${name}/commits`, { branch: 'main', message: 'm', author, files: [file] });
      // Without this, many commits would share one pack.
      await cluster.settled(name);
    }
    await until('the packs are merged', () => replicas.every((replica) => packFiles(replica, '.pack').length < 20));
    const files = Array.from({ length: 7000 }, (_, index) => `M 100644 inline ${index}\ndata <<END\n${index}\nEND\n`);
    const input = `commit refs/heads/many\ncommitter Test <test@example.com> 1 +0000\ndata 0\n${files.join('')}`;
    await client.git('fast-import', '--quiet', { input });
    await client.git('push', 'origin', 'many');
    await until('there are bitmaps', () => replicas.every((replica) => packFiles(replica, '.bitmap').length === 1));
    expect(await holders(name, lost)).toEqual([true, true, true]);
  });

  test('drops objects once the log has forgotten them, and a crash after that needs none of them', async () => {
    const brief = await Cluster.start({ args: ['--retention', '1s', '--verify-interval', '1s'] });
    try {
      const { name, path, commits, secret, refs } = await forcedBack(brief, { packed: true });
      for (const replica of await brief.settled(name))
        await until('it is dropped', async () => !(await replica.has(secret)));
      await expectOnEveryDisk(brief, name, refs);

      // A replay of the journal uncovers the value that `packed-refs` has for the ref.
      const stopSyncing = async (node) => (await node.trap('before', POINTS.Maintenance.checkpoint, 'hold')).sprung;
      await Promise.all(brief.nodes.map(stopSyncing));
      await brief.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', new: commits[0] }] });
      await brief.settled(name);
      await Promise.all(brief.nodes.map((node) => node.kill()));
      await revive(brief);
      expect(await brief.refs(name)).toEqual({ 'refs/heads/main': commits[0] });
      await expectOnEveryDisk(brief, name, { 'refs/heads/main': commits[0] });
    } finally {
      await brief.stop();
    }
  });
});

test('a verification removes a damaged bitmap and a damaged commit graph', async () => {
  const { name, path } = await cluster.seed();
  await cluster.ok('POST', `${path}/optimize`);
  const [replica, sound] = await cluster.settled(name);
  const files = ({ dir }) => [
    `${dir}/objects/info/commit-graph`,
    `${dir}/objects/pack/${packFiles({ dir }, '.bitmap')[0]}`,
  ];
  const damaged = files(replica);
  for (const file of damaged) {
    const bytes = readFileSync(file);
    bytes[bytes.length >> 1] ^= 1;
    rmSync(file);
    writeFileSync(file, bytes);
  }
  await cluster.ok('POST', `${path}/verify`);
  expect([...damaged, ...files(sound)].map((file) => existsSync(file))).toEqual([false, false, true, true]);
});
