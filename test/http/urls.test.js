/** Credentials, URLs and connections, as people and tools have them. */

import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster, TOKEN } from '../helpers/cluster.js';

let cluster;
let client;
let tip;
let address;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1, args: ['--keep-alive-timeout', '650s'] });
  ({ address } = cluster.coordinator);
  client = (await cluster.seed()).client;
  tip = await client.git('rev-parse', 'HEAD');
  await client.git('push', cluster.gitUrl('team/app'), 'main');
});
afterAll(() => cluster?.stop());

/** Sends the path as it stands. */
async function send(method, path, headers = { authorization: `Bearer ${TOKEN}` }) {
  const [response] = await once(request(cluster.url, { method, path, headers, agent: false }).end(), 'response');
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

test.each([`${TOKEN}:x-oauth-basic`, `${TOKEN}:`, `x-access-token:${TOKEN}`])('Git may log in as %s', async (login) => {
  expect(await client.git('ls-remote', `http://${login}@${address}/team/app.git`, 'main')).toContain(tip);
});

// Git 2.56 with curl 8.22 sends half a login with its first request only, and version 0 lists refs in one request.
test.each([TOKEN, `:${TOKEN}`])('Git may log in as %s alone', async (login) => {
  const url = `http://${login}@${address}/team/app.git`;
  expect(await client.git('-c', 'protocol.version=0', 'ls-remote', url, 'main')).toContain(tip);
});

test('the API takes the same logins, and the scheme "token"', async () => {
  const statusOf = async (authorization) => (await send('GET', '/api/v1/repos', { authorization })).status;
  const basic = (login) => `Basic ${btoa(login)}`;
  for (const good of [`token ${TOKEN}`, `Token  ${TOKEN}`, basic(`${TOKEN}:x-oauth-basic`), basic(`${TOKEN}:`)])
    expect(await statusOf(good), good).toBe(200);
  for (const bad of ['token', 'token wrong', ...[':', 'wrong:', 'x:x-oauth-basic', `${TOKEN}:wrong`].map(basic)])
    expect(await statusOf(bad), bad).toBe(401);
  expect(JSON.stringify(cluster.coordinator.logs)).not.toContain(TOKEN);
});

const SPELLINGS = [
  '//team/app.git',
  '/team//app.git',
  '/team/app.git/',
  '/team/app//',
  '/team/app/.git',
  '///team/app',
];

test.each(SPELLINGS)('Git fetches from and pushes to %s', async (path) => {
  const url = `http://x:${TOKEN}@${address}${path}`;
  const ref = `refs/tags/${SPELLINGS.indexOf(path)}`;
  expect(await client.git('ls-remote', url, 'main')).toContain(tip);
  await client.git('push', url, `main:${ref}`);
  expect((await cluster.refs('team/app'))[ref]).toBe(tip);
});

test.each([
  '/team/app.git//info/refs?service=git-upload-pack',
  '//api/v1/repos',
  '/api/v1//repos/',
  '/api/v1/repos/team%2Fapp/',
  '/api/v1/repos/team%2Fapp/refs/?prefix=refs//',
  '/healthz/',
  '//',
])('GET %s is served', async (path) => {
  expect((await send('GET', path)).status).toBe(200);
});

test('a name that a script has left empty does not make a path mean another repository', async () => {
  for (const name of ['team', 'refs', 'team/refs']) await cluster.ok('POST', '/repos', { name });
  const before = await cluster.ok('GET', '/repos');
  for (const [method, path] of [
    ['DELETE', '/team/'],
    ['DELETE', '//team'],
    ['DELETE', '/team//app'],
    ['DELETE', '/team/refs'],
    ['GET', '//refs'],
    ['GET', '/team//refs'],
  ]) {
    expect([400, 404], `${method} ${path}`).toContain((await send(method, `/api/v1/repos${path}`)).status);
  }
  expect((await cluster.ok('GET', '/repos')).repos.map(({ id }) => id)).toEqual(before.repos.map(({ id }) => id));
});

test('--keep-alive-timeout says how long a connection waits for another request', async () => {
  const kept = await send('GET', '/healthz', { connection: 'keep-alive' });
  expect(kept.headers['keep-alive']).toBe('timeout=650');

  await cluster.coordinator.kill();
  cluster.coordinator = await cluster.startCoordinator(['--keep-alive-timeout', '100ms', '--idle-timeout', '1h']);
  const [host, port] = cluster.coordinator.address.split(':');
  const socket = connect(port, host);
  socket.write('GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n');
  expect(await text(socket)).toMatch(/^HTTP\/1.1 200.*Keep-Alive: timeout=0/s);
});
