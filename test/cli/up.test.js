import { chmodSync, existsSync, mkdirSync, rmSync, statSync } from 'node:fs';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { eventually, isAlive, Sandbox } from './harness.js';

const PROCESSES = ['coordinator', 'node-1', 'node-2', 'node-3'];
const ONE_NODE = ['--nodes', '1'];

let box;
beforeEach(() => {
  box = new Sandbox();
});
afterEach(() => {
  vi.unstubAllEnvs();
  return box.close();
});

const pidOf = (name) => Number(box.read(`.comitia/${name}.pid`));
const replicaStates = async () => (await box.json(['repo', 'show', 'demo'])).replicas.map(({ state }) => state);
const allCurrent = () => eventually(async () => expect(await replicaStates()).toEqual(Array(3).fill('current')));

/** Runs the printed command that has `words` in it, as a user who pasted it would. */
async function paste(up, words, options) {
  const command = up.stdout.split('\n').find((line) => line.startsWith('  ') && line.includes(words));
  const result = await box.spawn('sh', ['-c', command], options).done;
  expect(result, command).toMatchObject({ status: 0 });
  return result;
}

test('the printed commands work, and killed processes come back on their addresses', async () => {
  // This one runs as it does for users: from the modules, and on Node as it was installed.
  vi.stubEnv('UNBUNDLED', '1');
  box.env.NODE_OPTIONS = undefined;
  const commit = await box.commit('first');
  const up = await box.up();
  const before = await box.json(['status']);
  expect(before.nodes.map(({ healthy }) => healthy)).toEqual([true, true, true]);
  expect(JSON.parse(box.read('.comitia/cluster.json')).url).toBe(up.url);
  expect(await box.git(['status', '--porcelain'])).toBe('');

  const [, dashboard, showToken] = /dashboard is at (\S+) and takes the token from: (.*)/.exec(up.stdout);
  expect(await (await fetch(dashboard)).text()).toContain('<title>Comitia</title>');
  expect((await box.spawn('sh', ['-c', showToken]).done).stdout.trim()).toBe(box.read('.comitia/admin-token').trim());

  await paste(up, 'git push');
  expect((await paste(up, 'repo show')).stdout).toMatch(/node-\d +current/);
  const killed = pidOf('node-1');
  await paste(up, 'kill -9');
  await up.printed(/node-1 died \(SIGKILL\).*node-1 is back/s);
  expect(pidOf('node-1')).not.toBe(killed);
  await eventually(() => paste(up, ' status'));

  process.kill(pidOf('coordinator'), 'SIGKILL');
  await up.printed(/coordinator is back/);
  await allCurrent();
  expect((await box.json(['status'])).nodes.map(({ address }) => address)).toEqual(before.nodes.map((n) => n.address));
  expect((await box.json(['ref', 'list', 'demo'])).refs).toEqual([{ ref: 'refs/heads/main', oid: commit }]);

  const logs = PROCESSES.map((name) => box.read(`.comitia/logs/${name}.log`));
  expect(logs.map((log) => log.match(/"msg":"listening"/g).length)).toEqual([2, 2, 1, 1]);
  for (const secret of ['admin-token', 'cluster-secret']) {
    expect(statSync(box.path('.comitia', secret)).mode & 0o777).toBe(0o600);
    expect([up.stdout, up.stderr, ...logs].join()).not.toContain(box.read(`.comitia/${secret}`).trim());
  }
});

test('a second start keeps the data and the secrets, and refills a node whose folder is gone', async () => {
  const commit = await box.commit('first');
  const first = await box.up();
  await paste(first, 'git push');
  await allCurrent();
  const token = box.read('.comitia/admin-token');
  const pids = PROCESSES.map(pidOf);

  expect(await first.signal('SIGINT')).toMatchObject({ status: 0, stderr: '' });
  expect(pids.filter(isAlive)).toEqual([]);
  expect(existsSync(box.path('.comitia/node-1.pid'))).toBe(false);
  expect(await box.comitia(['status'])).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/no cluster is running/),
  });
  const fewer = await box.comitia(['up', '--listen', '127.0.0.1:0', '--nodes', '2']);
  expect(fewer).toMatchObject({ status: 2, stderr: expect.stringContaining('has 3 nodes') });

  rmSync(box.path('.comitia/node-2'), { recursive: true });
  await box.up();
  expect(box.read('.comitia/admin-token')).toBe(token);
  expect((await box.json(['ref', 'list', 'demo'])).refs).toEqual([{ ref: 'refs/heads/main', oid: commit }]);
  await allCurrent();
});

test('a folder takes one up at a time, and kill -9 of that one ends its processes and frees the folder', async () => {
  const first = await box.up(ONE_NODE);
  const pids = ['coordinator', 'node-1'].map(pidOf);
  const second = await box.comitia(['up', '--listen', '127.0.0.1:0']);
  expect(second).toMatchObject({ status: 1, stderr: expect.stringContaining('another comitia up is running') });
  expect((await box.json(['status'])).nodes).toMatchObject([{ healthy: true }]);

  await first.signal('SIGKILL');
  await eventually(() => expect(pids.filter(isAlive)).toEqual([]));
  expect((await box.comitia(['status'])).stderr).toContain('no cluster is running');
  await box.up();
  expect((await box.json(['status'])).nodes).toMatchObject([{ name: 'node-1', healthy: true }]);
});

test('a paused node does not keep up from stopping', async () => {
  const up = await box.up(ONE_NODE);
  const pid = pidOf('node-1');
  process.kill(pid, 'SIGSTOP');
  expect((await up.signal('SIGTERM')).status).toBe(0);
  expect(isAlive(pid)).toBe(false);
});

test('commands find a cluster in another --dir, and the first cluster keeps them', async () => {
  mkdirSync(box.path('below'));
  const first = await box.up([...ONE_NODE, '--dir', "it's here"]);
  const { id } = await box.json(['status'], { cwd: box.path('below') });
  await box.commit('first');
  await paste(first, 'git push');

  const second = await box.up([...ONE_NODE, '--dir', 'other']);
  expect((await box.json(['status'])).id).toBe(id);
  const other = await box.json(['status', '--dir', 'other']);
  expect(other.id).not.toBe(id);
  expect((await paste(second, ' status')).stdout).toContain(other.id);

  await first.signal('SIGTERM');
  expect(existsSync(box.path('.comitia'))).toBe(false);
});

test("the user's own token and options reach the coordinator", async () => {
  const env = { COMITIA_ADMIN_TOKEN: 'new-token\nold-token', COMITIA_QUORUM: 'all' };
  box.write('up.toml', 'nodes = 2\nreplication-factor = 1\nlog-level = "error"\n');
  const up = await box.up(['--config', 'up.toml'], { env });
  expect(existsSync(box.path('.comitia/admin-token'))).toBe(false);
  expect(await box.json(['status'], { env })).toMatchObject({ quorum: 'all', replicationFactor: 1, nodes: [{}, {}] });
  await box.commit('first');
  await paste(up, 'git push', { env });
  expect(up.stdout).not.toContain('new-token');
});

test('a port that is taken ends it with the cause', async () => {
  const { host } = new URL(await box.serve(() => {}));
  const { status, stderr } = await box.comitia(['up', ...ONE_NODE, '--listen', host]);
  expect(stderr).toMatch(/coordinator could not start: .*in use/);
  expect(status).toBe(1);
  expect(isAlive(JSON.parse(box.read('.comitia/logs/node-1.log').split('\n')[0]).pid)).toBe(false);
});

test('a Git that is too old ends it with the cause', async () => {
  chmodSync(box.write('bin/git', '#!/bin/sh\necho git version 2.20.1\n'), 0o755);
  const env = { PATH: `${box.path('bin')}:${process.env.PATH}` };
  const { status, stderr } = await box.comitia(['up', '--listen', '127.0.0.1:0'], { env });
  expect(stderr).toMatch(/node-\d could not start: .*2\.20\.1/);
  expect(status).toBe(1);
});
