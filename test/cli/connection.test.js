import { once } from 'node:events';
import { chmodSync } from 'node:fs';
import { createServer } from 'node:net';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { Sandbox } from './harness.js';

// A scripted server stands in for the coordinator here, for the answers and failures that a real one gives rarely.

let box;
beforeEach(() => {
  box = new Sandbox();
  box.env.COMITIA_TOKEN = 'token';
});
afterEach(() => box.close());

async function script(answer) {
  const requests = [];
  box.env.COMITIA_URL = await box.serve((request, response) => {
    requests.push(request);
    request.resume().on('end', () => {
      const body = answer(request, response);
      if (body) response.end(JSON.stringify(body));
    });
  });
  return requests;
}

const WRITE = ['ref', 'write', 'demo', 'refs/heads/a', 'main'];
const READ = ['repo', 'show', 'demo'];
const failure = (status, code) => (_, response) => {
  response.statusCode = status;
  return { error: { code, message: 'as scripted' } };
};

describe('the exit status tells whether a write may have been applied', () => {
  test.each([
    ['the connection breaks', 3, (request) => void request.socket.destroy()],
    ['the answer is cut short', 3, (request, response) => void response.write('{"tra', () => request.socket.destroy())],
    ['a proxy gives up', 3, (_, response) => void response.writeHead(502).end('<h1>Bad Gateway</h1>')],
    ['a proxy refuses', 1, (_, response) => void response.writeHead(403).end('<h1>Forbidden</h1>')],
    ['the outcome is unknown', 3, failure(504, 'outcome_unknown')],
    ['there is no quorum', 1, failure(503, 'no_quorum')],
  ])('%s: %i', async (_, expected, answer) => {
    const requests = await script(answer);
    const { status, stderr } = await box.comitia(WRITE);
    expect(status).toBe(expected);
    expect(stderr.includes('may have been applied')).toBe(expected === 3);
    expect(requests).toHaveLength(1);
  });

  test('a read that breaks has only failed', async () => {
    await script((request) => void request.socket.destroy());
    expect(await box.comitia(READ)).toMatchObject({ status: 1, stderr: expect.stringContaining('no answer') });
  });

  test('a write that could not be sent has only failed', async () => {
    const closed = createServer().listen(0, '127.0.0.1');
    await once(closed, 'listening');
    const url = `http://127.0.0.1:${closed.address().port}`;
    await once(closed.close(), 'close');
    const { status, stdout } = await box.comitia([...WRITE, '--url', url, '--json']);
    expect(JSON.parse(stdout).error).toEqual({ code: 'unavailable', message: expect.stringContaining('cannot reach') });
    expect(status).toBe(1);
  });

  test.each([
    ['no result', '', 3],
    ['an error', '{"error":{"code":"invalid","message":"no"}}\n', 1],
    ['a result', '{"result":{"transaction":"t","subtransactions":1,"generation":2}}\n', 0],
  ])('a mirror whose progress ends with %s', async (_, last, expected) => {
    const progress = '{"progress":""}\n{"progress":"1%\\r\\u001b[2J\\n"}\n';
    await script((_, response) => void response.end(progress + last));
    const { status, stderr } = await box.comitia(['repo', 'mirror', 'demo', 'http://upstream.invalid/x']);
    expect(stderr).toContain('1%\r\\x1b[2J\n');
    expect(status).toBe(expected);
  });

  test('a trace that cannot be had does not fail the write', async () => {
    const gone = failure(404, 'not_found');
    await script((request, response) =>
      request.method === 'POST' ? { transaction: 't', generation: 2 } : gone(request, response),
    );
    expect(await box.comitia([...WRITE, '--trace'])).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/no trace/),
    });
  });
});

test('a list follows its pages', async () => {
  const requests = await script(({ url }) =>
    url.includes('cursor') ? { repos: [{ name: 'b' }] } : { repos: [{ name: 'a' }], next: 'a+/=' },
  );
  expect(await box.json(['repo', 'list', '--prefix', 'x&y'])).toEqual({ repos: [{ name: 'a' }, { name: 'b' }] });
  expect(requests.map(({ url }) => url)).toEqual([
    '/api/v1/repos?prefix=x%26y',
    '/api/v1/repos?prefix=x%26y&cursor=a%2B%2F%3D',
  ]);
});

test("a name is one segment, below the URL's own path, and the first token of a file is sent", async () => {
  const requests = await script(() => ({}));
  const env = {
    COMITIA_URL: `${box.env.COMITIA_URL}/git/`,
    COMITIA_TOKEN: '',
    COMITIA_TOKEN_FILE: box.write('token', '\ufeffnew\r\nold\r\n'),
  };
  // A proxy that decodes the slash would resolve the dots, so this name is never sent.
  await expect(box.json(['repo', 'show', '../a'], { env })).rejects.toThrow('cannot be empty, . or ..');
  await box.json(['repo', 'show', 'x../a b?#%'], { env });
  expect(requests.map(({ url }) => url)).toEqual(['/git/api/v1/repos/x..%2Fa%20b%3F%23%25']);
  expect(requests[0].headers.authorization).toBe('Bearer new');
});

test('tables escape control characters, and bytes that are not UTF-8', async () => {
  const refs = [
    { ref: 'refs/\u009b2J\n\u202eé', oid: '1' },
    { refBase64: btoa('refs/caf\xe9'), oid: '2' },
  ];
  await script(() => ({ generation: 1, refs }));
  const { stdout } = await box.comitia(['ref', 'list', 'demo']);
  expect(stdout).toBe('OBJECT  REF\n1       refs/\\x9b2J\\x0a\\u202eé\n2       refs/caf\\xe9\n');
});

test('a reader that leaves early is no error', async () => {
  await script(() => ({ refs: Array.from({ length: 20_000 }, (_, index) => ({ ref: `refs/${index}`, oid: '1' })) }));
  const run = box.start(['ref', 'list', 'demo']);
  run.child.stdout.destroy();
  expect(await run.done).toMatchObject({ status: 0, stderr: '' });
});

describe('wrong usage has exit status 2', () => {
  test.each([
    ['an unknown command', ['rpeo'], {}, /Did you mean repo/],
    ['a missing argument', ['ref', 'write', 'demo'], {}, /missing required argument/],
    ['an empty name', ['repo', 'delete', ''], {}, /name is empty/],
    ['a bad number', ['repo', 'log', 'demo', '--after', 'x'], {}, /--after is "x"/],
    ['a key that no header can carry', [...WRITE, '--idempotency-key', 'a\nb'], {}, /printable ASCII/],
    ['no token', READ, { COMITIA_TOKEN: '' }, /set COMITIA_TOKEN/],
    ['no cluster', READ, { COMITIA_URL: '' }, /set COMITIA_URL/],
    ['a URL with a password', READ, { COMITIA_URL: 'http://x:hunter2@git.invalid' }, /^comitia: COMITIA_URL: expected/],
  ])('%s', async (_, args, env, message) => {
    const requests = await script(() => ({}));
    expect(await box.comitia(args, { env })).toEqual({ status: 2, stdout: '', stderr: expect.stringMatching(message) });
    expect(requests).toEqual([]);
  });

  test('and is JSON under --json', async () => {
    const { status, stdout } = await box.comitia(['repo', 'show', '--json']);
    expect(JSON.parse(stdout).error.code).toBe('invalid');
    expect(status).toBe(2);
  });
});

test('a cluster.json that came with a checkout is not given the token', async () => {
  const requests = await script(() => ({}));
  chmodSync(box.write('.comitia/cluster.json', JSON.stringify({ url: box.env.COMITIA_URL, pid: process.pid })), 0o644);
  const result = await box.comitia(READ, { env: { COMITIA_URL: '' } });
  expect(result).toMatchObject({ status: 2, stderr: expect.stringContaining('mode 0600') });
  expect(requests).toEqual([]);
});
