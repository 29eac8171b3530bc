/** Requests with an idempotency key, for a repository that is out of the token's reach. */

import { once } from 'node:events';
import { createServer } from 'node:http';
import Database from 'libsql';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { isKeyed } from '../../dist/http/route.js';
import { ROUTES } from '../../dist/http/routes/index.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ROWS } from './rows.js';

const author = { name: 'Test', email: 'test@example.com' };

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1 });
});
afterAll(() => cluster.stop());

/** Sends requests with a new token, each under the key that it is given. */
async function holderOf(role, ...repos) {
  const { token } = await cluster.ok('POST', '/tokens', { name: role, role, repos, expiresIn: null });
  return async (key, method, path, body) => {
    const answer = await cluster.api(method, path, body, { authorization: `Bearer ${token}`, 'idempotency-key': key });
    return { status: answer.status, body: answer.body };
  };
}

function changeStore(sql) {
  const database = new Database(cluster.store);
  database.exec(`pragma busy_timeout = 10000; ${sql}`);
  database.close();
}

/** As a coordinator leaves them that dies between a decision and its answer. */
const dropReplies = () => changeStore("update answers set reply = null where outcome like '%repoId%'");

/** Sends a request, and lets every answer expire as soon as the coordinator has read one. */
async function whileExpiring(send) {
  const { sprung, release } = await cluster.coordinator.trap('after', POINTS.SqlStore.answer, 'hold');
  void sprung.then(() => {
    changeStore('delete from answers');
    release();
  });
  return send();
}

test('an answer that expires under a request does not let a write token start a mirror', async () => {
  const fetched = [];
  const upstream = createServer((request, response) => {
    fetched.push(request.url);
    response.writeHead(404).end();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void upstream.close());
  await once(upstream, 'listening');
  const { name, path } = await cluster.seed();
  const send = await holderOf('write', name);
  const write = () => send('key', 'POST', `${path}/refs`, { updates: [{ ref: 'refs/tags/a', new: 'main' }] });
  expect((await write()).status).toBe(200);

  const url = `http://127.0.0.1:${upstream.address().port}/private.git`;
  const { status } = await whileExpiring(() => send('key', 'POST', '/repos/elsewhere/mirror', { url }));
  expect({ status, fetched }).toEqual({ status: 404, fetched: [] });
  // The trap may be waiting still.
  await write();
});

test('an answer that expires under its repetition is repeated', async () => {
  const { id, name } = await cluster.ok('POST', '/repos', { name: 'expiring' });
  const send = await holderOf('admin', `id:${id}`);
  const first = await send('key', 'DELETE', `/repos/${name}`);
  expect(first.status).toBe(200);
  expect(await whileExpiring(() => send('key', 'DELETE', `/repos/${name}`))).toEqual(first);
});

test.each(['read', 'write', 'admin'])('a key that a %s token has used opens no other route', async (role) => {
  const { name, path } = await cluster.seed();
  const other = await cluster.seed();
  const send = await holderOf(role, name);
  await send('key', 'POST', `${path}/refs`, { updates: [{ ref: 'refs/tags/a', new: 'main' }] });
  const may = { read: [], write: ['public', 'write'], admin: ['public', 'write', 'admin'] }[role];
  for (const route of ROUTES.filter((each) => isKeyed(each) && each.path.includes(':repo'))) {
    const { body, query } = (await ROWS[route.name][1]?.(cluster)) ?? {};
    for (const repo of [other.name, 'absent']) {
      const url = `${route.path.replace(':repo', repo)}?${new URLSearchParams(query)}`;
      const { status } = await send('key', route.method, url, body);
      expect(status, route.name).toBe(may.includes(route.access) ? 422 : 404);
    }
  }
  expect((await cluster.ok('GET', other.path)).generation).toBe(2);
});

test('writes are answered as before once their name is gone, also if no reply was recorded', async () => {
  const { name, path, commits } = await cluster.seed();
  const { id } = await cluster.ok('GET', path);
  const send = await holderOf('admin', `id:${id}`, 'renamed');
  const files = [{ path: 'new', content: 'new' }];
  const requests = [
    ['POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/old', new: commits[0] }] }],
    ['POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/old', new: 'absent' }] }],
    ['POST', `${path}/commits`, { branch: 'main', message: 'm', author, files }],
    ['POST', `${path}/merges`, { branch: 'old', from: 'main', author }],
    ['PUT', `${path}/protections`, { rules: [{ pattern: 'refs/tags/**' }] }],
    ['POST', `${path}/protections`, { add: [{ pattern: 'refs/heads/*' }] }],
    ['PATCH', path, { name: 'renamed' }],
  ];
  const sendAll = async () => {
    const answers = [];
    for (const [index, request] of requests.entries()) answers.push(await send(`key-${index}`, ...request));
    return answers;
  };
  const first = await sendAll();
  expect(first.map(({ status }) => status)).toEqual([200, 404, 201, 200, 200, 200, 200]);
  await cluster.ok('POST', '/repos', { name });
  expect(await sendAll()).toEqual(first);
  dropReplies();
  expect(await sendAll()).toEqual(first);
  expect((await cluster.ok('GET', path)).generation).toBe(1);
});

test.each(['name', 'id'])('a write by %s that has no reply does not show where its repository went', async (by) => {
  const { id, name } = await cluster.ok('POST', '/repos', { name: `mine/${by}` });
  const send = await holderOf('admin', 'mine/*');
  const path = `/repos/${by === 'id' ? `id:${id}` : encodeURIComponent(name)}`;
  await send('key', 'PATCH', path, { defaultBranch: 'next' });
  await cluster.ok('PATCH', path, { name: `secret/${by}` });
  dropReplies();
  const { status, body } = await send('key', 'PATCH', path, { defaultBranch: 'next' });
  expect([status, body.error?.code]).toEqual([504, 'outcome_unknown']);
  expect(JSON.stringify(body)).not.toContain('secret');
});
