import pg from 'pg';
import { afterAll, beforeAll, expect } from 'vitest';
import { apiRepository } from '../content/harness.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { clientOf } from './harness.js';
import { eventsOf, Receiver, tag } from './receiver.js';

const test = testNeeding('postgres');
let postgres;
let cluster;
let both;

beforeAll(async () => {
  postgres = await Postgres.start();
  if (!postgres) return;
  cluster = await Cluster.start({ store: await postgres.database() });
  both = [cluster.coordinator, await cluster.startCoordinator()];
});
afterAll(async () => {
  await cluster?.stop();
  await postgres?.stop();
});

test('a long poll wakes for a write through another coordinator', async () => {
  const { name, path } = await cluster.seed();
  const trap = await both[1].trap('before', POINTS.LogWatch.wait, 'watch');
  const polling = cluster.ok('GET', `${path}/log?after=2&wait=300`, undefined, {}, both[1]);
  await trap.sprung;
  await tag(cluster, name, 'news', both[0]);
  expect((await polling).entries).toMatchObject([{ generation: 3, updates: [{ ref: 'refs/tags/news' }] }]);
});

test('twenty commits through two coordinators all land, and are delivered in order', async (context) => {
  const receiver = await Receiver.start(cluster, context, ['**']);
  const repo = await apiRepository(cluster);
  const paths = Array.from({ length: 20 }, (_, n) => `file-${n}`);
  const answers = await Promise.all(
    paths.map((path, n) => repo.tryCommit([{ path, content: path }], {}, {}, both[n % 2])),
  );
  expect(answers.map(({ status, body }) => body.error ?? status)).toEqual(paths.map(() => 201));
  expect(await repo.paths()).toEqual(paths.toSorted());
  expect((await repo.get('commits')).commits).toHaveLength(20);
  expect(await receiver.has(21)).toEqual(await eventsOf(cluster, repo.name));
});

const clientAt = ({ address }) => clientOf({ url: `http://${address}` });

test('the feed has each write once and in order, whichever coordinators write and read', async () => {
  const clients = both.map(clientAt);
  const names = ['a', 'b', 'c', 'd'].map((name) => `busy/${name}`);
  const { resume } = await clients[0].events({ from: 'now' });
  const read = async (first) => {
    const events = [];
    for (let cursor = resume, turn = first; events.length < names.length * 16; turn++) {
      const { value: page } = await clients[turn % 2]
        .events({ prefix: 'busy/', cursor, wait: 300, limit: 7 })
        .pages()
        .next();
      events.push(...page.events);
      cursor = page.resume;
    }
    return events;
  };
  const write = async (name, n) => {
    await clients[n % 2].createRepository({ name });
    const rule = (index) => clients[index % 2].changeProtections(name, { add: [{ pattern: `refs/${index}` }] });
    for (let index = 0; index < 15; index++) await rule(index);
  };
  const [events, others] = await Promise.all([read(0), read(1), ...names.map(write)]);
  expect(others).toEqual(events);
  for (const name of names) {
    const { entries } = await clients[0].log(name);
    expect(events.filter(({ repo }) => repo === name)).toEqual(entries.map((entry) => ({ ...entry, repo: name })));
  }
});

test('a coordinator that pauses while it fills the feed repeats nothing, and hides nothing', async () => {
  const [paused, other] = both.map(clientAt);
  const { resume } = await other.events({ from: 'now' });
  const trap = await both[0].trap('before', POINTS.Feed.append, 'hold');
  await other.createRepository({ name: 'late/a' });
  const late = Promise.resolve(paused.events({ cursor: resume }));
  await trap.sprung;
  await other.createRepository({ name: 'late/b' });
  const page = await other.events({ cursor: resume });
  expect(page.events.map(({ repo }) => repo).sort()).toEqual(['late/a', 'late/b']);
  trap.release();
  expect((await late).events).toEqual(page.events);
  expect((await other.events({ cursor: page.resume })).events).toEqual([]);
});

test('a decision that commits after a later decision is not skipped', async ({ onTestFinished }) => {
  const client = clientAt(both[0]);
  const slow = await client.createRepository({ name: 'order/slow' });
  const { resume } = await client.events({ from: 'now' });
  // The trigger stops this repository's decisions after they have written their rows.
  const gate = new pg.Client(cluster.store);
  await gate.connect();
  onTestFinished(() => gate.end());
  await gate.query(`select pg_advisory_lock(7);
    create function wait() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock(7); return null; end';
    create trigger slow after insert on log for each row when (new.repo = '${slow.id}') execute function wait()`);
  const writing = client.updateRepository(slow.name, { defaultBranch: 'other' });
  const waiting = "select from pg_locks where locktype = 'advisory' and objid = 7 and not granted";
  await until('the decision waits', async () => (await gate.query(waiting)).rowCount > 0);
  await client.createRepository({ name: 'order/quick' });
  const page = await client.events({ cursor: resume });
  expect(page.events).toMatchObject([{ repo: 'order/quick' }]);
  await gate.query('select pg_advisory_unlock(7)');
  await writing;
  expect((await client.events({ cursor: page.resume })).events).toMatchObject([{ repo: slow.name, type: 'head' }]);
});

test('when the coordinator that sends dies, the other goes on', async (context) => {
  const { name } = await cluster.seed();
  const receiver = await Receiver.start(cluster, context, [name]);
  receiver.answer = ({ generation }) => (generation === 4 ? new Promise(() => {}) : 200);
  const traps = await Promise.all(both.map((each) => each.trap('before', POINTS.Deliveries.entryOf, 'watch')));
  for (const label of [1, 2, 3, 4]) await tag(cluster, name, label);
  const sender = await Promise.race(traps.map((trap, index) => trap.sprung.then(() => index)));
  await until('the second delivery hangs', () => receiver.attempts.length >= 2);
  await both[sender].kill();
  cluster.coordinator = both[1 - sender];
  receiver.answer = () => 200;
  await tag(cluster, name, 5);
  expect(await receiver.has(5)).toEqual(await eventsOf(cluster, name, 2));
});
