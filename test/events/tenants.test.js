import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { clientOf, holderOf, outline, refusal } from './harness.js';
import { Receiver } from './receiver.js';

const ARGS = ['--webhook-host', '127.0.0.1:*', '--max-tenant-webhooks', '3'];

let cluster;
let root;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1, args: ARGS });
  root = clientOf(cluster);
});
afterAll(() => cluster?.stop());

const adminOf = (glob, minter) => holderOf(cluster, 'admin', [glob], minter);
const idsFor = async (client) => (await client.webhooks()).webhooks.map(({ id }) => id);
const drained = () =>
  until('nothing is pending', async () => (await root.webhooks()).webhooks.every(({ pending }) => !pending));

test("an admin manages the webhooks of its namespace, but not another admin's or the cluster's", async () => {
  const [wide, narrow, other] = await Promise.all(['own/**', 'own/a/**', 'other/**'].map((glob) => adminOf(glob)));
  const add = (client, repos, options) => client.addWebhook({ url: `${cluster.url}/hidden`, repos }, options);
  const ofCluster = await add(root, ['own/a/**']);
  const ofWide = await add(wide, ['own/**']);
  const ofNarrow = await add(narrow, ['own/a/*'], { idempotencyKey: 'once' });
  expect(await add(narrow, ['own/a/*'], { idempotencyKey: 'once' })).toEqual(ofNarrow);
  expect([ofCluster.owner, ofNarrow.owner]).toEqual([undefined, narrow.id]);

  expect(await idsFor(narrow)).toEqual([ofNarrow.id]);
  expect(await idsFor(wide)).toEqual([ofWide.id, ofNarrow.id]);
  expect(await idsFor(other)).toEqual([]);
  expect(await idsFor(root)).toEqual([ofCluster.id, ofWide.id, ofNarrow.id]);
  expect(JSON.stringify(await wide.webhooks())).not.toContain('whsec_');
  for (const [client, { id }] of [
    [narrow, ofWide],
    [wide, ofCluster],
    [other, ofNarrow],
  ])
    await expect(client.removeWebhook(id)).rejects.toMatchObject(refusal('not_found'));

  const { id: foreign } = await root.createRepository({ name: 'foreign' });
  for (const repos of [['own/**'], ['own/a/*', 'other/x'], [`id:${foreign}`]])
    await expect(add(narrow, repos)).rejects.toMatchObject(refusal('forbidden', 'outside its repositories'));
  await expect(add(narrow, [])).rejects.toMatchObject(refusal('invalid'));
  await expect(add(await holderOf(cluster, 'write', ['own/**']), ['own/**'])).rejects.toMatchObject(
    refusal('forbidden'),
  );

  const remove = () => wide.removeWebhook(ofNarrow.id, { idempotencyKey: 'remove' });
  expect(await remove()).toEqual(await remove());
  const entries = (await root.audit({ action: 'webhook' })).entries.filter(({ target }) => target === ofNarrow.id);
  const details = { origin: cluster.url, repos: ['own/a/*'], owner: narrow.id };
  expect(entries.map((entry) => [entry.action, entry.actor.tokenId, entry.details])).toEqual([
    ['webhook.create', narrow.id, details],
    ['webhook.delete', wide.id, details],
  ]);
  for (const { id } of [ofCluster, ofWide]) await root.removeWebhook(id);
});

test('a host that is not allowed is refused, however it is written', async () => {
  const tenant = await adminOf('hosts/**');
  const { port } = new URL(cluster.url);
  const add = (url) => tenant.addWebhook({ url, repos: ['hosts/none'] });
  await expect(add(`http://localhost:${port}/`)).rejects.toMatchObject(refusal('forbidden', `allow localhost:${port}`));
  await expect(add(`http://127.0.0.1@localhost:${port}/`)).rejects.toMatchObject(refusal('invalid', 'credentials'));
  expect(await idsFor(tenant)).toEqual([]);
});

test('the limit holds against requests at once, and against tokens that the tenant makes', async () => {
  const tenant = await adminOf('many/**');
  const children = await Promise.all([0, 1, 2, 3, 4, 5].map((n) => adminOf(`many/${n}/**`, tenant)));
  const add = (client, glob) => client.addWebhook({ url: cluster.url, repos: [glob] }).catch((error) => error);
  const answers = await Promise.all(children.map((child, n) => add(child, `many/${n}/*`)));
  expect(answers.filter(({ code }) => code)).toMatchObject(Array(3).fill(refusal('too_large', 'limit of 3')));
  expect(await add(await adminOf('many/**'), 'many/x')).toMatchObject(refusal('too_large'));
  const { id } = await add(await adminOf('few/**'), 'few/x');
  for (const each of [id, ...(await idsFor(tenant))]) await root.removeWebhook(each);
});

test('a tenant hears of a repository only while it is in reach, and learns no other name', async (context) => {
  const { token } = await adminOf('team/**');
  const [{ id }, old] = [
    await root.createRepository({ name: 'secret-a' }),
    await root.createRepository({ name: 'team/old' }),
  ];
  await root.deleteRepository('team/old');
  const byName = await Receiver.start(cluster, context, ['team/**'], { token });
  await root.updateRepository(`id:${id}`, { name: 'team/a' });
  const byId = await Receiver.start(cluster, context, [`id:${id}`], { token });
  // Held, so that the writes are queued together, when the repository is in reach again.
  const trap = await cluster.coordinator.trap('before', POINTS.Deliveries.unannounced, 'hold');
  await trap.sprung;
  for (const change of [{ name: 'secret-b' }, { defaultBranch: 'secret-c' }, { name: 'secret-d' }, { name: 'team/b' }])
    await root.updateRepository(`id:${id}`, change);
  await root.restoreRepository(`id:${old.id}`, { name: 'secret-e' });
  trap.release();
  await byName.has(3);
  await root.deleteRepository('team/b');
  await Promise.all([byName.has(4), byId.has(3)]);
  await drained();
  expect(outline(byId.taken)).toEqual(['rename team/a', 'rename team/b', 'delete team/b']);
  expect(outline(byName.taken)).toEqual(['rename team/a', ...outline(byId.taken)]);
  expect(JSON.stringify([byName.taken, byId.taken])).not.toContain('secret');
});

test("one tenant's receivers hang or redirect, and another tenant's gets its events", async (context) => {
  const start = async (name) =>
    Receiver.start(cluster, context, [`${name}/**`], await adminOf(`${name}/**`).then(({ token }) => ({ token })));
  const [hanging, moved, quick] = [await start('slow'), await start('slow'), await start('quick')];
  hanging.answer = () => new Promise(() => {});
  moved.answer = () => 307;
  moved.url = quick.url;
  await Promise.all(Array.from({ length: 9 }, (_, n) => root.createRepository({ name: `slow/${n}` })));
  await until('every slot hangs', () => hanging.attempts.length === 8 && moved.attempts.length >= 8);
  await root.createRepository({ name: 'quick/a' });
  expect(outline(await quick.has(1))).toEqual(['create quick/a']);
  expect(hanging.attempts).toHaveLength(8);
});

test('a backup keeps filters and owners, and a cluster that does not allow the host holds deliveries back', async (context) => {
  const tenant = await adminOf('saved/**');
  const { id } = await root.createRepository({ name: 'saved/a' });
  const filter = { types: ['refs', 'protect'], refs: ['refs/tags/*'] };
  const receiver = await Receiver.start(cluster, context, [`id:${id}`], { token: tenant.token, ...filter });
  const dir = join(cluster.dir, 'backup');
  expect(await cluster.cli('backup', 'create', dir)).toMatchObject({ code: 0 });
  const [file] = readdirSync(join(dir, 'manifests'));
  const manifest = JSON.parse(readFileSync(join(dir, 'manifests', file), 'utf8'));
  expect(manifest).toMatchObject({ format: 2, needs: ['restrictedWebhooks'], settings: { webhooks: [] } });

  const target = await Cluster.start({ nodes: 1 });
  context.onTestFinished(() => target.stop());
  const [restoredRoot, restored] = [clientOf(target), clientOf(target, tenant.token)];
  expect(await target.cli('backup', 'restore', dir, '--without-webhooks')).toMatchObject({ code: 0 });
  expect(await idsFor(restoredRoot)).toEqual([]);
  expect((await target.cli('backup', 'restore', dir, '--settings')).stderr).toContain(receiver.url);
  expect(await restored.webhooks()).toEqual(await tenant.webhooks());
  const savedBy = async (client) => (await client.backupRecords()).restrictedWebhooks;
  expect(await savedBy(restoredRoot)).toEqual(await savedBy(root));

  const again = restored.addWebhook({ url: receiver.url, repos: ['saved/**'] });
  await expect(again).rejects.toMatchObject(refusal('forbidden', 'no hosts'));
  await restored.updateRepository('saved/a', { defaultBranch: 'other' });
  await restored.changeProtections('saved/a', { add: [{ pattern: 'refs/tags/*' }] });
  await until('it is held back', async () =>
    (await restored.webhooks()).webhooks[0].failure?.includes('--webhook-host'),
  );
  expect(receiver.attempts).toEqual([]);
  await target.coordinator.kill('SIGTERM');
  target.coordinator = await target.startCoordinator(ARGS);
  expect(outline(await receiver.has(1))).toEqual(['protect saved/a']);
});

test('the command line takes filters, and shows them with the owner', async () => {
  const { id, token } = await adminOf('cli/**');
  const cli = (...args) => cluster.cli('webhook', ...args, { env: { COMITIA_TOKEN: token } });
  const add = (...flags) => cli('add', cluster.url, '--repo', 'cli/**', ...flags);
  expect(await add('--type', 'pull')).toMatchObject({ code: 2, stderr: expect.stringContaining('one of push') });
  expect(await add('--type', 'push', '--type', 'merge', '--ref', 'refs/heads/main')).toMatchObject({ code: 0 });
  expect((await cli('list')).stdout).toContain(`push merge  refs/heads/main  ${id}`);
});
