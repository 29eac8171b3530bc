import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { createServer } from 'node:tls';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { run } from '../helpers/git.js';
import { testNeeding, testUnless } from '../helpers/programs.js';
import { certificateFor } from './certificate.js';

/** An import path has no port, so the test takes port 443 of a loopback address of its own. */
const HOST = `127.${randomInt(1, 255)}.${randomInt(255)}.${randomInt(1, 255)}`;
const mayListen = process.platform === 'linux' && process.getuid() === 0;
const goTest = mayListen ? testNeeding('go', 'openssl') : testUnless('it needs root on Linux, to listen on port 443');

let cluster;
let reader;

async function publish(name, tags, files) {
  const path = `/repos/${encodeURIComponent(name)}`;
  await cluster.ok('POST', '/repos', { name });
  await cluster.ok('POST', `${path}/commits`, {
    branch: 'main',
    message: 'Publish',
    author: { name: 'Test', email: 'test@example.com' },
    files: Object.entries(files).map(([file, content]) => ({ path: file, content })),
  });
  await cluster.ok('POST', `${path}/refs`, { updates: tags.map((tag) => ({ ref: `refs/tags/${tag}`, new: 'main' })) });
}

beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1, args: ['--public-url', `https://${HOST}`] });
  const module = (path) => `module ${HOST}/${path}\n`;
  await publish('team/lib', ['v1.0.0', 'tools/v0.1.0'], {
    'go.mod': module('team/lib'),
    'lib.go': 'package lib\n',
    'sub/deep/deep.go': 'package deep\n',
    'tools/go.mod': module('team/lib/tools'),
    'tools/tools.go': 'package tools\n',
  });
  await publish('team/group/major', ['v2.1.0'], { 'go.mod': module('team/group/major/v2'), 'p/p.go': 'package p\n' });
  await publish('team/lib/inner', ['v1.2.0'], { 'go.mod': module('team/lib/inner'), 'inner.go': 'package inner\n' });
  await cluster.ok('POST', '/repos', { name: 'secret/lib' });
  ({ token: reader } = await cluster.ok('POST', '/tokens', {
    name: 'reader',
    role: 'read',
    repos: ['team/**'],
    expiresIn: null,
  }));
});
afterAll(() => cluster?.stop());

async function get(path, headers = {}) {
  const [response] = await once(request(cluster.url, { path, headers, agent: false }).end(), 'response');
  return { status: response.statusCode, type: response.headers['content-type'], body: await text(response) };
}

/** A new module, and a way to run `go` in it, against a TLS terminator in front of the coordinator. */
async function goProject(credentialsFor) {
  const dir = mkdtempSync(join(cluster.dir, 'go-'));
  const identity = certificateFor(dir, `IP:${HOST}`);
  const [host, port] = cluster.coordinator.address.split(':');
  const front = createServer(identity, (socket) => {
    const back = connect(port, host).on('error', () => socket.destroy());
    socket.on('error', () => back.destroy());
    socket.pipe(back).pipe(socket);
  }).listen(443, HOST);
  onTestFinished(() => void front.close());
  await once(front, 'listening');

  if (credentialsFor === 'both') writeFileSync(join(dir, '.netrc'), `machine ${HOST} login x password ${reader}\n`);
  const helper = `[credential]\nhelper = "!f() { echo username=x; echo password=${reader}; }; f"\n`;
  writeFileSync(join(dir, 'gitconfig'), credentialsFor === 'git' ? helper : '');
  const cwd = join(dir, 'app');
  mkdirSync(cwd);
  writeFileSync(join(cwd, 'go.mod'), 'module app\n');
  const env = {
    HOME: dir,
    GOPROXY: 'direct',
    GOSUMDB: 'off',
    GOTOOLCHAIN: 'local',
    GOFLAGS: '-modcacherw',
    SSL_CERT_FILE: identity.certFile,
    GIT_SSL_CAINFO: identity.certFile,
    GIT_CONFIG_GLOBAL: join(dir, 'gitconfig'),
  };
  return (...args) => run('go', args, { cwd, env });
}

async function expectModules(go, packages, modules) {
  const got = await go('get', ...packages.map((path) => `${HOST}/team/${path}`));
  expect(got.code, got.stderr).toBe(0);
  const listed = (await go('list', '-m', 'all')).stdout.trim().split('\n');
  expect(listed).toEqual(['app', ...modules.map((module) => `${HOST}/team/${module}`)]);
}

const PACKAGES = ['lib', 'lib/sub/deep', 'lib/inner', 'group/major/v2/p'];
const MODULES = ['group/major/v2 v2.1.0', 'lib v1.0.0', 'lib/inner v1.2.0'];

goTest('go get finds packages in folders, nested names and major versions when only Git has a token', async () => {
  await expectModules(await goProject('git'), PACKAGES, MODULES);
});

goTest('with a token in .netrc it also finds a module in a folder', async () => {
  await expectModules(await goProject('both'), [...PACKAGES, 'lib/tools'], [...MODULES, 'lib/tools v0.1.0']);
});

goTest('without a token it gets nothing', async () => {
  const { code, stderr } = await (await goProject('nobody'))('get', `${HOST}/team/lib`);
  expect([code, stderr]).toEqual([1, expect.stringContaining('could not read Username')]);
});

test('a stranger gets the same answers whether or not a repository exists', async () => {
  for (const token of [undefined, 'wrong', reader]) {
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    for (const rest of ['?go-get=1', '/sub/deep?go-get=1', '/v2?go-get=1', '.git']) {
      const [real, absent] = [await get(`/secret/lib${rest}`, headers), await get(`/absent/lib${rest}`, headers)];
      expect({ ...real, body: real.body.replaceAll('secret', 'absent') }).toEqual(absent);
      expect(real.status).toBe(rest === '.git' ? 404 : 200);
    }
  }
});

test("a guess's URL needs a token, and lists nothing for a repository that is absent or out of scope", async () => {
  const list = (name, headers) => get(`/${name}.git/.git/info/refs?service=git-upload-pack`, headers);
  const headers = { authorization: `Bearer ${reader}` };
  expect((await list('team/lib')).status).toBe(401);
  expect((await list('team/absent')).status).toBe(401);
  expect((await list('team/lib', headers)).body).toContain('refs/tags/v1.0.0');
  const absent = await list('team/absent', headers);
  expect([absent.status, absent.body]).toEqual([200, '001e# service=git-upload-pack\n00000000']);
  expect(await list('secret/lib', headers)).toEqual(absent);
  expect((await get('/team/absent.git/info/refs?service=git-upload-pack', headers)).status).toBe(404);
});

test('the page names the public URL, or else the host that was called, and holds no markup of a client', async () => {
  const meta = (prefix, url) => `<meta name="go-import" content="${prefix} git ${url}.git">`;
  const restart = async (...args) => {
    await cluster.coordinator.kill();
    cluster.coordinator = await cluster.startCoordinator(args);
  };
  await restart('--public-url', 'https://example.com/git');
  expect((await get('//healthz/?go-get=1')).body).toContain(
    meta('example.com/git/healthz', 'https://example.com/git/healthz'),
  );
  await restart();
  expect((await get('/team/lib?go-get=1', { host: 'example.com' })).body).toContain(
    meta('example.com/team/lib', 'http://example.com/team/lib'),
  );
  expect((await get('/team/lib?go-get=1', { host: '"><b>' })).body).not.toContain('<b>');
  expect(await get('/%22%3E%3Cb%3E?go-get=1')).toMatchObject({ status: 404, type: 'text/plain; charset=utf-8' });
});
