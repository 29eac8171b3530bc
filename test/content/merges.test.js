import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { formatLfsPointer } from '../../dist/git/lfs-pointer.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { clientOf, expectDownloads, listed, upload } from '../lfs/state-harness.js';
import { apiRepository, author } from './harness.js';

let cluster;
let client;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = clientOf(cluster.coordinator);
});
afterAll(() => cluster?.stop());

const text = async (repo, path, rev = 'main') => String(await repo.bytes('raw', { path, rev }));
const tipOf = async (repo, rev = 'main') => (await repo.get('commits', { rev, limit: 1 })).commits[0];
const errorOf = (promise) =>
  promise.then(
    () => expect.unreachable(),
    (error) => error,
  );

/** `main` and `side` have each made one commit on top of `base`. */
async function diverged(base, ours, theirs) {
  const repo = await apiRepository(cluster);
  await repo.commit(base);
  const side = await repo.commit(theirs, { branch: 'side', from: 'main' });
  return { repo, side, main: await repo.commit(ours) };
}

test('a conflict shows its base and both sides, and resolutions complete the merge with both parents', async () => {
  const { repo, main, side } = await diverged(
    [
      { path: 'run', content: 'base\n', mode: '100755' },
      { path: 'old', content: 'old\n' },
    ],
    { run: 'ours\n', old: 'kept\n' },
    [
      { path: 'run', content: 'theirs\n' },
      { path: 'old', delete: true },
      { path: 'clean', content: 'clean' },
    ],
  );
  const { status, body } = await repo.merge({ from: 'side' });
  expect([status, body.error]).toMatchObject([
    409,
    { code: 'merge_conflict', paths: ['old', 'run'], ours: main, theirs: side },
  ]);
  expect(body.error.conflicts).toMatchObject([
    { path: 'old', kind: 'modify_delete', base: { content: 'old\n' }, ours: { content: 'kept\n' } },
    {
      path: 'run',
      kind: 'content',
      base: { content: 'base\n', mode: '100755' },
      ours: { content: 'ours\n' },
      theirs: { content: 'theirs\n' },
      merged: '<<<<<<< ours\nours\n=======\ntheirs\n>>>>>>> theirs\n',
    },
  ]);
  const resolutions = [{ path: 'run', content: 'both\n' }];
  expect((await repo.merge({ from: 'side', resolutions })).body.error.paths).toEqual(['old']);
  resolutions.push({ path: 'old', delete: true }, { path: 'extra', content: 'extra' });
  const request = { from: side, parent: main, resolutions };
  const dry = await repo.merge({ ...request, dryRun: true }, { 'idempotency-key': 'k' });
  expect([dry.body.result, dry.body.commit, (await tipOf(repo)).oid]).toEqual(['merged', main, main]);
  const merged = await repo.merge(request, { 'idempotency-key': 'k' });
  expect(await tipOf(repo)).toMatchObject({ oid: merged.body.commit, tree: dry.body.tree, parents: [main, side] });
  expect((await repo.merge(request, { 'idempotency-key': 'k' })).body).toEqual(merged.body);
  expect((await repo.get('tree')).entries.map(({ path, mode }) => `${mode} ${path}`)).toEqual([
    '100644 clean',
    '100644 extra',
    '100755 run',
  ]);
  expect(await text(repo, 'run')).toBe('both\n');
  await expectOnEveryDisk(cluster, repo.name, { 'refs/heads/main': merged.body.commit, 'refs/heads/side': side });
});

test.each([
  ['deleting keeps the folder', [{ path: 'x', delete: true }], ['keep', 'x/inner']],
  ['content replaces the folder', [{ path: 'x', content: 'file' }], ['keep', 'x']],
  [
    'the file can go elsewhere',
    [
      { path: 'x', delete: true },
      { path: 'y', content: 'file' },
    ],
    ['keep', 'x/inner', 'y'],
  ],
])('where a file meets a folder, %s', async (_, resolutions, paths) => {
  const { repo } = await diverged({ keep: '' }, { x: 'file' }, { 'x/inner': 'inner' });
  expect((await repo.merge({ from: 'side' })).body.error.conflicts).toMatchObject([{ path: 'x', kind: 'file_folder' }]);
  expect((await repo.merge({ from: 'side', resolutions })).status).toBe(200);
  expect(await repo.paths()).toEqual(paths);
});

test('each kind of conflict between renames and additions has its name', async () => {
  const long = (name) => `${name}\n`.repeat(50);
  const { repo } = await diverged(
    { a: long('a'), b: long('b'), 'd/c': long('c') },
    [
      { path: 'a1', moveFrom: 'a' },
      { path: 'b1', moveFrom: 'b' },
      { path: 'e', moveFrom: 'd' },
      { path: 'new', content: '1' },
    ],
    [
      { path: 'a2', moveFrom: 'a' },
      { path: 'b', delete: true },
      { path: 'd/added', content: 'x' },
      { path: 'new', content: '2' },
    ],
  );
  const { conflicts } = (await repo.merge({ from: 'side' })).body.error;
  expect(conflicts.map(({ path, kind }) => `${path} ${kind}`)).toEqual([
    'a rename_rename',
    'a1 rename_rename',
    'a2 rename_rename',
    'b1 rename_delete',
    'e/added folder_rename',
    'new add_add',
  ]);
});

test('a strategy or a resolution that cannot apply is refused, and changes nothing', async () => {
  const { repo, main } = await diverged({ a: 'base' }, { b: 'ours' }, { c: 'theirs' });
  const why = async (fields) => (await repo.merge({ from: 'side', ...fields })).body.error;
  expect(await why({ strategy: 'fast-forward-only' })).toMatchObject({ code: 'conflict', reason: 'not_fast_forward' });
  expect((await why({ resolutions: [{ path: 'a', take: 'ours' }] })).message).toMatch(/has no conflict/);
  expect((await why({ resolutions: [{ path: '.git/x', content: '' }] })).code).toBe('invalid');
  expect((await why({ resolutions: [{ path: 'a', content: '', commit: main }] })).message).toMatch(/only in a rebase/);
  expect((await why({ strategy: 'rebase', resolutions: [{ path: 'a', content: '' }] })).message).toMatch(
    /has no conflicts/,
  );
  expect((await tipOf(repo)).oid).toBe(main);
  const { commit } = (await repo.merge({ from: 'side' })).body;
  const revert = (fields) => client.revert(repo.name, { branch: 'main', commit, author, ...fields });
  for (const mainline of [undefined, 3]) expect((await errorOf(revert({ mainline }))).message).toMatch(/has 2 parents/);
  expect((await revert({ mainline: 1 })).result).toBe('reverted');
  expect([await repo.paths(), (await revert({ mainline: 1 })).result]).toEqual([['a', 'b'], 'up_to_date']);
  expect((await repo.merge({ branch: 'side', from: 'main', strategy: 'fast-forward-only' })).body.result).toBe(
    'fast_forward',
  );
});

test('a commit can move files and folders, and name its committer and its dates', async () => {
  const repo = await apiRepository(cluster);
  await repo.commit([
    { path: 'run', content: 'run', mode: '100755' },
    ...['d/e/f', 'a', 'b'].map((path) => ({ path, content: path })),
  ]);
  const committer = { name: 'Bot', email: 'bot@example.com', date: '2021-02-03T04:05:06-03:30' };
  const moves = [
    { path: 'bin/run', moveFrom: 'run', content: 'new' },
    { path: 'd/moved', moveFrom: 'd' },
    { path: 'd/moved/e/g', content: 'added' },
    { path: 'a', moveFrom: 'b' },
    { path: 'b', moveFrom: 'a' },
  ];
  await repo.commit(moves, { author: { ...author, date: '2020-01-01T00:00:00+05:45' }, committer });
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(repo.name));
  expect(await clone.git('log', '-1', '--format=%aI %cn %cI')).toBe(`2020-01-01T00:00:00+05:45 Bot ${committer.date}`);
  expect(await clone.git('ls-files', '--format=%(objectmode) %(path)')).toBe(
    '100644 a\n100644 b\n100755 bin/run\n100644 d/moved/e/f\n100644 d/moved/e/g',
  );
  expect([await text(repo, 'a'), await text(repo, 'bin/run')]).toEqual(['b', 'new']);
  for (const [files, fields, status] of [
    [[{ path: 'x', moveFrom: 'absent' }], {}, 404],
    [[{ path: 'a', moveFrom: 'b' }], {}, 409],
    [[{ path: 'x', moveFrom: 'd', content: '' }], {}, 400],
    [
      [
        { path: 'x', moveFrom: 'a' },
        { path: 'x/y', content: '' },
      ],
      {},
      409,
    ],
    [[{ path: '.git', moveFrom: 'd' }], {}, 400],
    [[{ path: 'x', moveFrom: '' }], {}, 400],
    [[{ path: '.gitmodules', moveFrom: 'd' }], {}, 400],
    [[], { author: { ...author, date: '2020-01-01' } }, 400],
    [[], { author: { ...author, date: '1969-01-01T00:00:00Z' } }, 400],
    [[], { committer: { name: 'a\nb', email: 'c' } }, 400],
  ])
    expect((await repo.tryCommit(files, fields)).status, JSON.stringify([files, fields])).toBe(status);
});

test('a write token makes the annotated tag that Git would make, within its refs', async () => {
  const { repo, side } = await diverged({ a: '' }, { b: '' }, { c: '' });
  const { token } = await client.createToken({
    name: 't',
    expiresIn: 600,
    role: 'write',
    repos: [repo.name],
    refs: ['refs/tags/v*'],
  });
  const tagger = { name: 'Test', email: 'test@example.com', date: '2023-11-14T22:13:20Z' };
  const tag = (name, options) =>
    clientOf(cluster.coordinator, token).createTag(repo.name, { name, target: 'side', message: 'Ü', tagger }, options);
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(repo.name));
  await clone.git('tag', '-m', 'Ü', 'v1ä', side);
  const made = await tag('v1ä', { idempotencyKey: 'k' });
  expect(made).toMatchObject({ commit: side, tag: await clone.git('rev-parse', 'v1ä') });
  expect(await tag('v1ä', { idempotencyKey: 'k' })).toEqual(made);
  expect((await tipOf(repo, made.tag.slice(0, 10))).oid).toBe(side);
  expect(await clone.git('ls-remote', 'origin', 'v1ä^{}')).toContain(side);
  const codes = await Promise.all(
    ['refs/tags/v1ä', 'other', 'v..1'].map(async (name) => (await errorOf(tag(name))).code),
  );
  expect(codes).toEqual(['exists', 'forbidden', 'invalid']);
});

test('a branch of another repository can be compared and merged, with its LFS objects and nothing else', async () => {
  // With one replica each, on two nodes, the objects must travel.
  const [ours, theirs] = [
    await apiRepository(cluster, { replicationFactor: 1 }),
    await apiRepository(cluster, { replicationFactor: 1 }),
  ];
  const local = await Repo.init(cluster.dir);
  const base = await local.commit('base');
  for (const { name } of [ours, theirs]) await local.git('push', '-q', cluster.gitUrl(name), 'main');
  const main = await ours.commit({ ours: 'ours' });
  const [used, unused] = [await upload(client, theirs.name), await upload(client, theirs.name)];
  const secret = await theirs.commit({ secret: formatLfsPointer(unused) }, { branch: 'secret', from: 'main' });
  await Promise.all(Array.from({ length: 40 }, (_, n) => theirs.commit({ [`d/${n}`]: 'x' })));
  const tip = await theirs.commit({ large: formatLfsPointer(used) });

  const mint = async (...scopes) =>
    clientOf(cluster.coordinator, (await client.createToken({ name: 't', expiresIn: 600, scopes })).token);
  const write = { role: 'write', repos: [ours.name] };
  const [blind, both] = [await mint(write), await mint(write, { role: 'read', repos: [theirs.name] })];
  const span = { from: 'main', fromRepo: theirs.name };
  for (const method of ['compare', 'diff', 'patch', 'commits'])
    expect((await errorOf(blind[method](ours.name, span))).message).toBe(`there is no repository ${theirs.name}`);
  expect((await errorOf(blind.merge(ours.name, { ...span, branch: 'main', author }))).code).toBe('not_found');
  expect(await both.compare(ours.name, span)).toMatchObject({ from: tip, mergeBase: base, ahead: 1, behind: 41 });
  const { files } = await both.diff(theirs.name, { from: 'main', fromRepo: ours.name, mergeBase: true, limit: 30 });
  expect(files).toHaveLength(41);
  expect((await errorOf(both.compare(ours.name, { ...span, from: main }))).message).toBe(
    `in fromRepo, there is no revision ${main}`,
  );
  await both.merge(ours.name, { ...span, branch: 'main', author, dryRun: true });
  expect([(await ours.try('tree', { rev: tip })).status, await listed(client, ours.name)]).toEqual([404, []]);

  await both.merge(ours.name, { ...span, branch: 'main', author });
  expect((await tipOf(ours)).parents).toEqual([main, tip]);
  expect([(await ours.try('tree', { rev: secret })).status, await listed(client, ours.name)]).toEqual([
    404,
    [used.oid],
  ]);
  await expectDownloads(client, ours.name, [used]);
  expect((await client.merge(theirs.name, { branch: 'main', from: 'main', fromRepo: ours.name, author })).result).toBe(
    'fast_forward',
  );
  await both.cherryPick(ours.name, { branch: 'main', commit: 'secret', fromRepo: theirs.name, author });
  expect([await text(ours, 'secret'), (await ours.try('tree', { rev: secret })).status]).toEqual([
    formatLfsPointer(unused),
    404,
  ]);
  for (const { name } of [ours, theirs]) await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('fsck');
});

test('policies judge what a merge brings from another repository, and what a resolution writes', async () => {
  const { repo, main } = await diverged({ a: 'base' }, { a: 'ours' }, { a: 'theirs' });
  const other = await apiRepository(cluster);
  await (await Repo.clone(cluster.dir, cluster.gitUrl(repo.name))).git(
    'push',
    '-q',
    cluster.gitUrl(other.name),
    'main',
  );
  await other.commit({ 'key.pem': 'secret' });
  await client.createPolicy({ name: repo.name, repos: [repo.name], denyPaths: ['*.pem'] });
  const resolutions = [
    { path: 'a', take: 'ours' },
    { path: 'b.pem', content: '' },
  ];
  for (const fields of [
    { from: 'main', fromRepo: other.name },
    { from: 'side', resolutions },
  ])
    expect((await repo.merge(fields)).body.error).toMatchObject({ code: 'protected', rule: 'denyPaths' });
  expect((await tipOf(repo)).oid).toBe(main);
});

test('resolutions cannot move a file with conflict markers, in either order', async () => {
  const { repo } = await diverged({ a: 'base' }, { a: 'ours' }, { a: 'theirs' });
  const edits = [
    { path: 'a', content: 'both' },
    { path: 'b', moveFrom: 'a' },
  ];
  for (const resolutions of [edits, edits.toReversed()])
    expect((await repo.merge({ from: 'side', resolutions })).body.error?.message).toBe('the path "a" is given twice');
});

test('comparisons of many repositories with one do not take all the room that its side needs', async () => {
  const own = await Cluster.start({ nodes: 1, nodeArgs: ['--max-git-processes', '1'] });
  try {
    const admin = clientOf(own.coordinator);
    await admin.createRepository({ name: 'template' });
    await admin.commit('template', { branch: 'main', message: 'm', author, files: [{ path: 'a', content: 'a' }] });
    const names = Array.from({ length: 8 }, (_, n) => `fork-${n}`);
    for (const name of names) await admin.fork('template', { name });
    const compare = (name) => admin.compare(name, { from: 'main', fromRepo: 'template' });
    expect(await Promise.all(names.map(compare))).toMatchObject(names.map(() => ({ ahead: 0, behind: 0 })));
  } finally {
    await own.stop();
  }
});

test.each([
  ['merge', { from: 'side', strategy: 'squash' }],
  ['merge', { from: 'side', strategy: 'rebase' }],
  ['cherryPick', { commit: 'side~1' }],
  ['revert', { commit: 'main~1' }],
])('a %s of %j packs what only its builder has left over, and no file of the history', async (method, fields) => {
  const large = () => randomBytes(20_000).toString('hex');
  const { repo } = await diverged({ a: 'a', old: large() }, { old: 'small' }, { a: 'theirs', b: large() });
  await repo.commit({ b: large() }, { branch: 'side' });
  await repo.commit({ a: 'ours' });
  const resolutions = [{ path: 'a', content: 'both' }];
  // Each replica has an object that the others have dropped.
  for (const [index, replica] of (await cluster.settled(repo.name)).entries()) {
    resolutions.push({ path: `left-${index}`, content: `left over ${index}` });
    await replica.git('hash-object', '-w', '--stdin', { input: `left over ${index}` });
  }
  const sizeOf = async () => (await client.repository(repo.name)).size.git;
  const before = await sizeOf();
  await client[method](repo.name, { branch: 'main', author, resolutions, ...fields });
  expect((await sizeOf()) - before).toBeLessThan(5000);
});
