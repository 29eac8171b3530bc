import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client } from 'comitia/client';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster, SECRET, TOKEN } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

let cluster;
let admin;
let local;
let commits;
const minted = [];

beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1, args: ['--log-level', 'trace'] });
  admin = new Client({ url: cluster.url, token: TOKEN });
  ({ client: local, commits } = await cluster.seed());
});
afterAll(() => cluster?.stop());

async function mint(scope, by = admin) {
  const created = await by.createToken({ name: 'holder', role: 'write', expiresIn: 3600, ...scope });
  minted.push(created.token);
  const gitUrl = (repo) => `http://any:${created.token}@${cluster.coordinator.address}/${repo}.git`;
  return Object.assign(new Client({ url: cluster.url, token: created.token }), { ...created, gitUrl });
}

const refusal = (code, message = /./) => ({ code, message: expect.stringMatching(message) });
const fill = (repo) => local.git('push', '-q', cluster.gitUrl(repo), 'main');

test('a ref scope holds for pushes and for the API, and the log names the token', async () => {
  await fill('scoped');
  const ci = await mint({ name: 'ci', repos: ['scoped'], refs: ['refs/heads/ci/*'] });
  const pushed = await local.try('push', ci.gitUrl('scoped'), 'main:ci/a', 'main:ci/a2/b', 'main:other');
  expect(pushed.code).toBe(1);
  expect(pushed.stderr).toContain('refs/heads/other is outside the refs of this token');
  expect((await local.try('push', '--atomic', ci.gitUrl('scoped'), 'main:ci/b', 'main:other')).code).toBe(1);
  const updates = [
    { ref: 'refs/heads/ci/c', new: commits[0] },
    { ref: 'refs/heads/main', new: ZERO },
  ];
  await expect(ci.writeRefs('scoped', updates)).rejects.toMatchObject(refusal('forbidden'));
  expect(Object.keys(await cluster.refs('scoped'))).toEqual(['refs/heads/ci/a', 'refs/heads/main']);
  expect((await ci.log('scoped')).entries.at(-1).actor).toEqual({ tokenId: ci.id, name: 'ci' });
});

test('a cluster admin with a ref scope cannot get round it with a Git command or a mirror', async () => {
  await fill('commanded');
  const narrow = await mint({ role: 'admin', repos: ['**'], refs: ['refs/tags/*'] });
  await expect(narrow.git('commanded', { args: ['branch', 'x'] })).rejects.toMatchObject(refusal('forbidden'));
  await expect(narrow.mirror('commanded', { url: cluster.gitUrl('scoped') })).rejects.toMatchObject(
    refusal('forbidden'),
  );
  expect(Object.keys(await cluster.refs('commanded'))).toEqual(['refs/heads/main']);
});

test('only a token with create makes a repository, and only within its scope', async () => {
  const plain = await mint({ repos: ['made/*'] });
  const maker = await mint({ repos: ['made/*'], create: true });
  expect((await local.try('push', plain.gitUrl('made/a'), 'main')).code).toBe(128);
  expect((await local.try('push', maker.gitUrl('made/a/b'), 'main')).code).toBe(128);
  await expect(maker.createRepository({ name: 'elsewhere' })).rejects.toMatchObject(refusal('forbidden'));
  await local.git('push', maker.gitUrl('made/b'), 'main');
  expect((await admin.repositories({ prefix: 'made' })).repos.map(({ name }) => name)).toEqual(['made/b']);
});

test('a list has only what is in scope, over pages, and an empty scope has nothing', async () => {
  const made = {};
  for (const name of ['l/a', 'l/b', 'l/b/deep', 'm', 'n']) made[name] = await admin.createRepository({ name });
  const reader = await mint({ role: 'read', repos: ['l/*', `id:${made.n.id}`] });
  expect((await reader.repositories({ limit: 1 })).repos.map(({ name }) => name)).toEqual(['l/a', 'l/b', 'n']);
  expect(await (await mint({ repos: [] })).repositories()).toEqual({ repos: [] });
});

test('an ID follows a rename, but not out of the scope of the token that granted it', async () => {
  const { id } = await admin.createRepository({ name: 'team/app' });
  const lead = await mint({ role: 'admin', repos: ['team/**'], expiresIn: 7200 });
  const [direct, delegated] = [await mint({ repos: [`id:${id}`] }), await mint({ repos: [`id:${id}`] }, lead)];
  await expect(lead.updateRepository('team/app', { name: 'out' })).rejects.toMatchObject(refusal('forbidden'));
  await lead.updateRepository('team/app', { name: 'team/renamed' });
  expect((await delegated.repository('team/renamed')).id).toBe(id);
  await admin.updateRepository('team/renamed', { name: 'out' });
  expect((await direct.repository('out')).id).toBe(id);
  await expect(delegated.repository(`id:${id}`)).rejects.toMatchObject(refusal('not_found'));
});

test('an admin mints nothing wider or longer-lived than itself', async () => {
  const lead = await mint({ role: 'admin', repos: ['team/*'], refs: ['refs/heads/**'], expiresIn: 7200 });
  const within = { repos: ['team/a*'], refs: ['refs/heads/x/*'] };
  await mint(within, lead);
  await mint({ role: 'read', repos: ['team/*'] }, lead);
  const { id } = await admin.createRepository({ name: 'foreign' });
  for (const excess of [
    { repos: ['team/**'] },
    { repos: ['team/a', '**'] },
    { repos: [`id:${id}`] },
    { refs: undefined },
    { refs: ['refs/*/x'] },
    { create: true },
    { expiresIn: 7300 },
    { expiresIn: null },
  ]) {
    await expect(mint({ ...within, ...excess }, lead), JSON.stringify(excess)).rejects.toMatchObject(
      refusal('forbidden', /cannot grant more/),
    );
  }
});

test('an admin lists and revokes only the tokens of its own repositories', async () => {
  const lead = await mint({ role: 'admin', repos: ['own/**'] });
  const [inside, beyond] = [await mint({ repos: ['own/a'] }), await mint({ repos: ['own/a', 'b'] })];
  expect((await lead.tokens({ limit: 1 })).tokens.map(({ id }) => id)).toEqual([lead.id, inside.id]);
  await expect(lead.revokeToken(beyond.id)).rejects.toMatchObject(refusal('not_found'));
  await lead.revokeToken(inside.id);
  await expect(inside.repositories()).rejects.toMatchObject(refusal('unauthenticated'));
  await beyond.repositories();
});

test('a token ends when it expires', async () => {
  const brief = await mint({ repos: ['**'], expiresIn: 1 });
  await until('it has expired', () => Date.now() >= Date.parse(brief.expiresAt));
  await expect(brief.repositories()).rejects.toMatchObject(refusal('unauthenticated', /expired/));
  expect((await admin.tokens()).tokens.map(({ id }) => id)).not.toContain(brief.id);
});

test.each([
  [{ expiresIn: undefined }, /expiresIn/],
  [{ expiresIn: 0 }, /expiresIn/],
  [{ role: 'owner' }, /role/],
  [{ name: 'a\nb' }, /one line/],
  [{ repos: ['app.git'] }, /without \.git/],
  [{ repos: ['a/***'] }, /use \* or \*\*/],
  [{ refs: ['main'] }, /full ref names/],
])('%j is refused', async (fault, message) => {
  await expect(mint({ repos: ['a'], ...fault })).rejects.toMatchObject(refusal('invalid', message));
});

test('the commands create, list and revoke', async () => {
  const scope = ['--role', 'write', '--repo', 'a/**', '--repo', 'b', '--create'];
  const { stdout } = await cluster.cli('token', 'create', 'typed', ...scope, '--expires-in', '2h');
  expect(stdout).toMatch(/^comitia_\w+\n$/);
  minted.push(stdout.trim());
  const as = { env: { COMITIA_TOKEN: stdout } };
  expect((await cluster.cli('repo', 'create', 'a/typed', as)).code).toBe(0);
  const [, id] = /^(\w+) +typed +write\+create +a\/\*\* b /m.exec((await cluster.cli('token', 'list')).stdout);
  expect((await cluster.cli('token', 'revoke', id)).code).toBe(0);
  expect(await cluster.cli('repo', 'list', as)).toMatchObject({ code: 1, stderr: expect.stringMatching(/not valid/) });
});

test('no secret reaches a file, a log, a list or an error', async () => {
  const { token } = await mint({ repos: ['**'] });
  const said = [
    await admin.tokens(),
    await cluster.api('DELETE', `/tokens/${token}`, undefined, { 'idempotency-key': 'mistake' }),
    await cluster.api('GET', '/repos', undefined, { authorization: `Bearer ${token}x` }),
    [cluster.coordinator, ...cluster.nodes].map(({ logs }) => logs),
  ];
  const files = readdirSync(cluster.dir).filter((name) => /^store\.db(-wal)?$/.test(name));
  const all = JSON.stringify(said) + files.map((name) => readFileSync(join(cluster.dir, name), 'latin1')).join();
  expect(all).toContain('refs/heads/ci/*');
  expect([...minted, TOKEN, SECRET].filter((secret) => all.includes(secret))).toEqual([]);
});
