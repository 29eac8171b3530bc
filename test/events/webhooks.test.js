import { Webhook } from 'standardwebhooks';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';
import { eventsOf, Receiver, signatureOf, tag } from './receiver.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

const viewOf = async ({ webhook }) =>
  (await cluster.ok('GET', '/webhooks')).webhooks.find(({ id }) => id === webhook.id);
const drained = (receiver) => until('nothing is pending', async () => (await viewOf(receiver)).pending === 0);

test('the writes after its creation arrive in order, signed, and can be fetched at once', async (context) => {
  const { name, client } = await cluster.seed();
  const receiver = await Receiver.start(cluster, context, [name]);
  const plain = await Receiver.start(cluster, context, ['**'], { secret: 'plain wörds' });
  const found = [];
  receiver.answer = async ({ repo, updates: [{ ref, new: oid }] }) => {
    found.push((await cluster.refs(repo))[ref] === oid);
    return 200;
  };
  await client.commit('three');
  await client.git('push', '-q', 'origin', 'main');
  await Promise.all(Array.from({ length: 30 }, (_, n) => tag(cluster, name, n)));

  expect(await receiver.has(31)).toEqual(await eventsOf(cluster, name, 2));
  expect(found).toEqual(Array(31).fill(true));
  const key = Buffer.from(receiver.webhook.secret.replace(/^whsec_/, ''), 'base64');
  for (const attempt of receiver.attempts) {
    expect(attempt.headers['webhook-signature']).toBe(signatureOf(attempt, key));
    expect(attempt.at / 1000 - attempt.headers['webhook-timestamp']).toBeLessThan(300);
  }
  expect(new Set(receiver.attempts.map(({ headers }) => headers['webhook-id'])).size).toBe(31);
  await plain.has(1);
  expect(plain.attempts[0].headers['webhook-signature']).toBe(signatureOf(plain.attempts[0], 'plain wörds'));
  const shown = JSON.stringify([await cluster.ok('GET', '/webhooks'), cluster.coordinator.logs]);
  expect(shown).not.toMatch(/whsec_|wörds/);
});

test('a Standard Webhooks library checks deliveries with the secret that it is given, whatever was chosen', async (context) => {
  const { name } = await cluster.seed();
  const standard = `whsec_${Buffer.alloc(32, 0xfb).toString('base64')}`;
  // The second looks like base64, which a library would decode. Some libraries refuse the third for lack of padding.
  const chosen = ['plain wörds', 'abcdabcdabcdabcd', standard.replace('=', ''), standard, undefined];
  const receivers = [];
  for (const secret of chosen) receivers.push(await Receiver.start(cluster, context, [name], { secret }));
  expect(receivers.slice(2, 4).map(({ webhook }) => webhook.secret)).toEqual([standard, undefined]);
  await tag(cluster, name, 'signed');
  for (const receiver of receivers) {
    const [event] = await receiver.has(1);
    const [{ body, headers }] = receiver.attempts;
    expect(new Webhook(receiver.webhook.secret ?? standard).verify(body, headers)).toEqual(event);
  }
});

test('a receiver on a port that browsers block is sent its events', async (context) => {
  const { name } = await cluster.seed();
  const ports = [10080, 6669, 6668, 6667, 6666, 6665, 6566];
  const receiver = await until('one of the ports is free', () => {
    ports.push(ports.shift());
    return Receiver.start(cluster, context, [name], { port: ports.at(-1) });
  });
  await expect(fetch(receiver.url)).rejects.toMatchObject({ cause: { message: 'bad port' } });
  await tag(cluster, name, 'blocked');
  expect(await receiver.has(1)).toEqual(await eventsOf(cluster, name, 2));
});

test('a glob is matched against the name at the time of each write', async (context) => {
  const receiver = await Receiver.start(cluster, context, ['team/*']);
  const { id } = await cluster.ok('POST', '/repos', { name: 'outside' });
  // Held, so that all these writes are announced together, when the name no longer matches.
  const trap = await cluster.coordinator.trap('before', POINTS.Deliveries.unannounced, 'hold');
  await trap.sprung;
  const changes = [{ name: 'team/a' }, { defaultBranch: 'inside' }, { name: 'team/a/b' }, { defaultBranch: 'outside' }];
  for (const change of changes) await cluster.ok('PATCH', `/repos/id:${id}`, change);
  trap.release();
  await receiver.has(3);
  await cluster.ok('POST', '/repos', { name: 'team/b' });
  await cluster.ok('DELETE', '/repos/team%2Fb');
  expect((await receiver.has(5)).map(({ type, repo }) => `${type} ${repo}`)).toEqual([
    ...['rename team/a', 'head team/a', 'rename team/a/b'],
    ...['create team/b', 'delete team/b'],
  ]);
});

test('filters choose entries by their type and their refs', async (context) => {
  const { name, path, client } = await cluster.seed();
  const start = (filter) => Receiver.start(cluster, context, [name], filter);
  const pushes = await start({ types: ['push'] });
  const releases = await start({ refs: ['refs/tags/vé*'] });
  const both = await start({ types: ['refs', 'delete'], refs: ['refs/tags/vé*'] });
  // The sender looks at the refs of a large entry, and the store keeps a very large entry in another form.
  const write = (count, ...last) => {
    const labels = [...Array.from({ length: count }, () => crypto.randomUUID()), ...last];
    return cluster.ok('POST', `${path}/refs`, {
      updates: labels.map((each) => ({ ref: `refs/tags/${each}`, new: 'main' })),
    });
  };
  for (const count of [1, 30, 1001]) {
    await write(count);
    await write(count, `vé${count}`);
  }
  await client.git('push', '-q', 'origin', 'main:refs/tags/vé-pushed');
  await client.git('push', '-q', 'origin', 'main:other');
  await cluster.ok('PATCH', path, { defaultBranch: 'other' });
  await cluster.ok('DELETE', path);

  const outline = async (receiver, count) => {
    await receiver.has(count);
    await drained(receiver);
    return receiver.taken.map(({ type, updates }) => `${type} ${updates.length}`);
  };
  expect(await outline(both, 4)).toEqual(['refs 2', 'refs 31', 'refs 1002', 'delete 0']);
  expect(await outline(releases, 4)).toEqual(['refs 2', 'refs 31', 'refs 1002', 'push 1']);
  expect(await outline(pushes, 2)).toEqual(['push 1', 'push 1']);
});

test('a failing entry is tried again after growing pauses, and holds up only its repository', async (context) => {
  const [stuck, other] = await Promise.all([cluster.seed(), cluster.seed()]);
  const receiver = await Receiver.start(cluster, context, ['**']);
  const statuses = [500, 307];
  let isMended = false;
  receiver.answer = ({ repo }) => (repo !== stuck.name || isMended ? 200 : (statuses.shift() ?? 410));
  await tag(cluster, stuck.name, 'one');
  await tag(cluster, stuck.name, 'two');
  await until('the third attempt has failed', async () => (await viewOf(receiver)).failure === 'HTTP status 410');
  const [first, second, third] = receiver.attempts;
  expect(second.at - first.at).toBeGreaterThanOrEqual(1000);
  expect(third.at - second.at).toBeGreaterThanOrEqual(2000);
  expect(third.headers['webhook-id']).toBe(first.headers['webhook-id']);
  expect(await viewOf(receiver)).toMatchObject({ pending: 2, pendingSince: first.event.time });

  await tag(cluster, other.name, 'passes');
  expect(await receiver.has(1)).toMatchObject([{ repo: other.name }]);
  isMended = true;
  expect((await receiver.has(3)).slice(1)).toEqual(await eventsOf(cluster, stuck.name, 2));
  await drained(receiver);
});

test('a receiver that hangs delays no write and no other receiver, and a crash loses nothing', async (context) => {
  const { name } = await cluster.seed();
  const [hanging, quick] = [
    await Receiver.start(cluster, context, [name]),
    await Receiver.start(cluster, context, [name]),
  ];
  hanging.answer = () => new Promise(() => {});
  await tag(cluster, name, 0);
  await until('it hangs', () => hanging.attempts.length > 0);
  for (const label of [1, 2, 3]) await tag(cluster, name, label);
  await quick.has(4);
  expect(hanging.attempts).toHaveLength(1);

  // This write is decided, and not yet queued, when the coordinator dies.
  const trap = await cluster.coordinator.trap('before', POINTS.Deliveries.announce, 'hold');
  await tag(cluster, name, 4);
  await trap.sprung;
  await cluster.coordinator.kill();
  hanging.answer = () => 200;
  await cluster.coordinator.start();
  expect(await hanging.has(5)).toEqual(await eventsOf(cluster, name, 2));
});

test('a webhook that is removed is sent no more', async (context) => {
  const { name } = await cluster.seed();
  const [removed, kept] = [
    await Receiver.start(cluster, context, [name]),
    await Receiver.start(cluster, context, [name]),
  ];
  await cluster.ok('DELETE', `/webhooks/${removed.webhook.id}`);
  await tag(cluster, name, 'after');
  await kept.has(1);
  await drained(kept);
  expect(removed.attempts).toEqual([]);
  expect((await cluster.api('DELETE', `/webhooks/${removed.webhook.id}`)).status).toBe(404);
});

test.each([
  { url: 'not a URL' },
  { url: 'ftp://127.0.0.1/' },
  { url: 'http://user:hidden@127.0.0.1/' },
  { url: 'http://127.0.0.1:0/' },
  { secret: '' },
  { secret: 'whsec_' },
  { secret: 'whsec_hidden!' },
  { repos: ['a b'] },
  { types: [] },
  { types: ['lfs'] },
  { refs: [] },
  { refs: ['main'] },
  { refs: Array(17).fill('refs/**') },
])('%j is refused', async (fields) => {
  // It matches no repository, so nothing would be sent even if it were accepted.
  const { body } = await cluster.api('POST', '/webhooks', { url: cluster.url, repos: [], ...fields });
  expect(body.error.code).toBe('invalid');
  expect(body.error.message).not.toContain('hidden');
});

test('the command line adds once for a key, lists in pages and removes', async () => {
  const add = (options) => cluster.cli('webhook', 'add', cluster.url, '--repo', 'none/**', ...options);
  const { stdout: secret } = await add(['--idempotency-key', 'hook']);
  expect(secret).toMatch(/^whsec_\S{44}\n$/);
  expect((await add(['--idempotency-key', 'hook'])).stdout).toBe(secret);
  expect(await add([{ env: { COMITIA_WEBHOOK_SECRET: 'mine' } }])).toMatchObject({
    code: 0,
    stdout: 'whsec_bWluZQ==\n',
  });
  const first = await cluster.ok('GET', '/webhooks?limit=1');
  const second = await cluster.ok('GET', `/webhooks?limit=1&cursor=${first.next}`);
  expect(second.next).toBeUndefined();
  for (const { id } of [...first.webhooks, ...second.webhooks]) {
    expect((await cluster.cli('webhook', 'list')).stdout).toMatch(new RegExp(`${id} .* none/\\*\\* +0`));
    expect((await cluster.cli('webhook', 'remove', id)).code).toBe(0);
  }
  expect(await cluster.ok('GET', '/webhooks')).toEqual({ webhooks: [] });
});
