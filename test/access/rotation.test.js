import { once } from 'node:events';
import { copyFileSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { connect } from 'node:tls';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { eventually, Sandbox } from '../cli/harness.js';
import { testNeeding } from '../helpers/programs.js';

let box;
let servers;
beforeEach(() => {
  box = new Sandbox();
  servers = [];
  box.env = {
    COMITIA_CLUSTER_SECRET_FILE: box.write('cluster-secret', 'old-cluster\n'),
    COMITIA_ADMIN_TOKEN_FILE: box.write('admin-token', 'old-admin\n'),
    COMITIA_GITALY_TOKEN: 'gitaly',
    COMITIA_TOKEN: 'old-admin',
  };
});
afterEach(() => box.close());

async function startCluster(names, args = [], coordinatorArgs = []) {
  for (const name of names) mkdirSync(box.path(name));
  servers = await Promise.all(names.map((name) => box.server(['node', '--name', name, '--dir', name, ...args])));
  const nodes = names.flatMap((name, index) => ['--node', `${name}=${servers[index].address}`]);
  const own = ['--store', 'store.db', '--quorum', 'all', '--node-timeout', '30s', ...coordinatorArgs];
  servers.push(await box.server(['coordinator', ...own, ...nodes, ...args]));
  box.env.COMITIA_URL = `${args.length > 0 ? 'https' : 'http'}://${servers.at(-1).address}`;
  return servers.at(-1);
}

/** Replaces a file, and waits until each of `readers` has said `outcome` of it. */
async function replace(name, content, readers = servers, outcome = 'reloaded') {
  const said = ({ stderr }) =>
    stderr.split('\n').filter((line) => line.includes(`/${name}"`) && line.includes(`"msg":"${outcome}`));
  const before = readers.map((server) => said(server).length);
  renameSync(box.write('next', content), box.path(name));
  await eventually(() => expect(readers.every((server, index) => said(server).length > before[index])).toBe(true));
}

test('secrets rotate with no restart, and no write fails meanwhile', async () => {
  const coordinator = await startCluster(['a', 'b']);
  const create = async (name, token) => {
    const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
    const body = JSON.stringify({ name });
    return (await fetch(`${box.env.COMITIA_URL}/api/v1/repos`, { method: 'POST', headers, body })).status;
  };
  const statuses = [];
  let rotating = true;
  const writing = (async () => {
    while (rotating) statuses.push(await create(`r${statuses.length}`, 'old-admin'));
  })();
  try {
    await replace('cluster-secret', 'old-cluster\nnew-cluster\n');
    await replace('cluster-secret', '\ufeffnew-cluster \r\nold-cluster\r\n');
    await replace('cluster-secret', 'new-cluster');
    await replace('admin-token', '', [coordinator], 'not reloaded');
    await replace('admin-token', 'new-admin\nold-admin\n', [coordinator]);
  } finally {
    rotating = false;
    await writing;
  }
  expect(new Set(statuses)).toEqual(new Set([201]));
  await replace('admin-token', 'new-admin\n', [coordinator]);
  expect([await create('x', 'old-admin'), await create('x', 'new-admin')]).toEqual([401, 201]);

  const env = { COMITIA_CLUSTER_SECRET_FILE: '', COMITIA_CLUSTER_SECRET: 'old-cluster' };
  const stale = await box.server(['coordinator', '--store', 'other.db', '--node', `a=${servers[0].address}`], { env });
  expect(stale.stderr).toContain('it has another cluster secret');
  for (const { stderr } of servers) expect(stderr).not.toMatch(/(old|new)-(cluster|admin)/);
});

/** Makes a CA, and a certificate of its for 127.0.0.1. */
async function issue(name) {
  const request = ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'];
  const leaf = ['-addext', 'subjectAltName=IP:127.0.0.1', '-addext', 'basicConstraints=CA:FALSE'];
  for (const [file, ...rest] of [
    [`${name}-ca`],
    [name, '-CA', `${name}-ca.pem`, '-CAkey', `${name}-ca.key`, ...leaf],
  ]) {
    const args = [...request, '-subj', `/CN=${file}`, '-keyout', `${file}.key`, '-out', `${file}.pem`, ...rest];
    expect(await box.spawn('openssl', args).done).toMatchObject({ status: 0 });
  }
}

async function presentedAt(address) {
  const ca = [box.read('first-ca.pem'), box.read('second-ca.pem')];
  const socket = connect({
    host: '127.0.0.1',
    port: Number(address.split(':')[1]),
    ca,
    ALPNProtocols: ['h2', 'http/1.1'],
  });
  await once(socket, 'secureConnect');
  const { subject } = socket.getPeerCertificate();
  socket.destroy();
  return subject.CN;
}

testNeeding('openssl')('a private CA and its certificates are replaced on every listener with no restart', async () => {
  await Promise.all([issue('first'), issue('second')]);
  for (const [from, to] of Object.entries({ 'first.pem': 'cert', 'first.key': 'key', 'first-ca.pem': 'ca' }))
    copyFileSync(box.path(from), box.path(to));
  const flags = ['--tls-cert', 'cert', '--tls-key', 'key', '--tls-ca', 'ca'];
  const coordinator = await startCluster(['a', 'b', 'c'], flags, ['--grpc-listen', '127.0.0.1:0']);
  const listeners = [...servers.map(({ address }) => address), coordinator.grpcAddress];
  const remote = `https://x:old-admin@${coordinator.address}/demo.git`;
  const trusting = (name) => ({ env: { GIT_SSL_CAINFO: box.path(`${name}-ca.pem`) } });
  await box.commit('one');
  await expect(box.git(['push', remote, 'main'], trusting('second'))).rejects.toThrow(/certificate/);
  await box.git(['push', remote, 'main'], trusting('first'));

  await replace('ca', box.read('first-ca.pem') + box.read('second-ca.pem'));
  await replace('cert', box.read('second.pem'), servers, 'not reloaded');
  expect(await Promise.all(listeners.map(presentedAt))).toEqual(listeners.map(() => 'first'));
  await replace('key', box.read('second.key'));
  await replace('ca', box.read('second-ca.pem'));
  expect(await Promise.all(listeners.map(presentedAt))).toEqual(listeners.map(() => 'second'));
  const commit = await box.commit('two');
  await box.git(['push', remote, 'main'], trusting('second'));
  expect(coordinator.stderr).not.toContain('node is down');

  // A refill takes new connections: from the coordinator, and from one node to another.
  await servers[0].signal('SIGTERM');
  rmSync(box.path('a'), { recursive: true });
  mkdirSync(box.path('a'));
  box.start(['node', '--name', 'a', '--dir', 'a', '--listen', servers[0].address, ...flags]);
  await eventually(async () => {
    const { replicas } = await box.json(['repo', 'show', 'demo', '--tls-ca', 'ca']);
    expect(replicas.map(({ state }) => state)).toEqual(['current', 'current', 'current']);
  });
  await box.git(['clone', '-q', remote, 'clone'], trusting('second'));
  expect(await box.git(['-C', 'clone', 'rev-parse', 'HEAD'])).toBe(commit);
});
