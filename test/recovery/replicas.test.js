import { randomBytes } from 'node:crypto';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { change } from '../git/helpers/pack.js';
import { rawPush } from '../git/helpers/wire.js';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, run } from '../helpers/git.js';
import { holdCheckpoints, holdPacking } from '../helpers/pending.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { MAIN, setAside, snapshotNode, untilOnDisk, wipe, write } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

async function push(client, content) {
  const commit = await client.commit(content);
  await client.git('push', '-q', 'origin', 'main');
  return commit;
}

describe('a repository that nobody uses is repaired', () => {
  test.each(['behind', 'wiped', 'restored from a snapshot'])('on a node that is %s', async (fate) => {
    const { name, client } = await cluster.seed();
    const [replica] = await cluster.settled(name);
    const [node] = cluster.nodes;
    const rewind = await snapshotNode(node);
    if (fate !== 'behind') await revive(cluster);
    const tip = await push(client, 'three');
    await cluster.settled(name);
    // The new coordinator remembers nothing of it.
    await cluster.coordinator.kill();
    if (fate === 'wiped') await wipe(node);
    else await rewind();
    await revive(cluster);
    await untilOnDisk(replica, MAIN, tip);
    await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
  });

  test('after those that have fewer copies', async ({ onTestFinished }) => {
    const own = await Cluster.start();
    onTestFinished(() => own.stop());
    const create = async (name) => (await own.ok('POST', '/repos', { name })).id;
    const all = await Promise.all(Array.from({ length: 30 }, (_, index) => create(`idle-${index}`)));
    // A plain scan of the store would come to these last.
    const scarce = all.sort().slice(-3);
    await own.nodes[1].kill('SIGTERM');
    for (const id of scarce) await own.ok('PATCH', `/repos/id:${id}`, { defaultBranch: 'other' });
    await own.coordinator.kill('SIGTERM');
    await Promise.all([wipe(own.nodes[0]), own.nodes[1].start()]);
    const held = [];
    for (const node of own.nodes.slice(0, 2)) {
      for (const matching of scarce) {
        held.push(await node.trap('before', POINTS.Replacements.copy, 'hold', { matching }));
      }
    }
    await own.coordinator.start();
    const repaired = () => own.coordinator.logs.filter(({ msg }) => msg === 'repaired a replica').length;
    // Four copies run at once, so these would fill every slot before most others have had one.
    await new Promise((filled) => {
      let count = 0;
      for (const { sprung } of held) sprung.then(() => ++count === 4 && filled());
    });
    expect(repaired()).toBeLessThan(all.length / 2);
    for (const { sprung, release } of held) sprung.then(release);
    await until('all are repaired', () => repaired() === all.length + scarce.length);
  });
});

describe('a replica that is edited by hand', () => {
  test.each([
    ['a ref is moved', (replica, [first]) => replica.tamper('update-ref', MAIN, first)],
    ['a ref is added', (replica, [first]) => replica.tamper('update-ref', 'refs/tags/stray', first)],
    ['HEAD is moved', (replica) => replica.tamper('symbolic-ref', 'HEAD', 'refs/heads/other')],
    ['packed-refs is garbled', (replica) => writeFileSync(join(replica.dir, 'packed-refs'), 'nonsense\n')],
  ])('is set aside and replaced by repo repair, when %s', async (_, edit) => {
    const { name, commits } = await cluster.seed();
    // A clean stop empties the journal, whose replay would undo some of these edits.
    await cluster.nodes[1].kill('SIGTERM');
    await revive(cluster);
    const [, replica] = await cluster.settled(name);
    await edit(replica, commits);
    const { code, stdout } = await cluster.cli('repo', 'repair', name, '--json');
    const { id, replicas, findings } = JSON.parse(stdout);
    expect([code, findings]).toEqual([0, [{ node: 'node-2', fault: 'it is diverged', repaired: true }]]);
    expect(replicas.map(({ state }) => state)).toEqual(['current', 'current', 'current']);
    expect(await replica.git('symbolic-ref', 'HEAD')).toBe(MAIN);
    expect(setAside(cluster.nodes[1], id)).toHaveLength(1);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  });

  test('keeps the edit in the folder that is set aside', async () => {
    const { name, path, commits } = await cluster.seed();
    const [replica] = await cluster.settled(name);
    await replica.tamper('update-ref', 'refs/heads/by-hand', commits[0]);
    const { id } = await cluster.ok('POST', `${path}/repair`);
    expect(await new Repo(setAside(cluster.nodes[0], id)[0]).refs()).toHaveProperty(['refs/heads/by-hand'], commits[0]);
  });
});

test('repo repair makes a missing replica, and fails while a node is down', async () => {
  const { name, path } = await cluster.seed();
  const { id } = await cluster.ok('GET', path);
  const [replica] = await cluster.settled(name);
  // A background scan could otherwise repair the replica before the command has seen it.
  const copy = await cluster.nodes[0].trap('before', POINTS.Replacements.copy, 'hold', { matching: id });
  const asked = await cluster.coordinator.trap('before', POINTS.Reconciler.check, 'watch', { matching: '"now":true' });
  rmSync(replica.dir, { recursive: true });
  await cluster.nodes[2].kill();
  const command = cluster.cli('repo', 'repair', name);
  await Promise.all([asked.sprung, copy.sprung]);
  copy.release();
  const { code, stdout } = await command;
  expect(stdout).toMatch(/node-1 +yes +it is missing\nnode-3 +no +it is offline.*\n.*2 of 3 replicas current/);
  expect([code, existsSync(replica.dir)]).toEqual([1, true]);
});

test('a node that starts touches no replica, and clears its locks at the first use', async () => {
  const { name, client } = await cluster.seed();
  const [replica] = await cluster.settled(name);
  const [node, other] = cluster.nodes;
  await Promise.all([cluster.coordinator, node, other].map((server) => server.kill('SIGTERM')));
  const lock = join(replica.dir, 'HEAD.lock');
  writeFileSync(lock, '');
  await node.start();
  expect(existsSync(lock)).toBe(true);
  await cluster.coordinator.start();
  const tip = await push(client, 'three');
  expect(existsSync(lock)).toBe(false);
  await untilOnDisk(replica, MAIN, tip);
});

test('a replica whose locks cannot be cleared, as on a read-only disk, still serves reads', async () => {
  const { name, commits } = await cluster.seed();
  await cluster.settled(name);
  const [node] = cluster.nodes;
  await Promise.all([cluster.coordinator, ...cluster.nodes].map((server) => server.kill('SIGTERM')));
  await node.start();
  const { sprung } = await node.trap('before', POINTS.Folder.clearLocks, 'fail');
  await cluster.coordinator.start();
  expect(await cluster.refs(name)).toEqual({ [MAIN]: commits[1] });
  await sprung;
  await node.kill();
});

test('a replica that is 1,000 pushes behind rejoins while pushes go on', { timeout: 600_000 }, async () => {
  const { name, path, client, commits } = await cluster.seed();
  const [replica] = await cluster.settled(name);
  const { generation } = await cluster.ok('GET', path);
  await cluster.nodes[0].kill();
  for (let count = 0, parent = commits[1]; count < 1000; count++) {
    const { oid, pack } = change({ parent });
    expect(await rawPush(cluster, name, [[parent, oid, MAIN]], pack)).toEqual(['unpack ok', `ok ${MAIN}`]);
    parent = oid;
  }
  expect((await cluster.ok('GET', path)).generation).toBe(generation + 1000);
  await client.git('pull', '-q', '--ff-only', 'origin', 'main');

  let tip;
  let pushes = 0;
  let last = Number.POSITIVE_INFINITY;
  const pushing = (async () => {
    while (pushes < last) tip = await push(client, `meanwhile ${++pushes}`);
  })();
  try {
    await cluster.nodes[0].start();
    await until('it has a push that was made since', async () => {
      const text = await replica.git('log', '-1', '--format=%s', MAIN);
      return text.startsWith('meanwhile');
    });
    // That push may have come with a copy, during a round that the node has no part in. Such a round could not be
    // confirmed once a second node is gone.
    const { sprung } = await cluster.nodes[0].trap('before', POINTS.TransactionManager.precommit, 'watch');
    await until('it votes again', () => Promise.race([sprung, false]));
    // From here on, no push succeeds without it.
    await cluster.nodes[1].kill();
  } finally {
    last = pushes + 3;
    await pushing;
  }
  await untilOnDisk(replica, MAIN, tip);
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, await cluster.refs(name));
});

describe('a disk that takes no writes takes its node out of the vote, and nothing else', () => {
  async function check(complaint, breakDisk, mendDisk) {
    const [busy, quiet] = [await cluster.seed(), await cluster.seed()];
    const [replica] = await cluster.settled(busy.name);
    await cluster.settled(quiet.name);
    const [node, ...others] = cluster.nodes;
    await breakDisk(node);
    await push(busy.client, 'small');
    const tip = await push(busy.client, randomBytes(2 ** 20));
    await until('the node has noticed', () => node.logs.some(({ msg }) => complaint.test(msg)));
    await until('the coordinator has heard', async () => (await cluster.ok('GET', '/cluster')).nodes[0].writeProblem);
    await cluster.ok('POST', '/repos', { name: `${busy.name}-new` });
    expect(await replica.git('rev-parse', MAIN)).toBe(busy.commits[1]);

    await others[0].kill();
    const { body } = await write(cluster, busy.path, 'refs/tags/v1', 'main');
    expect(body.error).toMatchObject({ code: 'no_quorum', message: expect.stringMatching(complaint) });
    await others[1].kill();
    const clone = await Repo.clone(cluster.dir, cluster.gitUrl(quiet.name));
    expect(await clone.git('rev-parse', 'HEAD')).toBe(quiet.commits[1]);

    await mendDisk(node);
    await revive(cluster);
    await untilOnDisk(replica, MAIN, tip);
    await expectOnEveryDisk(cluster, busy.name, { [MAIN]: tip });
  }

  test('when it is full', () => {
    const restartWith = (env) => async (node) => {
      node.env = { ...node.env, ...env };
      await node.restart();
      await revive(cluster);
      // After a quick restart, the coordinator may still go by the last process's health check.
      await until('the coordinator has heard', async () => {
        const [{ healthy, writeProblem }] = (await cluster.ok('GET', '/cluster')).nodes;
        return healthy && Boolean(writeProblem) === Boolean(env.COMITIA_MIN_FREE_SPACE);
      });
    };
    const [full, roomy] = ['1000TB', ''].map((size) => restartWith({ COMITIA_MIN_FREE_SPACE: size }));
    return check(/its disk is full/, full, roomy);
  });

  const limitFiles = (bytes) => async (node) =>
    expect((await run('prlimit', ['--pid', `${node.pid}`, `--fsize=${bytes}:`])).code).toBe(0);

  testNeeding('prlimit')('when writes begin to fail under the running node', () =>
    check(/its disk cannot be written/, limitFiles(0), limitFiles('unlimited')),
  );

  testNeeding('prlimit')(
    "a replica that cannot write Git's files leaves the reads to the others, and loses nothing",
    async () => {
      const [node, ...others] = cluster.nodes;
      const [checkpoint] = await holdCheckpoints([node]);
      await holdPacking(cluster);
      const { name, commits } = await cluster.seed();
      await limitFiles(0)(node);
      checkpoint.release();
      for (let reads = 0; reads < 6; reads++) {
        expect((await cluster.ok('GET', `/repos/${name}/commits`)).commits[0].oid).toBe(commits[1]);
      }
      await Promise.all(others.map((other) => other.kill()));
      await limitFiles('unlimited')(node);
      const clone = await until('it serves reads again', () => Repo.clone(cluster.dir, cluster.gitUrl(name)));
      expect(await clone.git('rev-parse', 'HEAD')).toBe(commits[1]);
      await revive(cluster);
    },
  );

  testNeeding('prlimit')('a replica whose journal cannot drop its records still serves reads', async () => {
    const [node, ...others] = cluster.nodes;
    const checkpoint = await node.trap('before', POINTS.Maintenance.checkpoint, 'hold');
    await checkpoint.sprung;
    const { name, path, commits } = await cluster.seed();
    const { id } = await cluster.ok('GET', path);
    await limitFiles(0)(node);
    checkpoint.release();
    await until('the checkpoint has failed', () =>
      node.logs.some(({ msg, repo }) => msg === 'maintenance failed' && repo === id),
    );
    await Promise.all(others.map((other) => other.kill()));
    const clone = await Repo.clone(cluster.dir, cluster.gitUrl(name));
    expect(await clone.git('rev-parse', 'HEAD')).toBe(commits[1]);

    const synced = await node.trap('after', POINTS.Journal.checkpoint, 'watch', { matching: id });
    await limitFiles('unlimited')(node);
    await synced.sprung;
    await revive(cluster);
  });
});
