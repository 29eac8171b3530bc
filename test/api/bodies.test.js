import { hash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:http';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { apiRepository, author } from '../content/harness.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';

const LIMIT = 4 * 2 ** 20;
let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: ['--max-body-size', `${LIMIT}`] });
});
afterAll(() => cluster?.stop());

/** A chunked request whose body the test writes. */
function upload(repo) {
  const headers = { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' };
  const sent = request(`${cluster.url}/api/v1/repos/${repo.name}/commits`, { method: 'POST', headers, agent: false });
  onTestFinished(() => void sent.destroy());
  const write = (text) => new Promise((resolve) => sent.write(text, resolve));
  const status = new Promise((resolve) => sent.on('response', ({ statusCode }) => resolve(statusCode)));
  return { sent: sent.on('error', () => {}), write, status };
}

const large = (bytes = 0.8 * LIMIT) => [{ path: 'large', content: 'x'.repeat(bytes) }];

/** The request is small on the wire, and large once it is inflated. */
async function fetchWithLargeRequest({ name }) {
  const padding = `03f7ref-prefix ${'x'.repeat(1000)}`.repeat(2000);
  const response = await fetch(`${cluster.url}/${name}.git/git-upload-pack`, {
    method: 'POST',
    headers: {
      authorization: `Bearer ${TOKEN}`,
      'content-type': 'application/x-git-upload-pack-request',
      'content-encoding': 'gzip',
      'git-protocol': 'version=2',
    },
    body: gzipSync(`0013command=ls-refs0001${padding}0014ref-prefix refs/0000`),
  });
  return response.text();
}

test('uploads that stall hold up nobody, and one that goes on is applied', async () => {
  const repo = await apiRepository(cluster);
  const body = JSON.stringify({ branch: 'main', message: 'late', author, files: large() });
  const uploads = [upload(repo), upload(repo), upload(repo)];
  await Promise.all(uploads.map(({ write }) => write(body.slice(0, -1))));
  await repo.commit(large());
  uploads[0].sent.end('}');
  expect(await uploads[0].status).toBe(201);
});

test("a repository's large bodies wait for each other under any name, and no other body waits for them", async () => {
  const [busy, other] = [await apiRepository(cluster), await apiRepository(cluster)];
  const trap = await cluster.coordinator.trap('before', POINTS.SqlStore.decide, 'hold');
  const first = busy.commit(large());
  await trap.sprung;
  // These bodies are refused as soon as they are parsed, so their answers do not depend on the round that is held.
  const second = upload({ name: `id:${(await cluster.ok('GET', `/repos?prefix=${busy.name}`)).repos[0].id}` });
  await once(second.sent.end(JSON.stringify({ files: large(), misnamed: 1 })), 'finish');
  for (const bytes of [10, 100_000]) expect((await busy.tryCommit([], { misnamed: large(bytes) })).status).toBe(400);
  await other.commit(large());
  expect(await fetchWithLargeRequest(busy)).toBe('0000');
  expect(await Promise.race([second.status, 'waiting'])).toBe('waiting');
  trap.release();
  await first;
  expect(await second.status).toBe(400);
});

test('when the budget is full, a large fetch request waits, and a smaller body does not', async () => {
  const [traps, commits] = [[], []];
  for (let count = 0; count < 2; count++) {
    const repo = await apiRepository(cluster);
    traps.push(await cluster.coordinator.trap('before', POINTS.SqlStore.decide, 'hold'));
    commits.push(repo.commit(large()));
    await traps[count].sprung;
  }
  const other = await apiRepository(cluster);
  const fetched = fetchWithLargeRequest(other);
  await other.commit(large(100_000));
  expect(await Promise.race([fetched, 'waiting'])).toBe('waiting');
  for (const trap of traps) trap.release();
  await Promise.all(commits);
  expect(await fetched).toContain('refs/heads/main');
});

test('a chunked body is refused at the limit', async () => {
  const { write, status } = upload(await apiRepository(cluster));
  await write(' '.repeat(LIMIT + 1));
  expect(await status).toBe(413);
});

test.each(
  [
    ['commits', `{"files":[${'{"name":"a"},'.repeat(50_000)}`, /^files\.0: Unrecognized key: "name"/],
    ['commits', `{"file":[${'{"path":"a"},'.repeat(50_000)}`, /^file.* has too many values/],
    ['refs', `{"updates":[{"ref":"a","new":"b"},${'{},'.repeat(50_000)}`, /^updates\.1\.new: /],
    ['protections', `{"add":[${'0,'.repeat(50_000)}`, /^add has too many values/],
    [
      'merges',
      JSON.stringify(Object.fromEntries(Array.from({ length: 1500 }, (_, at) => [`f${at}`, 0]))),
      /"f1".*\.\.\./,
    ],
    ['merges', '['.repeat(50_000), /nested/],
  ].map(([route, body, message]) => [route, message, body]),
)('%s is refused at the first fault: %s', async (route, message, body) => {
  // Most of these bodies break off, so a server that had parsed them to the end would say that they are not JSON.
  const { name } = await apiRepository(cluster);
  const answer = await cluster.api('POST', `/repos/${name}/${route}`, body);
  expect([answer.status, answer.body.error.message]).toEqual([400, expect.stringMatching(message)]);
  expect(answer.body.error.message.length).toBeLessThan(1000);
});

test('a delegated token with thousands of bounds can be restored', async () => {
  const ids = [];
  for (let count = 0; count < 9; count++)
    ids.push(`id:${(await cluster.ok('POST', '/repos', { name: `abcdefghi${count}` })).id}`);
  // Each of these globs matches every one of the names.
  const repos = Array.from({ length: 256 }, (_, bits) => {
    const letters = [...'abcdefgh'].filter((_, at) => bits & (1 << at));
    return `*${letters.map((letter) => `${letter}*`).join('')}`;
  });
  const minter = await cluster.ok('POST', '/tokens', { name: 'minter', role: 'admin', repos, expiresIn: null });
  const scope = { name: 'delegated', role: 'read', repos: ids, expiresIn: null };
  const { id } = await cluster.ok('POST', '/tokens', scope, { authorization: `Bearer ${minter.token}` });
  let tokens = [];
  for (let page = { next: '' }; tokens.length === 0; tokens = page.tokens?.filter((token) => token.id === id) ?? [])
    page = await cluster.ok('GET', page.next ? `/backup?cursor=${page.next}` : '/backup');
  expect(Object.values(tokens[0].grant.bounds).flat()).toHaveLength(9 * 256);
  expect(await cluster.api('POST', '/backup/settings', { tokens })).toMatchObject({ status: 200 });
});

test('large contents keep every byte, and base64 is checked to its end', async () => {
  const repo = await apiRepository(cluster);
  const text = `a${'😀'.repeat(140_000)}${'é"\n\\\0'.repeat(50_000)}`;
  const bytes = randomBytes(700_000);
  await repo.commit([
    { path: 'text', content: text },
    { path: 'bytes', contentBase64: bytes.toString('base64') },
  ]);
  expect(hash('sha1', await repo.bytes('raw', { path: 'text' }))).toBe(hash('sha1', text));
  expect(hash('sha1', await repo.bytes('raw', { path: 'bytes' }))).toBe(hash('sha1', bytes));
  for (const contentBase64 of [`${'A'.repeat(2 ** 19)}A!AA`, `${'A'.repeat(2 ** 18 - 1)}=AAAA`]) {
    const { body } = await repo.tryCommit([{ path: 'bad', contentBase64 }]);
    expect(body.error.message).toBe('files.0.contentBase64: must be base64, with its padding');
  }
});
