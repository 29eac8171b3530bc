import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';

const SCOPE = { role: 'read', repos: ['**'], expiresIn: null };
const keyOf = (fill) => {
  const type = Buffer.from('\0\0\0\x0bssh-ed25519\0\0\0\x20', 'latin1');
  return `ssh-ed25519 ${Buffer.concat([type, Buffer.alloc(32, fill)]).toString('base64')}`;
};

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1 });
});
afterAll(() => cluster.stop());

const removal = async (path, body) => ['DELETE', `${path}/${(await cluster.ok('POST', path, body)).id}`, undefined];

test.each([
  ['adding a key', POINTS.Credentials.add, () => ['POST', '/keys', { key: keyOf(1), ...SCOPE }]],
  ['removing a key', POINTS.Credentials.revoke, () => removal('/keys', { key: keyOf(2), ...SCOPE })],
  ['revoking a token', POINTS.Credentials.revoke, () => removal('/tokens', { name: 't', ...SCOPE })],
  [
    'removing a webhook',
    POINTS.Webhooks.remove,
    () => removal('/webhooks', { url: 'http://127.0.0.1:1/', repos: ['x'] }),
  ],
])('%s, when the store does not confirm it, succeeds on a retry with the same key', async (name, point, prepare) => {
  const request = await prepare();
  const send = (key) => cluster.api(...request, { 'idempotency-key': key });
  await cluster.coordinator.trap('after', point, 'fail', { code: 'outcome_unknown' });
  expect((await send(name)).status).toBe(504);
  expect((await send(name)).status).toBeLessThan(300);
  expect([404, 409]).toContain((await send(`another, ${name}`)).status);
});

test('an outage after the first step of a write is not reported as "not applied"', async () => {
  const { id } = await cluster.ok('POST', '/tokens', { name: 'minter', ...SCOPE });
  await cluster.coordinator.trap('before', POINTS.Credentials.revokeDescendants, 'fail', { code: 'unavailable' });
  expect((await cluster.api('DELETE', `/tokens/${id}?cascade=true`)).body.error.code).toBe('outcome_unknown');
  expect((await cluster.ok('GET', '/tokens')).tokens.map((token) => token.id)).not.toContain(id);
});
