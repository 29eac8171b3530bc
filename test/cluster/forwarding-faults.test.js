import { randomBytes } from 'node:crypto';
import { afterAll, afterEach, beforeAll, describe, expect } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { Pair } from '../helpers/pair.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';

const test = testNeeding('postgres');
const DECIDE = POINTS.SqlStore.decide;
const MAIN = 'refs/heads/main';

let pair;
let cluster;
let writer;
let sender;
beforeAll(async () => {
  pair = await Pair.start();
  ({ cluster, writer, sender } = pair ?? {});
});
afterEach(() => pair?.reunite());
afterAll(() => pair?.stop());

const post = (via, path, body) => cluster.api('POST', path, body, {}, via);

/** Each returns the value that `main` is to have, and the way to send the write, which says whether it succeeded. */
const WRITES = {
  'ref write': ({ path, commits }) => {
    const updates = [{ ref: MAIN, old: commits[1], new: commits[0] }];
    return { tip: commits[0], send: async () => (await post(sender, `${path}/refs`, { updates })).status === 200 };
  },
  'small push': (seeded) => preparePush(seeded, 10),
  'large push': (seeded) => preparePush(seeded, 300_000),
};

async function preparePush({ name, client }, bytes) {
  const tip = await client.commit(randomBytes(bytes));
  return { tip, send: async () => (await client.try('push', pair.gitUrl(name, sender), 'main')).code === 0 };
}

async function expectInLog({ path }, count) {
  expect((await cluster.ok('GET', `${path}/log?after=2`)).entries).toHaveLength(count);
}

describe.each(['kill', 'freeze'])('a forwarded write applies once, and succeeds, if the writer meets a %s', (fate) => {
  const cases = ['before', 'after'].flatMap((at) => Object.keys(WRITES).map((kind) => [at, kind]));
  test.each(cases)('%s the decision of a %s', async (at, kind) => {
    const seeded = await cluster.seed();
    const { tip, send } = await WRITES[kind](seeded);
    const { sprung } = await writer.trap(at, DECIDE, fate);
    const [succeeded] = await Promise.all([send(), sprung]);
    expect(succeeded).toBe(true);
    await pair.reunite();
    await expectOnEveryDisk(cluster, seeded.name, { [MAIN]: tip });
    await expectInLog(seeded, 1);
    await cluster.tidy();
  });
});

test('a push whose answer died with the writer still reports the ref that was refused', async () => {
  const { name, client } = await cluster.seed();
  const tip = await client.commit('three');
  await writer.trap('after', DECIDE, 'kill');
  const { stdout } = await client.try('push', '--porcelain', pair.gitUrl(name, sender), 'main', 'main:main/below');
  expect(stdout.match(/^[ !]\t\S+/gm)).toEqual([` \t${MAIN}:${MAIN}`, `!\t${MAIN}:${MAIN}/below`]);
  await pair.reunite();
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

test('a commit whose answer died with the writer is made once', async () => {
  const seeded = await cluster.seed();
  await writer.trap('after', DECIDE, 'kill');
  const author = { name: 'Test', email: 'test@example.com' };
  const commit = { branch: 'main', message: 'new', author, files: [{ path: 'new', content: 'text' }] };
  const { status, body } = await post(sender, `${seeded.path}/commits`, commit);
  expect(status).toBe(201);
  await pair.reunite();
  await expectOnEveryDisk(cluster, seeded.name, { [MAIN]: body.commit });
  await expectInLog(seeded, 1);
});

describe('when the sender of a large push dies', () => {
  test.each([
    { step: 'before the vote', method: POINTS.Writer.runRound, applies: false },
    { step: 'before the decision', method: DECIDE, applies: true },
  ])('$step, the writer goes on with other writes', async ({ method, applies }) => {
    const seeded = await cluster.seed();
    const { name, path, commits } = seeded;
    const { epoch } = await pair.stored(name);
    const { tip, send } = await preparePush(seeded, 300_000);
    const { sprung, release } = await writer.trap('before', method, 'hold');
    const sent = send();
    await sprung;
    await sender.kill();
    expect(await sent).toBe(false);
    const next = post(writer, `${path}/refs`, { updates: [{ ref: 'refs/heads/next', old: ZERO, new: commits[0] }] });
    release();
    expect((await next).status).toBe(200);
    await expectOnEveryDisk(cluster, name, { [MAIN]: applies ? tip : commits[1], 'refs/heads/next': commits[0] });
    for (const replica of await cluster.settled(name)) expect(await replica.has(tip)).toBe(applies);
    expect((await pair.stored(name)).epoch).toBe(epoch);
    await cluster.tidy();
  });
});

test('a writer whose store is silent loses the repository to the sender', async () => {
  const seeded = await cluster.seed();
  const { tip, send } = WRITES['ref write'](seeded);
  const held = [await writer.trap('before', DECIDE, 'hold')];
  const sent = send();
  await held[0].sprung;
  held.push(await writer.trap('before', POINTS.SqlStore.ping, 'hold'));
  expect(await sent).toBe(true);
  expect((await pair.stored(seeded.name)).writer).toBe(sender.address);
  for (const { release } of held) release();
  await expectOnEveryDisk(cluster, seeded.name, { [MAIN]: tip });
  await expectInLog(seeded, 1);
});

test('a writer that is told to stop fails none of the writes that are forwarded to it', async () => {
  const { name, path, commits } = await cluster.seed();
  const refs = { [MAIN]: commits[1] };
  const failures = [];
  let [serial, last] = [0, 5000];
  const client = async () => {
    while (serial < last) {
      const ref = `refs/heads/${++serial}`;
      const { body } = await post(sender, `${path}/refs`, { updates: [{ ref, old: ZERO, new: commits[0] }] });
      if (body.error) failures.push(body.error);
      refs[ref] = commits[0];
    }
  };
  const clients = Promise.all(Array.from({ length: 8 }, client));
  await until('writes are under way', () => serial > 30);
  const ended = await writer.kill('SIGTERM');
  last = serial + 30;
  await clients;
  expect({ ended, failures }).toEqual({ ended: [0, null], failures: [] });
  await pair.reunite();
  await expectOnEveryDisk(cluster, name, refs);
});
