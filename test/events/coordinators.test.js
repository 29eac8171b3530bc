import { afterAll, beforeAll, expect } from 'vitest';
import { apiRepository } from '../content/harness.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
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
