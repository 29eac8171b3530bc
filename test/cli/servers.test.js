import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { request } from 'node:http';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { eventually, Sandbox } from './harness.js';

let box;
beforeEach(() => {
  box = new Sandbox();
  box.env = { COMITIA_CLUSTER_SECRET: 'secret', COMITIA_ADMIN_TOKEN: 'token', COMITIA_TOKEN: 'token' };
});
afterEach(() => box.close());

function startNode(name, args = [], env = {}) {
  mkdirSync(box.path(name));
  return box
    .server(['node', '--name', name, '--dir', name, ...args], { env })
    .then((node) => Object.assign(node, { name }));
}

async function startCoordinator(nodes, args = [], env = {}) {
  const flags = nodes.flatMap(({ name, address }) => ['--node', `${name}=${address}`]);
  const coordinator = await box.server(['coordinator', '--store', 'store.db', ...flags, ...args], { env });
  box.env.COMITIA_URL = `${args.includes('--tls-cert') ? 'https' : 'http'}://${coordinator.address}`;
  return coordinator;
}

const health = async () =>
  JSON.parse((await box.comitia(['status', '--json'])).stdout).nodes.map(({ healthy }) => healthy);
const healthIs = (expected) => eventually(async () => expect(await health()).toEqual(expected));

describe('SIGTERM', () => {
  /** A write that the coordinator has begun to serve, and whose body is still to come. */
  async function writeUnderWay() {
    const headers = { authorization: 'Bearer token', 'content-type': 'application/json', expect: '100-continue' };
    const outgoing = request(`${box.env.COMITIA_URL}/api/v1/repos`, { method: 'POST', headers });
    await once(outgoing, 'continue');
    return outgoing;
  }

  test('lets a write that is under way finish', async () => {
    const node = await startNode('a');
    const coordinator = await startCoordinator([node]);
    await healthIs([true]);
    const write = await writeUnderWay();
    coordinator.child.kill('SIGTERM');
    await coordinator.printed(/draining/);
    const [response] = await once(write.end('{"name":"late"}'), 'response');
    expect(response.resume().statusCode).toBe(201);

    for (const { status, stdout, stderr } of [await coordinator.done, await node.signal('SIGTERM')]) {
      expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
      const lines = stderr.trimEnd().split('\n');
      expect(lines.filter((line) => JSON.parse(line).msg === 'listening')).toHaveLength(1);
    }
  });

  test('waits no longer than --drain-timeout', async () => {
    const coordinator = await startCoordinator([await startNode('a')], ['--drain-timeout', '100ms']);
    const broken = once(await writeUnderWay(), 'error');
    expect(await coordinator.signal('SIGTERM')).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/drain-timeout/),
    });
    await broken;
  });
});

test('a node refuses a folder that does not exist', async () => {
  const result = await box.comitia(['node', '--name', 'a', '--dir', 'unmounted', '--listen', '127.0.0.1:0']);
  expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining(box.path('unmounted')) });
});

test('of several secrets, the first is sent and any is accepted', async () => {
  const nodes = await Promise.all([
    startNode('a', [], { COMITIA_CLUSTER_SECRET: 'old\nnew' }),
    startNode('b', [], { COMITIA_CLUSTER_SECRET: 'old' }),
  ]);
  await startCoordinator(nodes, [], {
    COMITIA_CLUSTER_SECRET: 'new\nold',
    COMITIA_ADMIN_TOKEN: '',
    COMITIA_ADMIN_TOKEN_FILE: box.write('tokens', '\ufeffnext \r\n\r\ntoken\r\n'),
  });
  await healthIs([true, false]);
  expect((await box.comitia(['status'])).stdout).toMatch(/1 of 2 healthy.*\nb +\S+ +down.*\nb: \w/s);
  expect((await box.comitia(['repo', 'list'], { env: { COMITIA_TOKEN: 'next' } })).status).toBe(0);
  expect((await box.comitia(['repo', 'list'], { env: { COMITIA_TOKEN: 'other' } })).status).toBe(1);
});

const skipTls = spawnSync('openssl', ['version']).status !== 0 && !process.env.CI;
if (skipTls) console.warn('The TLS tests are skipped: they need openssl to make certificates.');

describe.skipIf(skipTls)('TLS', () => {
  async function certificate(name) {
    const subject = ['-subj', `/CN=${name}`, '-addext', 'subjectAltName=IP:127.0.0.1'];
    const files = ['-keyout', `${name}.key`, '-out', `${name}.pem`];
    const made = await box.spawn('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', ...subject, ...files])
      .done;
    expect(made).toMatchObject({ status: 0 });
    return ['--tls-cert', `${name}.pem`, '--tls-key', `${name}.key`];
  }

  test('carries a push from Git to the nodes, and leaves out a node that is not trusted', async () => {
    const trusted = [...(await certificate('ours')), '--tls-ca', 'ours.pem'];
    box.write('ours.pem', `\ufeff${box.read('ours.pem').replaceAll('\n', ' \r\n')}`);
    const nodes = [
      await startNode('a', trusted),
      await startNode('b', trusted),
      await startNode('c', await certificate('c')),
    ];
    const { address } = await startCoordinator(nodes, trusted);

    const untrusting = await box.comitia(['repo', 'create', 'demo']);
    expect(untrusting).toMatchObject({ status: 1, stderr: expect.stringMatching(/cannot reach .* certificate/) });
    box.env.COMITIA_TLS_CA = 'ours.pem';
    await healthIs([true, true, false]);

    const commit = await box.commit('first');
    const ca = box.write('git-ca.pem', box.read('ours.pem').slice(1).replaceAll(' \r', ''));
    await box.git(['-c', `http.sslCAInfo=${ca}`, 'push', `https://x:token@${address}/demo.git`, 'main']);
    expect((await box.json(['ref', 'list', 'demo'])).refs).toEqual([{ ref: 'refs/heads/main', oid: commit }]);
  });

  test('is served by up', async () => {
    const up = await box.up(['--nodes', '1', ...(await certificate('ours'))]);
    expect(up.url).toMatch(/^https:/);
    expect((await box.json(['status', '--tls-ca', 'ours.pem'])).nodes).toMatchObject([{ healthy: true }]);
  });

  test.each([
    ['a.pem', 'b.key', /b.key is not the key of/],
    ['a.key', 'a.pem', /--tls-cert: .*a.key is not a certificate/],
    ['a.pem', 'a.pem', /--tls-key: .*a.pem is not an unencrypted private key/],
  ])('refuses the certificate %s with the key %s', async (cert, key, message) => {
    await Promise.all([certificate('a'), certificate('b')]);
    const result = await box.comitia(['up', '--listen', '127.0.0.1:0', '--tls-cert', cert, '--tls-key', key]);
    expect(result).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
  });
});
