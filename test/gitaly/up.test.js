import { statSync } from 'node:fs';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { nearbyAddress } from '../../dist/cli/up/nearby-address.js';
import { Sandbox } from '../cli/harness.js';
import { bearer, Gitaly, repositoryOf, WITH_GRPC } from './client.js';

let box;
beforeEach(() => {
  box = new Sandbox();
});
afterEach(() => box.close());

test('comitia up serves the protocol with a token of its own, and on the same port after a restart', async () => {
  const up = await box.up(['--nodes', '1']);
  const [, address] = /gRPC protocol at (\S+),/.exec(up.stdout);
  const token = box.read('.comitia/gitaly-token').trim();
  expect(statSync(box.path('.comitia/gitaly-token')).mode & 0o777).toBe(0o600);
  const call = (method, key) => {
    const gitaly = new Gitaly(address);
    onTestFinished(() => gitaly.close());
    return gitaly.call(method, { repository: repositoryOf('demo') }, bearer({ token: key }));
  };
  expect((await call('CreateRepository', box.read('.comitia/admin-token').trim())).code).toBe('PERMISSION_DENIED');
  expect((await call('CreateRepository', token)).code).toBe('OK');
  expect((await box.json(['repo', 'list'])).repos).toMatchObject([{ name: 'demo' }]);

  process.kill(Number(box.read('.comitia/coordinator.pid')), 'SIGKILL');
  await up.printed(/coordinator is back/);
  expect((await call('RepositoryExists', token)).responses).toEqual([{ exists: true }]);
  expect(up.stdout + up.stderr + box.read('.comitia/logs/coordinator.log')).not.toContain(token);
});

test('up takes the port after the HTTP one, or any if that is taken', async () => {
  const host = '127.0.0.1';
  const port = Number(new URL(await box.serve(() => {})).port);
  expect(await nearbyAddress({ host, port: port - 1 }, 1)).toEqual({ host, port: 0 });
  await box.close();
  expect(await nearbyAddress({ host, port: port - 1 }, 1)).toEqual({ host, port });
});

test('a coordinator with --grpc-listen does not start without the token', async () => {
  const env = { COMITIA_CLUSTER_SECRET: 'cluster-secret', COMITIA_ADMIN_TOKEN: 'admin-token' };
  const args = ['coordinator', '--listen', '127.0.0.1:0', '--store', 'store.db', ...WITH_GRPC];
  const { host } = new URL(await box.serve(() => {}));
  expect(await box.comitia([...args, '--node', `a=${host}`], { env })).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('COMITIA_GITALY_TOKEN'),
  });
});
