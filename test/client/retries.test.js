import { once } from 'node:events';
import { createServer } from 'node:http';
import { Client } from 'comitia/client';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { Sandbox } from '../cli/harness.js';
import { freePort } from '../helpers/ports.js';

// Scripted servers stand in for coordinators, for the failures that a real one gives rarely.

let box;
let seen;
beforeEach(() => {
  box = new Sandbox();
  seen = [];
});
afterEach(() => box.close());

const ANSWERS = {
  fine: (_, response) => response.end('{"generation":7}'),
  broken: (request) => request.socket.destroy(),
  silent: () => {},
};

/** A server for each way to answer: one of ANSWERS, an error's code, or `down`. */
function urlsOf(...ways) {
  const serve = (way) =>
    box.serve((request, response) => {
      seen.push({ way, key: request.headers['idempotency-key'] });
      if (ANSWERS[way]) ANSWERS[way](request, response);
      else response.writeHead(500).end(JSON.stringify({ error: { code: way, message: 'as scripted' } }));
    });
  return Promise.all(ways.map(async (way) => (way === 'down' ? `http://127.0.0.1:${await freePort()}` : serve(way))));
}

const clientOf = async (ways, options) => new Client({ url: await urlsOf(...ways), token: 't', ...options });
const ways = () => seen.map(({ way }) => way);

test('a write goes from one coordinator to the next under one key, and the next starts where it ended', async () => {
  const client = await clientOf(['down', 'no_quorum', 'broken', 'overloaded', 'outcome_unknown', 'fine']);
  expect(await client.writeRefs('a', [])).toEqual({ generation: 7 });
  await client.writeRefs('a', []);
  expect(ways()).toEqual(['no_quorum', 'broken', 'overloaded', 'outcome_unknown', 'fine', 'fine']);
  expect(seen.map(({ key }) => key === seen[0].key)).toEqual([true, true, true, true, true, false]);
});

test('a silent coordinator is given up on', async () => {
  const client = await clientOf(['silent', 'fine'], { timeoutMs: 500, retries: 21 });
  expect(await client.repository('a')).toEqual({ generation: 7 });
});

test.each([
  [['down', 'down'], 'unavailable'],
  [['unavailable', 'no_quorum'], 'no_quorum'],
  [['broken', 'no_quorum'], 'outcome_unknown'],
  [['broken', 'down'], 'outcome_unknown'],
  [['broken', 'unauthenticated'], 'outcome_unknown'],
  [['broken', 'conflict'], 'conflict'],
  [['conflict', 'fine'], 'conflict'],
])('a write that meets %j ends as %s', async (script, code) => {
  const client = await clientOf(script, { retries: 1 });
  const error = await client.writeRefs('a', []).catch((thrown) => thrown);
  expect(error.code).toBe(code);
  if (code === 'outcome_unknown') expect(error.details.idempotencyKey).toBe(seen[0].key);
});

test('a token is not asked for again once one may have been made', async () => {
  const client = await clientOf(['down', 'broken', 'fine']);
  await expect(client.createToken({})).rejects.toMatchObject({ code: 'outcome_unknown' });
  expect(ways()).toEqual(['broken']);
});

test('an aborted read throws the reason, and an aborted write that was sent is in doubt', async () => {
  let stop;
  const url = await box.serve(() => stop.abort(new Error('enough')));
  const client = new Client({ url, token: 't' });
  stop = new AbortController();
  await expect(client.repository('a', { signal: stop.signal })).rejects.toThrow('enough');
  stop = new AbortController();
  await expect(client.writeRefs('a', [], { signal: stop.signal })).rejects.toMatchObject({ code: 'outcome_unknown' });
});

test('a command tries each of several URLs once', async () => {
  const env = { COMITIA_TOKEN: 't', COMITIA_URL: (await urlsOf('down', 'broken', 'fine')).join(', ') };
  expect(await box.json(['ref', 'write', 'a', 'refs/heads/b', 'main'], { env })).toEqual({ generation: 7 });
  expect(seen).toEqual([
    { way: 'broken', key: expect.any(String) },
    { way: 'fine', key: seen[0].key },
  ]);
});

test.each([{ url: [] }, { url: 'http://x:hunter2@git.invalid' }, { token: 'hunter2\n' }, { token: undefined }])(
  '%j is refused without being quoted',
  (fault) => {
    expect(() => new Client({ url: 'http://git.invalid', token: 't', ...fault })).toThrow(
      /^(url|token) must(?!.*hunter2)/s,
    );
  },
);

test('a write to a port that fetch refuses to dial is known not to be applied', async () => {
  const server = createServer((_, response) => response.end('{}')).listen(10080, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const client = new Client({ url: 'http://127.0.0.1:10080', token: 'token', retries: 0 });
  await expect(client.deleteRepository('app')).rejects.toMatchObject({
    code: 'unavailable',
    message: expect.stringContaining('bad port'),
  });
});
