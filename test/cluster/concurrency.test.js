import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: ['--max-waiting-writes', '40'] });
});
afterAll(() => cluster.stop());

const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
const write = (path, ...updates) => cluster.api('POST', `${path}/refs`, { updates });

/** Sends the writes while a round is held, so that they all wait for the next one. */
async function inOneRound(path, writes, whileWaiting = async () => {}) {
  const hold = await cluster.coordinator.trap('after', POINTS.Round.commit, 'hold');
  const first = write(path, { ref: 'refs/tags/first', new: 'main' });
  await hold.sprung;
  const answers = [];
  for (const send of writes) {
    const queued = await cluster.coordinator.trap('before', POINTS.WriteQueue.add, 'watch');
    answers.push(send());
    await queued.sprung;
  }
  await whileWaiting();
  hold.release();
  await first;
  return Promise.all(answers);
}

describe('of ten clients that race for one ref, exactly one wins', () => {
  test.each([
    ['to create it', () => ZERO, 'refs/heads/prize'],
    ['to swap it', (commits) => commits[1], 'refs/heads/main'],
  ])('%s through the API', async (_, oldOf, ref) => {
    const { name, path, client, commits } = await cluster.seed();
    const values = [];
    for (let index = 0; index < 10; index++) values.push(await client.commit(`racer ${index}`));
    await client.git('push', 'origin', 'main:all');
    const answers = await times(10, (index) => write(path, { ref, old: oldOf(commits), new: values[index] }));
    expect(answers.map((answer) => answer.status).sort()).toEqual([200, ...Array(9).fill(409)]);
    const winner = values[answers.findIndex((answer) => answer.status === 200)];
    for (const { body } of answers)
      if (body.error)
        expect(body.error).toMatchObject({ code: 'conflict', ref, expected: oldOf(commits), actual: winner });
    await expectOnEveryDisk(cluster, name, {
      'refs/heads/main': commits[1],
      'refs/heads/all': values[9],
      [ref]: winner,
    });
  });

  test.each(['prize', 'main'])('by pushing to %s', async (branch) => {
    const { name, commits } = await cluster.seed();
    const clients = await times(10, () => Repo.clone(cluster.dir, cluster.gitUrl(name)));
    const values = await times(10, (index) => clients[index].commit(`racer ${index}`));
    const results = await times(10, (index) => clients[index].try('push', 'origin', `main:refs/heads/${branch}`));
    const winners = values.filter((_, index) => results[index].code === 0);
    expect(winners).toHaveLength(1);
    await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1], [`refs/heads/${branch}`]: winners[0] });
  });
});

test('sixteen writers on their own branches all succeed, and no repair runs', async () => {
  const { name, commits } = await cluster.seed();
  const repairs = await cluster.repairs();
  const tips = await times(16, async (writer) => {
    const client = await Repo.clone(cluster.dir, cluster.gitUrl(name));
    let tip;
    for (let index = 0; index < 6; index++) {
      tip = await client.commit(`writer ${writer}, commit ${index}`);
      await client.git('push', 'origin', `main:refs/heads/writer-${writer}`);
    }
    return [`refs/heads/writer-${writer}`, tip];
  });
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1], ...Object.fromEntries(tips) });
  expect(await cluster.repairs()).toBe(repairs);
});

test('waiting writes go in one round, each judged on top of those before it', async () => {
  const { name, path, commits } = await cluster.seed();
  const [a, b] = commits;
  const answers = await inOneRound(path, [
    () => write(path, { ref: 'refs/heads/x', old: ZERO, new: a }),
    () => write(path, { ref: 'refs/heads/x', old: ZERO, new: b }),
    () => write(path, { ref: 'refs/heads/x', old: a, new: b }),
    () => write(path, { ref: 'refs/heads/x/y', new: a }),
    () => write(path, { ref: 'refs/heads/copy', new: 'x' }, { ref: 'refs/heads/x', new: ZERO }),
    () => write(path, { ref: 'refs/heads/x/y', new: a }),
  ]);
  expect(answers.map((answer) => answer.status)).toEqual([200, 409, 200, 409, 200, 200]);
  const { entries } = await cluster.ok('GET', `${path}/log?after=3&limit=1`);
  expect(entries.map(({ generation, index }) => [generation, index])).toEqual([
    [4, 0],
    [4, 1],
    [4, 2],
    [4, 3],
  ]);
  await expectOnEveryDisk(cluster, name, {
    'refs/heads/main': b,
    'refs/tags/first': b,
    'refs/heads/copy': b,
    'refs/heads/x/y': a,
  });
});

/** Has every node answer as release 0.1.0 does when `git update-ref` refuses the second write of a round. */
function objectTo(ref) {
  const objection = { matching: ref, code: 'unavailable', details: { reason: 'objection', subtransaction: 1 } };
  return Promise.all(cluster.nodes.map((node) => node.trap('before', POINTS.Journal.precommit, 'fail', objection)));
}

test('a write that the nodes object to at precommit fails alone', async () => {
  const { path, commits } = await cluster.seed();
  const writes = ['one', 'locked', 'three'].map(
    (branch) => () => write(path, { ref: `refs/heads/${branch}`, new: commits[0] }),
  );
  const answers = await inOneRound(path, writes, () => objectTo('refs/heads/locked'));
  expect(answers.map((answer) => answer.status)).toEqual([200, 503, 200]);
  expect(answers[1].body.error.message).toContain('injected fault');
  expect((await writes[1]()).status).toBe(200);
});

test("a replica's objection is not held against a write of a later round", async () => {
  const { name, path, commits } = await cluster.seed();
  const [repaired, unrepaired, late] = cluster.nodes;
  const writes = ['one', 'locked', 'three'].map(
    (branch) => () => write(path, { ref: `refs/heads/${branch}`, new: commits[0] }),
  );
  let stalling;
  const answers = await inOneRound(path, writes, async () => {
    await cluster.settled(name);
    await objectTo('refs/heads/locked');
    const firstObjection = await repaired.trap('before', POINTS.TransactionManager.precommit, 'hold');
    const lateObjection = await late.trap('before', POINTS.TransactionManager.precommit, 'hold');
    const repair = await unrepaired.trap('before', POINTS.TransactionManager.fenceAndReport, 'hold');
    const nextRound = await cluster.coordinator.trap('before', POINTS.Round.vote, 'watch', {
      skip: 1,
    });
    // The next round begins without one replica, and then loses the late one, so it has no quorum.
    stalling = Promise.all([firstObjection.sprung, lateObjection.sprung]).then(async () => {
      firstObjection.release();
      await nextRound.sprung;
      lateObjection.release();
      await repair.sprung;
      repair.release();
    });
  });
  await stalling;
  expect(answers.map((answer) => answer.status)).toEqual([200, 503, 200]);
});

test('a write on which the replicas do not agree fails alone', async () => {
  const { name, path, commits } = await cluster.seed();
  const replicas = await cluster.settled(name);
  const lonely = await replicas[0].git('hash-object', '-w', '--stdin', { input: 'on one replica only' });
  await cluster.nodes[2].kill();
  const answers = await inOneRound(path, [
    () => write(path, { ref: 'refs/tags/one', new: commits[0] }),
    () => write(path, { ref: 'refs/tags/disputed', new: lonely }),
    () => write(path, { ref: 'refs/tags/three', new: commits[0] }),
  ]);
  await cluster.nodes[2].start();
  expect(answers.map((answer) => answer.status)).toEqual([200, 503, 200]);
  expect(answers[1].body.error.message).toMatch(/node-1, node-2 do not agree.*node-3/);
  const refs = {
    'refs/heads/main': commits[1],
    'refs/tags/first': commits[1],
    'refs/tags/one': commits[0],
    'refs/tags/three': commits[0],
  };
  await expectOnEveryDisk(cluster, name, refs);
});

test('past the limit of waiting writes, the refusal names it', async () => {
  const { path } = await cluster.seed();
  const create = (index) => () => write(path, { ref: `refs/tags/t${index}`, new: 'main' });
  const answers = await inOneRound(
    path,
    Array.from({ length: 40 }, (_, index) => create(index)),
    async () => {
      const { status, body, headers } = await create('extra')();
      expect([status, body.error.code, headers.get('retry-after')]).toEqual([429, 'overloaded', '1']);
      expect(body.error.message).toContain('40 waiting writes');
    },
  );
  expect(answers.every((answer) => answer.status === 200)).toBe(true);
});

test('a slow replica trails without holding anyone up, is never read, and needs no repair', async () => {
  const { name, client } = await cluster.seed();
  const repairs = await cluster.repairs();
  const slow = await cluster.nodes[0].trap('before', POINTS.TransactionManager.vote, 'hold');
  let tip;
  for (let index = 0; index < 8; index++) {
    // Each thin pack builds on the one before, which the slow replica does not have yet.
    tip = await client.commit(`${'a long line that stays the same\n'.repeat(100)}${index}`);
    await client.git('push', 'origin', 'main');
    expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': tip });
  }
  await slow.sprung;
  slow.release();
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': tip });
  expect(await cluster.repairs()).toBe(repairs);
});

test('no reader sees half of an atomic update', async () => {
  const { name, path, client, commits } = await cluster.seed();
  const flip = (value) =>
    write(path, ...Array.from({ length: 50 }, (_, index) => ({ ref: `refs/tags/t${index}`, new: value })));
  await flip(commits[0]);
  let flipping = true;
  const seen = new Set();
  const listings = [
    async () =>
      Object.entries(await cluster.refs(name)).flatMap(([ref, oid]) => (ref.startsWith('refs/tags/') ? oid : [])),
    ...[0, 2].map(
      (version) => async () =>
        (await client.git('-c', `protocol.version=${version}`, 'ls-remote', '--tags', 'origin')).match(/^\w+/gm),
    ),
  ];
  const reading = listings.map(async (list) => {
    while (flipping) {
      const values = await list();
      expect(values).toEqual(Array(50).fill(values[0]));
      seen.add(values[0]);
    }
  });
  try {
    for (let index = 0; index < 60 || (seen.size < 2 && index < 1000); index++) await flip(commits[index % 2]);
  } finally {
    flipping = false;
  }
  await Promise.all(reading);
  expect(seen.size).toBe(2);
});

test('reads are spread over the replicas', async () => {
  const { path } = await cluster.seed();
  const served = new Set();
  for (const node of cluster.nodes) {
    const { sprung } = await node.trap('before', POINTS.TransactionManager.read, 'watch');
    void sprung.then(() => served.add(node.name));
  }
  for (let read = 0; read < 200 && served.size < 3; read++) await cluster.ok('GET', `${path}/commits`);
  expect(served.size).toBe(3);
});

test('a read moves to another replica when its node dies before the first byte', async () => {
  const { name, commits } = await cluster.seed();
  const [victim] = cluster.nodes;
  await victim.trap('before', POINTS.TransactionManager.read, 'kill');
  for (let read = 0; read < 200 && victim.isRunning; read++) {
    expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('rev-parse', 'HEAD')).toBe(commits[1]);
  }
  expect(victim.isRunning).toBe(false);
  await victim.start();
});
