import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import ssh2 from 'ssh2';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventsOf, Receiver, signatureOf, tag } from '../events/receiver.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Postgres } from '../helpers/postgres.js';
import { interrupt } from './interrupt.js';

let postgres;
let old;
let fresh;
beforeAll(async () => {
  // Where PostgreSQL is installed, this also moves a cluster from one kind of store to the other.
  postgres = await Postgres.start();
  old = await Cluster.start({ nodes: 1 });
  fresh = await Cluster.start({ store: await postgres?.database(), args: ['--max-pack-size', '400KiB'] });
});
afterAll(async () => {
  await Promise.all([old?.stop(), fresh?.stop()]);
  await postgres?.stop();
});

const bearing = ({ token }) => ({ authorization: `Bearer ${token}` });

async function everythingIn(cluster) {
  const { repos } = await cluster.ok('GET', '/repos');
  const routes = ['/tokens', '/keys', '/webhooks', '/host-key'];
  return [
    repos.map(({ id, name, defaultBranch, objectFormat, checksum }) => [
      id,
      name,
      defaultBranch,
      objectFormat,
      checksum,
    ]),
    (await cluster.ok('GET', '/backup')).hostKeys.map((key) => ssh2.utils.parseKey(key).getPublicPEM()),
    ...(await Promise.all(routes.map((route) => cluster.ok('GET', route)))),
    await Promise.all(repos.map(async ({ id }) => (await cluster.ok('GET', `/repos/id:${id}/protections`)).rules)),
  ];
}

test('an empty cluster gets everything back, also when the restore is interrupted', async (context) => {
  const [plain, modern, deleted] = [await old.seed(), await old.seed('--object-format=sha256'), await old.seed()];
  await old.ok('DELETE', deleted.path);
  await modern.client.commit(randomBytes(500_000), 'large');
  await modern.client.git('push', '-q', 'origin', 'main');
  await old.ok('POST', '/repos', { name: 'team/empty', defaultBranch: 'trunk' });
  await old.ok('POST', '/repos', { name: 'team/undecided' });
  const odd = [{ ref: 'refs/short' }, { refBase64: Buffer.from('refs/heads/\xff', 'latin1').toString('base64') }];
  await old.ok('POST', `${plain.path}/refs`, { updates: odd.map((ref) => ({ ...ref, new: 'main' })) });
  await old.ok('PUT', `${plain.path}/protections`, { rules: [{ pattern: 'refs/**' }] });
  const { id } = await old.ok('GET', plain.path);
  const mint = (fields) =>
    old.ok('POST', '/tokens', { name: 'ci', role: 'read', repos: [`id:${id}`], expiresIn: null, ...fields });
  const [kept, revoked] = [await mint(), await mint()];
  await old.ok('DELETE', `/tokens/${revoked.id}`);
  await old.ok('POST', '/keys', {
    key: ssh2.utils.generateKeyPairSync('ecdsa', { bits: 256 }).public,
    role: 'read',
    repos: ['**'],
  });
  const folder = join(old.dir, 'backups');
  expect((await old.cli('backup', 'create', folder)).code).toBe(0);
  // The second backup has a new bundle for only one of these two.
  await old.ok('PATCH', plain.path, { name: 'former' });
  await old.ok('PATCH', '/repos/former', { name: plain.name });
  await old.ok('PATCH', modern.path, { name: 'earlier' });
  await old.ok('PATCH', '/repos/earlier', { name: modern.name });
  await modern.client.commit('three');
  await modern.client.git('push', '-q', 'origin', 'main');
  const receiver = await Receiver.start(old, context, ['**'], { secret: 'the same' });
  expect((await old.cli('backup', 'create', folder)).code).toBe(0);

  await fresh.ok('POST', '/repos', { name: 'stranger' });
  expect(await fresh.cli('backup', 'restore', folder)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('has stranger'),
  });
  await fresh.ok('DELETE', '/repos/stranger');

  // A drill, in which one repository is over the coordinator's limit, and so does not take its name.
  const drill = await fresh.cli('backup', 'restore', folder, '--without-webhooks');
  expect(drill).toMatchObject({ code: 1, stdout: expect.stringMatching(/Failed \(1\):\n.*\(--max-pack-size\)\n$/) });
  expect(drill.stdout + drill.stderr).not.toContain(receiver.url);
  const arrived = async () => (await fresh.ok('GET', '/repos')).repos.map(({ name }) => name);
  expect(await arrived()).toEqual([plain.name, 'team/empty', 'team/undecided']);
  expect(await fresh.ok('GET', '/webhooks')).toEqual({ webhooks: [] });
  expect((await fresh.ok('GET', '/tokens')).tokens).toMatchObject([{ id: kept.id }]);

  await fresh.coordinator.kill();
  fresh.coordinator = await fresh.startCoordinator();
  const trap = await fresh.coordinator.trap('before', POINTS.StagedPack.stage, 'hold');
  expect(await interrupt(fresh, ['backup', 'restore', folder], trap, 'SIGTERM')).toEqual([1, null]);
  expect(await arrived()).toEqual([plain.name, 'team/empty', 'team/undecided']);
  const { code, stdout, stderr } = await fresh.cli('backup', 'restore', folder);
  expect([code, stdout]).toEqual([0, expect.stringContaining('4 repositories')]);
  expect(stdout).toContain(receiver.url);
  // In time to interrupt it.
  expect(stderr.split('[1/4]')[0]).toContain(receiver.url);
  expect((await fresh.cli('backup', 'restore', folder, '--quiet')).stderr).toContain(receiver.url);
  // The flag comes too late, and the report must not make it seem otherwise.
  expect((await fresh.cli('backup', 'restore', folder, '--without-webhooks')).stdout).toContain(receiver.url);

  expect(await everythingIn(fresh)).toEqual(await everythingIn(old));
  for (const { name } of [plain, modern]) await expectOnEveryDisk(fresh, name, await old.refs(name));
  await expect(plain.client.git('push', '-f', fresh.gitUrl(plain.name), 'main~:refs/heads/main')).rejects.toThrow(
    /protected/,
  );
  expect((await fresh.api('GET', plain.path, undefined, bearing(kept))).status).toBe(200);
  expect((await fresh.api('GET', plain.path, undefined, bearing(revoked))).status).toBe(401);
  const { generation } = await tag(fresh, modern.name, 'after');
  expect(await receiver.has(1)).toEqual(await eventsOf(fresh, modern.name, generation - 1));
  expect(receiver.taken[0].clusterId).not.toBe((await old.ok('GET', '/cluster')).id);
  expect(receiver.attempts[0].headers['webhook-signature']).toBe(signatureOf(receiver.attempts[0], 'the same'));
  for (const [name, { client }] of Object.entries({ former: plain, earlier: modern }))
    expect(await client.git('ls-remote', fresh.gitUrl(name), 'main')).toContain(await client.git('rev-parse', 'main'));
  for (const [name, defaultBranch] of Object.entries({ 'team/undecided': 'master', 'team/empty': 'trunk' })) {
    await plain.client.git('push', '-q', fresh.gitUrl(name), 'main:refs/heads/master');
    expect(await fresh.ok('GET', `/repos/${encodeURIComponent(name)}`)).toMatchObject({ defaultBranch });
  }
  expect((await fresh.cli('backup', 'create', folder)).stderr).toContain('another cluster');

  // Only the settings, into the cluster that they came from, and not by a token that they would outlive.
  await old.ok('DELETE', `/tokens/${kept.id}`);
  const brief = await mint({ role: 'admin', repos: ['**'], expiresIn: 3600 });
  const refused = await old.cli('backup', 'restore', folder, '--settings', { env: { COMITIA_TOKEN: brief.token } });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('cannot restore ci') });
  const settings = await old.cli('backup', 'restore', folder, '--settings', '--json');
  expect(JSON.parse(settings.stdout)).toMatchObject({
    failed: [],
    webhooks: [{ id: receiver.webhook.id, url: receiver.url }],
  });
  expect((await old.api('GET', plain.path, undefined, bearing(kept))).status).toBe(200);
});

test('a repository that has been renamed since the backup is restored only where --as says', async () => {
  const { name, path, client, commits } = await old.seed();
  const folder = join(old.dir, 'before-rename');
  expect((await old.cli('backup', 'create', folder)).code).toBe(0);
  await client.git('push', '-q', '--force', 'origin', 'main~:refs/heads/main');
  await old.ok('PATCH', path, { name: 'renamed' });
  const restore = (...flags) => old.cli('backup', 'restore', folder, '--repo', name, '--overwrite', ...flags);
  const refusal = { code: 1, stdout: expect.stringContaining('give --as renamed --overwrite') };
  expect(await restore()).toMatchObject(refusal);
  expect((await old.api('GET', path)).status).toBe(404);

  expect((await restore('--as', name)).code).toBe(0);
  expect(await old.refs(name)).toEqual({ 'refs/heads/main': commits[1] });
  // The name is now another repository's.
  expect(await restore()).toMatchObject(refusal);
  expect(await old.refs('renamed')).toEqual({ 'refs/heads/main': commits[0] });
  expect((await restore('--as', 'renamed')).code).toBe(0);
  expect(await old.refs('renamed')).toEqual({ 'refs/heads/main': commits[1] });
});
