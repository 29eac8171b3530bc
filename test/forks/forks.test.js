import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo, ZERO } from '../helpers/git.js';
import { clientOf, expectDownloads, listed, oidsOf } from '../lfs/state-harness.js';
import { author, errorOf, objectsOf, reachedFrom, template } from './harness.js';

const MAIN = 'refs/heads/main';
let cluster;
let client;
let source;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = clientOf(cluster.coordinator);
  source = await template(cluster);
});
afterAll(() => cluster?.stop());

const commit = (repo, path, fields) =>
  client.commit(repo, { branch: 'main', message: path, author, files: [{ path, content: path }], ...fields });

test.each(['sha1', 'sha256'])(
  'a fork has the refs, HEAD and LFS objects of its source, and no settings, with %s',
  async (objectFormat) => {
    const { name, fork, refs, object, hidden } = await template(cluster, `--object-format=${objectFormat}`);
    await client.updateRepository(name, { defaultBranch: 'secret' });
    await client.setProtections(name, [{ pattern: MAIN }]);
    const { id, generation } = await client.updateRepository(name, { public: true });
    const made = await fork({}, { idempotencyKey: name });
    expect(made).toMatchObject({
      objectFormat,
      defaultBranch: 'secret',
      generation: 1,
      size: { lfs: object.size + hidden.size },
    });
    expect([made.public, (await client.protections(made.name)).rules]).toEqual([undefined, []]);
    expect((await fork({ name: made.name }, { idempotencyKey: name })).id).toBe(made.id);
    await expectOnEveryDisk(cluster, made.name, refs);
    await expectDownloads(client, made.name, [object, hidden]);
    expect((await client.log(made.name)).entries).toMatchObject([
      { type: 'create', forkOf: { id, name, generation }, updates: { length: 3 } },
    ]);
    expect((await client.audit({ repo: made.name })).entries).toMatchObject([
      { action: 'repo.create', details: { forkOf: { id } } },
    ]);
    expect((await client.verifyRepository(made.name)).findings).toEqual([]);
    await (await Repo.clone(cluster.dir, cluster.gitUrl(made.name))).git('fsck');
  },
);

test('nothing that its refs did not reach is in a fork, although another fork has it all', async () => {
  const { local, main, secret, object, hidden, fork } = source;
  await fork();
  const { name } = await fork({ refs: [MAIN] });
  expect([await cluster.refs(name), await listed(client, name)]).toEqual([{ [MAIN]: main }, oidsOf([object])]);
  for (const replica of await cluster.settled(name))
    expect(await objectsOf(replica)).toEqual(await reachedFrom(local, 'main'));
  for (const attempt of [
    client.tree(name, { rev: secret }),
    client.tree(name, { rev: secret.slice(0, 10) }),
    client.writeRefs(name, [{ ref: 'refs/heads/stolen', new: secret }]),
    client.downloadLfsObject(name, hidden.oid),
  ].map(errorOf))
    expect((await attempt).code).toBe('not_found');
  const thief = await Repo.clone(cluster.dir, cluster.gitUrl(name));
  expect((await thief.try('fetch', 'origin', secret)).code).not.toBe(0);
});

test('what is written to one fork shows in no other, and not in the source', async () => {
  const [one, other] = await Promise.all([source.fork(), source.fork()]);
  const own = (await commit(one.name, 'own')).commit;
  await client.optimizeRepository(one.name);
  for (const name of [other.name, source.name, (await source.fork()).name])
    for (const replica of await cluster.settled(name)) expect(await replica.has(own)).toBe(false);
  expect((await client.merge(other.name, { branch: 'main', from: 'main', fromRepo: one.name, author })).commit).toBe(
    own,
  );
});

test('a fork of a source that is being written to has the refs of one generation', async () => {
  const { name, fork } = await template(cluster);
  const write = async () => {
    for (let step = 0; step < 12; step++) {
      const made = await commit(name, `step-${step}`, { branch: 'secret' });
      await client.writeRefs(
        name,
        ['a', 'b'].map((branch) => ({ ref: `refs/heads/${branch}`, new: made.commit })),
      );
    }
  };
  const writing = write();
  const forks = [];
  for (let count = 0; count < 6; count++) forks.push(await fork());
  await writing;
  const { entries } = await client.log(name);
  for (const made of forks) {
    const { generation } = (await client.log(made.name)).entries[0].forkOf;
    const updates = entries.filter((entry) => entry.generation <= generation).flatMap((entry) => entry.updates);
    expect(await cluster.refs(made.name)).toEqual(
      Object.fromEntries(updates.map((update) => [update.ref, update.new])),
    );
  }
});

test('forking needs `read` on the source and `create` for the name, and nothing more', async () => {
  const mint = async (...scopes) =>
    clientOf(cluster.coordinator, (await client.createToken({ name: 't', expiresIn: 600, scopes })).token);
  const read = { role: 'read', repos: [source.name] };
  const create = { role: 'write', repos: ['mine/*'], refs: ['refs/heads/sandbox/*'], create: true };
  const code = async (user, name, from = source.name) => (await errorOf(user.fork(from, { name }))).code;
  const [both, creator] = [await mint(read, create), await mint(create)];
  expect([await code(await mint(read), 'mine/a'), await code(creator, 'mine/a'), await code(both, 'yours/a')]).toEqual([
    'forbidden',
    'not_found',
    'forbidden',
  ]);
  expect([await code(both, 'mine/a'), await code(both, 'mine/a'), await code(both, 'mine/..')]).toEqual([
    undefined,
    'exists',
    'invalid',
  ]);
  const open = await source.fork();
  await client.updateRepository(open.name, { public: true });
  expect(await code(creator, 'mine/b', open.name)).toBeUndefined();
});

test("the policies of the fork's name judge what it brings, and a refused fork leaves its name free", async () => {
  await client.createPolicy({ name: 'strict', repos: ['strict/*'], denyPaths: ['secret'], requireLfsObjects: true });
  expect((await errorOf(source.fork({ name: 'strict/app' }))).details).toMatchObject({
    policy: 'strict',
    rule: 'denyPaths',
  });
  expect((await source.fork({ name: 'strict/app', refs: [MAIN] })).generation).toBe(1);
});

test('an empty repository can be forked, but globs that match nothing are refused', async () => {
  await client.createRepository({ name: 'empty' });
  const { name } = await client.fork('empty', { name: 'empty-fork' });
  await commit(name, 'first', { branch: 'trunk' });
  expect((await client.repository(name)).defaultBranch).toBe('trunk');
  expect((await errorOf(source.fork({ refs: ['refs/heads/mian'] }))).message).toMatch(
    /no ref of .* matches refs\/heads\/mian/,
  );
  expect((await errorOf(source.fork({ refs: ['main'] }))).code).toBe('invalid');
});

test('a drop in one fork takes the objects from that fork alone', async () => {
  const [one, other] = [await source.fork(), await source.fork()];
  await client.writeRefs(one.name, [{ ref: 'refs/heads/secret', new: ZERO }]);
  await client.optimizeRepository(one.name);
  for (const replica of await cluster.settled(one.name)) expect(await replica.has(source.secret)).toBe(true);
  await client.optimizeRepository(one.name, { dropUnreachable: true });
  for (const replica of await cluster.settled(one.name))
    expect(await objectsOf(replica)).toEqual(await reachedFrom(source.local, 'v1'));
  await expectOnEveryDisk(cluster, other.name, source.refs);
});

test('the command line forks, and shows sizes', async () => {
  const { code, stdout } = await cluster.cli('repo', 'fork', source.name, 'cli/app', '--ref', MAIN);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/Size +78\d(\.\d)? KiB, of which 390.6 KiB in LFS/)]);
  expect((await cluster.cli('repo', 'usage', '--prefix', 'cli/')).stdout).toMatch(/^1 repository: 78/);
});
