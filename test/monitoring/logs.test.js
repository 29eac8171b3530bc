import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Metadata } from '@grpc/grpc-js';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { bearer, bytes, Gitaly, METHODS, repositoryOf, WITH_GRPC } from '../gitaly/client.js';
import { Cluster, SECRET, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { GIT_ENV, Repo } from '../helpers/git.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { BIN } from '../helpers/server.js';
import { SshUser } from '../helpers/ssh.js';
import { until } from '../helpers/wait.js';

let postgres;
let cluster;
let repo;
beforeAll(async () => {
  postgres = await Postgres.start();
  const store = await postgres?.database();
  cluster = await Cluster.start({ store, args: [...WITH_GRPC, '--ssh-listen', '127.0.0.1:0'] });
  repo = await cluster.seed();
});
afterAll(() => Promise.all([cluster?.stop(), postgres?.stop()]));

const tag = (id, coordinator) => {
  const updates = [{ ref: `refs/tags/${crypto.randomUUID()}`, new: repo.commits[0] }];
  return cluster.api('POST', `${repo.path}/refs`, { updates }, id ? { 'x-request-id': id } : {}, coordinator);
};

const linesOf = (id, logs) => logs.filter((line) => line.requestId === id || line.requestIds?.includes(id));

function logged(id, fields = {}, ...servers) {
  const matches = (line) => Object.entries(fields).every(([key, value]) => line[key] === value);
  return until(`${id} is logged`, () =>
    linesOf(
      id,
      servers.flatMap(({ logs }) => logs),
    ).find(matches),
  );
}

const onEveryNode = (id) => Promise.all(cluster.nodes.map((node) => logged(id, { msg: 'round' }, node)));

test('a write has one line on the coordinator and one on each node, under the ID that its client gave', async () => {
  const { headers, body } = await tag('given-1');
  expect(headers.get('x-request-id')).toBe('given-1');
  await tag('later');
  const servers = [cluster.coordinator, ...cluster.nodes];
  for (const server of servers) await logged('later', {}, server);
  const [request, ...rounds] = servers.map(({ logs }) => linesOf('given-1', logs));
  expect(request).toMatchObject([
    { door: 'http', route: 'writeRefs', code: 'ok', status: 200, repo: repo.name, actor: { name: 'admin' } },
  ]);
  for (const lines of rounds) expect(lines).toMatchObject([{ ...body, subtransactions: 1 }]);
  expect(JSON.stringify(servers.map(({ logs }) => logs))).not.toContain(TOKEN);
});

test.each([undefined, 'two words', 'x'.repeat(129), '"},{"'])('%s is replaced by a new ID', async (given) => {
  const id = (await tag(given)).headers.get('x-request-id');
  expect(id).toMatch(/^[0-9a-f-]{36}$/);
  await onEveryNode(id);
});

test.each([
  ['/api/v1/repos', 'unauthenticated'],
  ['/bad%zz', 'invalid'],
])('a refusal of %s has an ID and a line too', async (path, code) => {
  const { headers, status } = await fetch(cluster.url + path);
  expect(await logged(headers.get('x-request-id'), {}, cluster.coordinator)).toMatchObject({ code, status });
});

test('a round names every request that it carries', async () => {
  const { sprung, release } = await cluster.coordinator.trap('after', POINTS.SqlStore.decide, 'hold');
  const writes = [tag('ahead')];
  await sprung;
  for (const id of ['shared-1', 'shared-2']) {
    const queued = await cluster.coordinator.trap('after', POINTS.WriteQueue.add, 'watch');
    writes.push(tag(id));
    await queued.sprung;
  }
  release();
  await Promise.all(writes);
  for (const line of await onEveryNode('shared-1')) expect(line.requestIds).toEqual(['shared-1', 'shared-2']);
});

test("a push, a clone and a node's failure are logged under their IDs", async () => {
  await repo.client.commit('pushed');
  await repo.client.git('-c', 'http.extraHeader=X-Request-Id: push-1', 'push', 'origin', 'main');
  await onEveryNode('push-1');
  await logged('push-1', { route: 'git-receive-pack', code: 'ok' }, cluster.coordinator);
  await Repo.clone(cluster.dir, cluster.gitUrl(repo.name), '-c', 'http.extraHeader=X-Request-Id: clone-1');
  await logged('clone-1', { method: 'uploadPack' }, ...cluster.nodes);

  await cluster.nodes[0].trap('before', POINTS.TransactionManager.vote, 'fail');
  await tag('unlucky');
  await logged('unlucky', { level: 50, why: 'injected fault' }, cluster.nodes[0]);
  await cluster.settled(repo.name);
});

test('a Git command that needs no round, and a download, are logged on the nodes too', async () => {
  await cluster.ok('POST', `${repo.path}/git`, { args: ['branch', '--list'] }, { 'x-request-id': 'command-1' });
  const ran = ({ logs }) => linesOf('command-1', logs).some(({ method, why }) => method === 'command' && !why);
  await until('a quorum has logged it', () => cluster.nodes.filter(ran).length >= 2);
  await cluster.ok('POST', '/repos', { name: 'mirrored' });
  await cluster.ok(
    'POST',
    '/repos/mirrored/mirror',
    { url: cluster.gitUrl(repo.name) },
    { 'x-request-id': 'mirror-1' },
  );
  for (const method of ['download', 'stage']) await logged('mirror-1', { method, why: undefined }, ...cluster.nodes);
});

testNeeding('ssh', 'ssh-keygen')('an ID comes through SSH', async () => {
  const user = await SshUser.create(cluster);
  await cluster.ok('POST', '/keys', { key: user.publicKey, role: 'write', repos: ['**'] });
  const env = { GIT_SSH_COMMAND: `${user.env.GIT_SSH_COMMAND} -o SetEnv=COMITIA_REQUEST_ID=ssh-1` };
  await repo.client.git('push', `ssh://${cluster.coordinator.sshAddress}/${repo.name}`, 'main:by-ssh', { env });
  await logged('ssh-1', { door: 'ssh', route: 'git-receive-pack', repo: repo.name, code: 'ok' }, cluster.coordinator);
  await onEveryNode('ssh-1');
});

test.each(['x-request-id', 'x-gitlab-correlation-id'])("an ID comes through Gitaly's %s", async (header) => {
  const { client } = new Gitaly(cluster.coordinator.grpcAddress);
  const { path, requestSerialize, responseDeserialize } = METHODS.WriteRef;
  const metadata = Metadata.fromHttp2Headers({ authorization: bearer(), [header]: header });
  const request = { repository: repositoryOf(repo.name), ref: bytes(`refs/tags/${header}`), revision: bytes('main') };
  const call = client.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, metadata, () => {});
  const [status] = await once(call, 'status');
  client.close();
  expect([status.code, status.metadata.get('x-request-id')]).toEqual([0, [header]]);
  await logged(header, { door: 'gitaly', route: 'WriteRef', code: 'ok' }, cluster.coordinator);
  await onEveryNode(header);
});

testNeeding('postgres')('an ID follows a forwarded write, and either coordinator lists it', async () => {
  const second = await cluster.startCoordinator();
  const sent = await second.trap('before', POINTS.Forwarding.send, 'watch');
  await tag('makes-the-writer');
  const { body } = await tag('forwarded', second);
  await sent.sprung;
  await onEveryNode('forwarded');
  const get = (path) => cluster.ok('GET', path, undefined, {}, second);
  expect((await get('/transactions?limit=1')).transactions).toMatchObject([
    { id: body.transaction, writes: [{ requestId: 'forwarded' }] },
  ]);
  await until("it has the first one's writes too", async () => {
    return (await get('/activity')).seconds.reduce((sum, { writes }) => sum + writes, 0) > 1;
  });
  await second.kill('SIGTERM');
});

testNeeding('script')("a terminal gets readable lines, in which a client's text stays text", async () => {
  await cluster.coordinator.kill();
  const nodes = cluster.nodes.map(({ name, address }) => `--node ${name}=${address}`).join(' ');
  const command = `exec "$NODE" "$BIN" coordinator --listen 127.0.0.1:0 ${nodes}`;
  const secrets = { COMITIA_CLUSTER_SECRET: SECRET, COMITIA_ADMIN_TOKEN: TOKEN, COMITIA_STORE: cluster.store };
  const child = spawn('script', ['-qec', command, '/dev/null'], {
    env: { ...GIT_ENV, ...secrets, NODE: process.execPath, BIN },
  });
  const closed = once(child, 'close');
  let shown = '';
  child.stdout.setEncoding('utf8').on('data', (text) => (shown += text));
  onTestFinished(() => {
    child.stdin.write('\x03');
    return closed;
  });
  const [, address] = await until('it listens', () => /INFO {2}listening \(address: (.+)\)/.exec(shown));
  const name = encodeURIComponent('a\x1b[2J\n00:00:00.000 ERROR forged\u202e');
  await cluster.api('GET', `/repos/${name}`, undefined, {}, { address });
  await until('it logs the request', () => /INFO {2}request .*\r\n/.test(shown));
  expect(shown).toContain('repo: a\\x1b[2J\\x0a00:00:00.000 ERROR forged\\u202e');
  for (const line of shown.trimEnd().split('\r\n')) expect(line).toMatch(/^[\d:.]{12} (INFO|WARN) {2}[ -~]+$/);
});
