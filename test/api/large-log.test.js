import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Client } from '../../dist/client/index.js';
import { deferred } from '../../dist/common/async.js';
import { Receiver, signatureOf, tag } from '../events/receiver.js';
import { object, packOf } from '../git/helpers/pack.js';
import { rawPush } from '../git/helpers/wire.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';

/** With these names, an entry is larger than the store returns at once. */
const COUNT = 2500;
const FOLDER = Array(4).fill('é'.repeat(100)).join('/');
const WHO = 'A <a@example.com> 1 +0000';

let cluster;
let repo;
const written = [];

async function writeMany({ path, commits }, label) {
  const updates = Array.from({ length: COUNT }, (_, index) => ({
    ref: `refs/${label}/${FOLDER}/${index}`,
    old: ZERO,
    new: commits[1],
  }));
  const { transaction } = await cluster.ok('POST', `${path}/refs`, { updates });
  return { updates, transaction };
}

beforeAll(async () => {
  cluster = await Cluster.start();
  repo = await cluster.seed();
  for (const label of ['a', 'b']) written.push(await writeMany(repo, label));
  await tag(cluster, repo.name, 'last');
});
afterAll(() => cluster.stop());

test('a page ends with the generation that fills it, and a follower gets every update', async () => {
  const first = await cluster.ok('GET', `${repo.path}/log`);
  expect(first.entries.map(({ generation }) => generation)).toEqual([1, 2, 3]);
  expect(Object.keys(first.entries[2]).sort().join(' ')).toBe('actor generation index repoId time type updates');
  const followed = [];
  for await (const entry of new Client({ url: cluster.url, token: TOKEN }).follow(repo.name, { after: 2 })) {
    if (entry.generation === 5) break;
    followed.push(entry.updates);
  }
  expect(followed).toEqual(written.map(({ updates }) => updates));
});

test('the command line prints all pages as one body, or as one table', async () => {
  const { entries } = JSON.parse((await cluster.cli('repo', 'log', repo.name, '--json')).stdout);
  expect(entries.map(({ updates }) => updates.length)).toEqual([0, 1, COUNT, COUNT, 1]);
  const { stdout } = await cluster.cli('repo', 'log', repo.name, '--after', '2');
  expect([stdout.match(/^GENERATION/gm).length, stdout.match(/^\d/gm).length]).toEqual([1, 2 * COUNT + 1]);
});

test('a preview has the first updates of each entry, and a cursor for the rest', async () => {
  const { entries, next } = await cluster.ok('GET', `${repo.path}/log?after=2&preview=3`);
  expect(next).toBeUndefined();
  expect(entries.map(({ updateCount, updates, moreUpdates }) => [updateCount, updates.length, !!moreUpdates])).toEqual([
    [COUNT, 3, true],
    [COUNT, 3, true],
    [1, 1, false],
  ]);
  expect(entries[1].transaction).toBe(written[1].transaction);
  const opened = [];
  for (let entry = entries[1]; entry; ) {
    opened.push(entry.updates);
    const { moreUpdates: cursor } = entry;
    entry = cursor && (await cluster.ok('GET', `${repo.path}/log?cursor=${cursor}&preview=5000`)).entries[0];
  }
  expect(opened.map(({ length }) => length)).toEqual([3, 1000, 1000, 497]);
  expect(opened.flat()).toEqual(written[1].updates);
});

test('a page that the store fails in the middle of does not look complete', async () => {
  const trap = await cluster.coordinator.trap('before', POINTS.SqlStore.logBytes, 'fail', { skip: 2 });
  const response = await fetch(`${cluster.url}/api/v1${repo.path}/log?after=2`, {
    headers: { authorization: `Bearer ${TOKEN}` },
  });
  expect(response.status).toBe(200);
  await expect(response.text()).rejects.toThrow();
  await trap.sprung;
});

test('a webhook gets a large entry whole and signed', async (context) => {
  const other = await cluster.seed();
  const receiver = await Receiver.start(cluster, context, [other.name], { secret: 'the secret of this test' });
  const { updates } = await writeMany(other, 'c');
  expect(await receiver.has(1)).toMatchObject([{ repo: other.name, generation: 3, updates }]);
  const [attempt] = receiver.attempts;
  expect(attempt.headers['webhook-signature']).toBe(signatureOf(attempt, 'the secret of this test'));
});

test('a receiver that answers before it reads still gets the whole of a large entry', async ({ onTestFinished }) => {
  const body = deferred();
  const server = createServer((request, response) => {
    text(request).then(body.resolve, body.reject);
    response.writeHead(200, { 'content-length': 0 }).flushHeaders();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const other = await cluster.seed();
  const url = `http://127.0.0.1:${server.address().port}/hook`;
  const { id } = await cluster.ok('POST', '/webhooks', { url, repos: [other.name] });
  onTestFinished(async () => {
    await cluster.api('DELETE', `/webhooks/${id}`);
    server.close().closeAllConnections();
  });
  await writeMany(other, 'd');
  expect(JSON.parse(await body.promise).updates).toHaveLength(COUNT);
});

test('a large push that chooses the default branch is logged and delivered whole', async (context) => {
  await cluster.ok('POST', '/repos', { name: 'chooses' });
  const receiver = await Receiver.start(cluster, context, ['chooses']);
  const tree = object('tree', '');
  const commit = object('commit', `tree ${tree.oid}\nauthor ${WHO}\ncommitter ${WHO}\n\nFirst\n`);
  const refs = Array.from({ length: 3000 }, (_, at) => `refs/tags/${Array(4).fill('x'.repeat(200)).join('/')}${at}`);
  const commands = ['refs/heads/trunk', ...refs].map((ref) => [ZERO, commit.oid, ref]);
  await rawPush(cluster, 'chooses', commands, packOf([tree, commit]));
  const { entries } = await cluster.ok('GET', '/repos/chooses/log?after=1');
  const event = (await receiver.has(1)).at(-1);
  for (const { defaultBranch, updates } of [entries[0], event]) {
    expect([defaultBranch, updates.length]).toEqual(['trunk', commands.length]);
  }
});

test('pages of tokens with long scopes end at their size too, in the list and in a backup', async () => {
  const globs = (start) => Array.from({ length: 16 }, (_, index) => `${start}${'r'.repeat(240)}-${index}`);
  const token = { name: 'long', role: 'write', repos: globs(''), refs: globs('refs/'), expiresIn: null };
  const ids = await Promise.all(
    Array.from({ length: 150 }, async () => (await cluster.ok('POST', '/tokens', token)).id),
  );
  for (const path of ['/tokens', '/backup']) {
    const pages = [];
    for (let query = 'limit=1000'; query; ) {
      const { tokens = [], next } = await cluster.ok('GET', `${path}?${query}`);
      if (tokens.length > 0) pages.push(tokens.map(({ id }) => id));
      query = next && `limit=1000&cursor=${next}`;
    }
    expect(pages).toHaveLength(2);
    expect(pages.flat().sort()).toEqual(ids.toSorted());
  }
});
