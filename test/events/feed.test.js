import { copyFileSync, existsSync, rmSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { clientOf, holderOf, outline, refusal } from './harness.js';

let cluster;
let root;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1 });
  root = clientOf(cluster);
});
afterAll(() => cluster?.stop());

const now = async (client) => (await client.events({ from: 'now' })).resume;
const gap = (reason) => ({ code: 'feed_gap', details: { reason } });

test('the feed has the log of each repository with the prefix, in pages of any size', async () => {
  const { name, path } = await cluster.seed();
  await root.createRepository({ name: 'elsewhere' });
  // Together these two entries are over the size of a page.
  for (const letter of ['a', 'b']) {
    const refs = Array.from({ length: 3000 }, (_, n) => `refs/tags/${letter.repeat(100)}${n}`);
    await cluster.ok('POST', `${path}/refs`, { updates: refs.map((ref) => ({ ref, new: 'main' })) });
  }
  await root.changeProtections(name, { add: [{ pattern: 'refs/tags/*' }] });
  const expected = (await root.log(name)).entries.map((entry) => ({ ...entry, repo: name }));
  for (const [limit, sizes] of [
    [1, [1, 1, 1, 1, 1]],
    [100, [4, 1]],
  ]) {
    const pages = [];
    for await (const { events } of root.events({ prefix: name, limit }).pages()) if (events.length) pages.push(events);
    expect(pages.map(({ length }) => length)).toEqual(sizes);
    expect(pages.flat()).toEqual(expected);
  }
  const { resume } = await root.events({ prefix: name, limit: 2 });
  expect((await root.events({ prefix: name, cursor: resume })).events).toEqual([]);
});

test('a long poll wakes for its own prefix, and a follower goes on from where it was', async () => {
  const cursors = [];
  const events = root.followEvents({ prefix: 'live/', onPage: ({ resume }) => cursors.push(resume) });
  const trap = await cluster.coordinator.trap('before', POINTS.FeedWatch.wait, 'watch');
  const first = events.next();
  await trap.sprung;
  for (const name of ['lively', 'live/a']) await root.createRepository({ name });
  expect((await first).value).toMatchObject({ type: 'create', repo: 'live/a' });
  await root.deleteRepository('live/a');
  expect((await events.next()).value).toMatchObject({ type: 'delete', repo: 'live/a' });
  await events.return();
  expect(outline((await root.events({ prefix: 'live/', cursor: cursors.at(-1) })).events)).toEqual(['delete live/a']);
});

test('a reader gets the writes made in its scope, and learns no name outside it', async () => {
  const reader = await holderOf(cluster, 'read', ['team/**']);
  const cursor = await now(reader);
  const { id } = await root.createRepository({ name: 'secret-a' });
  const byId = await holderOf(cluster, 'read', [`id:${id}`]);
  const names = ['team/a', 'team/b', 'secret-b'].map((name) => ({ name }));
  for (const change of [{ public: true }, ...names, { defaultBranch: 'secret-c' }])
    await root.updateRepository(`id:${id}`, change);

  const { events } = await reader.events({ cursor });
  expect(events.map(({ repo, name, previousName }) => [repo, name, previousName])).toEqual([
    ['team/a', 'team/a', undefined],
    ['team/b', 'team/b', 'team/a'],
    ['team/b', undefined, 'team/b'],
  ]);
  expect(JSON.stringify(events)).not.toContain('secret');
  expect((await reader.events({ cursor, prefix: 'secret' })).events).toEqual([]);
  expect((await byId.events({ cursor })).events).toHaveLength(6);
  const all = await root.events({ cursor, prefix: 'team/' });
  expect(outline(all.events)).toEqual(['rename team/a', 'rename team/b', 'rename secret-b']);
});

test("a name's new owner gets nothing of the old owner's, but a follower may replace its token", async () => {
  const cursor = await now(await holderOf(cluster, 'read', ['reused/**']));
  const foreignCursor = await now(await holderOf(cluster, 'read', ['foreign/**']));
  for (const name of ['reused/deleted', 'reused/moved', 'reused/kept']) await root.createRepository({ name });
  await root.deleteRepository('reused/deleted');
  await root.updateRepository('reused/moved', { name: 'moved' });
  const successor = await holderOf(cluster, 'read', ['reused/**']);
  for (const query of [{}, { cursor: foreignCursor }])
    expect(outline((await successor.events(query)).events)).toEqual(['create reused/kept']);
  expect(outline((await successor.events({ cursor })).events).sort()).toEqual([
    ...['create reused/deleted', 'create reused/kept', 'create reused/moved'],
    ...['delete reused/deleted', 'rename reused/moved'],
  ]);
});

test.each([true, false])('a purge leaves the deletion, whether the feed had it (%s) or not', async (wasFed) => {
  const reader = await holderOf(cluster, 'read', ['purged/**']);
  const { id, name } = await root.createRepository({ name: 'purged/a' });
  const cursor = await now(reader);
  await root.updateRepository(name, { defaultBranch: 'secret' });
  await root.deleteRepository(name);
  if (wasFed) await now(reader);
  await root.purgeRepository(`id:${id}`);
  const { events } = await reader.events({ cursor });
  expect(events).toMatchObject([{ repoId: id, repo: name, type: 'delete', purged: true }]);
});

test.each(['prefix=team/**', 'prefix=%00', 'cursor=abc', 'from=yesterday', 'wait=-1'])(
  '%s is refused',
  async (query) => {
    expect((await cluster.api('GET', `/events?${query}`)).body.error.code).toBe('invalid');
  },
);

test('the command line prints events, and goes on from a cursor', async () => {
  await root.createRepository({ name: 'cli/a' });
  const { resume } = JSON.parse((await cluster.cli('events', 'cli/', '--json')).stdout);
  await root.updateRepository('cli/a', { name: 'cli/b' });
  const { stdout } = await cluster.cli('events', 'cli/', '--cursor', resume);
  expect(stdout).toMatch(/^TIME .*\n\S+ +cli\/a +rename +admin +name cli\/b\n$/);
});

test('a cursor from before the store went back in time is refused, also once its number is in use again', async () => {
  const copyStore = async (from, to) => {
    await cluster.coordinator.kill('SIGTERM');
    for (const suffix of ['', '-wal', '-shm']) {
      rmSync(to + suffix, { force: true });
      if (existsSync(from + suffix)) copyFileSync(from + suffix, to + suffix);
    }
    await cluster.coordinator.start();
  };
  await root.createRepository({ name: 'back/a' });
  const kept = await now(root);
  await copyStore(cluster.store, `${cluster.store}.saved`);
  await root.updateRepository('back/a', { defaultBranch: 'lost' });
  const lost = await now(root);
  await copyStore(`${cluster.store}.saved`, cluster.store);

  await expect(root.events({ cursor: lost })).rejects.toMatchObject(gap('rolled_back'));
  await until('the store has recovered the write', () => root.refs('back/a'));
  expect(outline((await root.events({ cursor: kept })).events)).toEqual(['recover back/a']);
  await expect(root.followEvents({ cursor: lost }).next()).rejects.toMatchObject(gap('rolled_back'));
});

test('a cursor expires with the events after it, but not while nothing happens', async ({ onTestFinished }) => {
  const brief = await Cluster.start({ nodes: 1, args: ['--retention', '500ms'] });
  onTestFinished(() => brief.stop());
  const client = clientOf(brief);
  const expired = (name) => until('its log has expired', async () => (await client.log(name)).entries.length === 0);
  const early = await now(client);
  await client.createRepository({ name: 'a' });
  const idle = await now(client);
  await expired('a');
  await expect(client.events({ cursor: early })).rejects.toMatchObject({
    ...refusal('feed_gap', 'from=now'),
    ...gap('expired'),
  });
  expect((await client.events({ cursor: idle })).events).toEqual([]);

  // This entry leaves the log before the feed has it.
  const trap = await brief.coordinator.trap('before', POINTS.Deliveries.unannounced, 'hold');
  await trap.sprung;
  await client.updateRepository('a', { defaultBranch: 'other' });
  await expired('a');
  trap.release();
  await expect(client.events({ cursor: idle })).rejects.toMatchObject(gap('expired'));
  expect((await client.events()).events).toEqual([]);
});
