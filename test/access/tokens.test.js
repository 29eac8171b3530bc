import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { Client } from 'comitia/client';
import ssh2 from 'ssh2';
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
const newKey = () => ssh2.utils.generateKeyPairSync('ed25519').public;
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

/** The ID of a repository that has been made and deleted. */
async function deleted(name) {
  const { id } = await admin.createRepository({ name });
  await admin.deleteRepository(name);
  return `id:${id}`;
}

async function expectOutOfReach(holder, id) {
  const unknown = { code: 'not_found', message: `there is no repository ${id}` };
  for (const method of ['repository', 'log', 'restoreRepository', 'purgeRepository', 'deleteRepository'])
    await expect(holder[method](id), method).rejects.toMatchObject(unknown);
  expect((await holder.repositories({ deleted: true })).repos.map((repo) => `id:${repo.id}`)).not.toContain(id);
}

test('a name does not open a repository that was deleted before the token was minted', async () => {
  const lead = await mint({ role: 'admin', repos: ['reused/**'], expiresIn: 7200 });
  const id = await deleted('reused/app');
  const scope = { role: 'admin', repos: ['reused/app'], expiresIn: 5000 };
  const newcomer = await mint(scope);
  await expectOutOfReach(newcomer, id);
  await expectOutOfReach(await mint(scope, lead), id);
  await expectOutOfReach(await mint({ role: 'write', repos: ['**'] }), id);
  const excess = refusal('forbidden', /cannot grant more/);
  await expect(mint({ role: 'admin', repos: [id] }, newcomer)).rejects.toMatchObject(excess);
  await expect(newcomer.addKey({ key: newKey(), role: 'read', repos: [id] })).rejects.toMatchObject(excess);

  const own = await deleted('reused/app');
  expect((await newcomer.repositories({ deleted: true })).repos.map((repo) => `id:${repo.id}`)).toEqual([own]);
  await newcomer.restoreRepository(own);
});

test('a deleted repository opens to an older token, to its ID and to a cluster admin', async () => {
  const lead = await mint({ role: 'admin', repos: ['kept/**'], expiresIn: 7200 });
  const ids = [await deleted('kept/a'), await deleted('kept/b'), await deleted('kept/c')];
  const byId = await mint({ role: 'admin', repos: [ids[1]] }, lead);
  for (const [index, holder] of [lead, byId, await mint({ role: 'admin', repos: ['**'] })].entries()) {
    const listed = await holder.repositories({ deleted: true, prefix: 'kept/' });
    expect(listed.repos.map((repo) => `id:${repo.id}`)).toContain(ids[index]);
    expect((await holder.log(ids[index])).entries.at(-1).type).toBe('delete');
    await holder.restoreRepository(ids[index]);
  }
});

async function backedUpTokens() {
  for (let page = await cluster.ok('GET', '/backup'); ; page = await cluster.ok('GET', `/backup?cursor=${page.next}`))
    if (page.tokens) return page.tokens;
}

test('a restored token is as young as its restore', async () => {
  const holder = await mint({ role: 'admin', repos: ['elsewhere/app'] });
  const tokens = await backedUpTokens();
  await admin.revokeToken(holder.id);
  const id = await deleted('elsewhere/app');
  await admin.restoreSettings({ tokens: tokens.filter((token) => token.id === holder.id) });
  await expectOutOfReach(holder, id);
});

/** Admin tokens, each minted by the one before it. */
async function chain(length) {
  const links = [];
  while (links.length < length) links.push(await mint({ role: 'admin', repos: ['c'], expiresIn: null }, links.at(-1)));
  return links;
}

const expectRevoked = (holder) => expect(holder.repositories()).rejects.toMatchObject(refusal('unauthenticated'));

test('a cascade revokes all that a token minted, also past a revoked link, and nothing else', async () => {
  const [above, root, middle, leaf] = await chain(4);
  const sibling = await mint({ repos: ['c'] }, above);
  const key = { key: newKey(), role: 'read', repos: ['c'] };
  const added = await leaf.addKey(key);
  expect(await admin.revokeToken(middle.id)).not.toHaveProperty('cascaded');
  await leaf.repositories();
  await expect(admin.revokeToken(middle.id)).rejects.toMatchObject(refusal('not_found'));
  const stranger = await mint({ role: 'admin', repos: ['d'] });
  await expect(stranger.revokeToken(root.id, { cascade: true })).rejects.toMatchObject(refusal('not_found'));

  const answer = await above.revokeToken(root.id, { cascade: true });
  expect(answer).toMatchObject({ id: root.id, expiresAt: null, cascaded: { tokens: 1, keys: 1 } });
  for (const holder of [root, leaf]) await expectRevoked(holder);
  for (const holder of [above, sibling]) await holder.repositories();
  const listed = [...(await admin.tokens()).tokens, ...(await admin.keys()).keys].map(({ id }) => id);
  expect([root.id, middle.id, leaf.id, added.id].filter((id) => listed.includes(id))).toEqual([]);
  await admin.addKey(key);
});

test('a cascade can follow a plain revocation, and a backup keeps the revoked link', async () => {
  const [root, middle, leaf] = await chain(3);
  for (const { id } of [root, middle]) await admin.revokeToken(id);
  const tokens = await backedUpTokens();
  expect(tokens.map(({ id }) => id)).toEqual(expect.arrayContaining([root.id, middle.id, leaf.id]));
  await admin.restoreSettings({ tokens: tokens.filter(({ id }) => id === middle.id) });
  await expectRevoked(middle);
  const { stdout } = await cluster.cli('token', 'revoke', root.id, '--cascade');
  expect(stdout).toBe(`Revoked holder (${root.id}), and with it 1 token and 0 keys.\n`);
  await expectRevoked(leaf);
});

test('nothing that is being minted slips past a cascade', async () => {
  const [root] = await chain(1);
  const made = [];
  const breed = async () => {
    for (let parent = root; made.length < 400; made.push(parent))
      parent = await mint({ role: 'admin', repos: ['c'], expiresIn: null }, parent);
  };
  const breeding = Promise.allSettled([breed(), breed(), breed(), breed()]);
  // This request has been authenticated, and holds its body back.
  const headers = { authorization: `Bearer ${root.token}`, 'content-type': 'application/json' };
  const slow = request(`${cluster.url}/api/v1/tokens`, { method: 'POST', headers });
  slow.write(' ');
  await until('some are minted', () => made.length >= 12);
  await admin.revokeToken(root.id, { cascade: true });
  slow.end(JSON.stringify({ name: 'late', role: 'read', repos: ['c'], expiresIn: null }));
  expect((await once(slow, 'response'))[0].resume().statusCode).toBe(401);
  for (const { reason } of await breeding) expect(reason).toMatchObject(refusal('unauthenticated'));
  for (const holder of made) await expectRevoked(holder);
  const family = [root, ...made].map(({ id }) => id);
  expect((await admin.tokens()).tokens.filter(({ createdBy }) => family.includes(createdBy))).toEqual([]);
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
