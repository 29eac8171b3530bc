import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { bytes, Gitaly, joined, pushBody, repositoryOf, WITH_GRPC } from '../gitaly/client.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { Pair } from '../helpers/pair.js';
import { testNeeding } from '../helpers/programs.js';
import { SshUser } from '../helpers/ssh.js';

const MAIN = 'refs/heads/main';
const KEPT = 'refs/heads/kept';
const author = { name: 'Test', email: 'test@example.com' };

let cluster;
let gitaly;
beforeAll(async () => {
  cluster = await Cluster.start({ args: [...WITH_GRPC, '--ssh-listen', '127.0.0.1:0'] });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
});
afterAll(() => {
  gitaly.close();
  return cluster.stop();
});

const protect = (path, ...rules) => cluster.ok('PUT', `${path}/protections`, { rules });
const write = (path, ref, value) => cluster.api('POST', `${path}/refs`, { updates: [{ ref, new: value }] });
const codeOf = async (...args) => (await write(...args)).body.error?.code ?? 'ok';

/** `main` and `kept` are at the second commit, and every branch is protected. */
async function seed() {
  const seeded = await cluster.seed();
  await write(seeded.path, KEPT, 'main');
  await protect(seeded.path, { pattern: 'refs/heads/*' });
  return { ...seeded, refs: { [MAIN]: seeded.commits[1], [KEPT]: seeded.commits[1] } };
}

describe('no front door gets round a rule', () => {
  async function checkPushes(urlOf, env, size) {
    const { name, client, commits, refs } = await seed();
    const push = (...specs) => client.try('push', urlOf(name), ...specs, { env });
    await client.git('reset', '-q', '--hard', commits[0]);
    const rewritten = await client.commit(randomBytes(size));
    for (const [spec, act] of [
      ['+main', 'forced'],
      [':kept', 'deleted'],
    ]) {
      const { code, stderr } = await push(spec);
      expect([code, stderr]).toEqual([1, expect.stringContaining(`refs/heads/*, and may not be ${act}`)]);
    }
    expect((await push('--atomic', '+main', 'main:refs/tags/beside')).code).toBe(1);
    await expectOnEveryDisk(cluster, name, refs);
    for (const replica of await cluster.settled(name)) expect(await replica.has(rewritten)).toBe(false);

    // The ancestry that allows this is in the pack itself.
    await client.git('reset', '-q', '--hard', commits[1]);
    await client.commit(randomBytes(size));
    const tip = await client.commit('tip');
    expect((await push('main', `+${rewritten}:kept`)).code).toBe(1);
    await expectOnEveryDisk(cluster, name, { ...refs, [MAIN]: tip });
  }

  test.each([
    ['travels with the round', 100],
    ['is staged', 2 ** 21],
  ])('a push over HTTP, whose pack %s', (_, size) => checkPushes((name) => cluster.gitUrl(name), {}, size));

  testNeeding('ssh', 'ssh-keygen')('a push over SSH', async () => {
    const user = await SshUser.create(cluster);
    await cluster.ok('POST', '/keys', { key: user.publicKey, role: 'admin', repos: ['**'] });
    await checkPushes((name) => `ssh://${cluster.coordinator.sshAddress}/${name}.git`, user.env, 100);
  });

  test('ref write, ref delete and comitia git', async () => {
    const { name, path, commits, refs } = await seed();
    const { status, body } = await write(path, MAIN, commits[0]);
    expect([status, body.error]).toMatchObject([403, { code: 'protected', ref: MAIN, pattern: 'refs/heads/*' }]);
    for (const args of [
      ['ref', 'write', name, KEPT, commits[0]],
      ['ref', 'delete', name, KEPT],
      ['git', name, '--', 'update-ref', KEPT, commits[0]],
      ['git', name, '--', 'branch', '-m', 'kept', 'moved'],
    ]) {
      const { code, stderr } = await cluster.cli(...args);
      expect([code, stderr], args.join(' ')).toEqual([1, expect.stringContaining('is protected')]);
    }
    await expectOnEveryDisk(cluster, name, refs);
  });

  test('commits and merges, which only go forward', async () => {
    const { name, path, commits } = await seed();
    const commit = (branch, fields) => {
      const files = [{ path: branch, content: 'x' }];
      return cluster.api('POST', `${path}/commits`, { branch, message: 'm', author, files, ...fields });
    };
    expect((await commit('main', { parent: commits[0] })).body.error.code).toBe('conflict');
    const [{ body: onMain }, { body: onKept }] = [await commit('main', { from: commits[0] }), await commit('kept')];
    const merged = await cluster.ok('POST', `${path}/merges`, { branch: 'main', from: 'kept', author });
    const [replica] = await cluster.settled(name);
    expect(await replica.git('rev-parse', `${MAIN}^1`, `${MAIN}^1^`)).toBe(`${onMain.commit}\n${commits[1]}`);
    await expectOnEveryDisk(cluster, name, { [MAIN]: merged.commit, [KEPT]: onKept.commit });
  });

  test('a mirror', async () => {
    const [{ name, path, commits, refs }, upstream] = [await seed(), await cluster.seed()];
    const mirror = async () =>
      (await cluster.api('POST', `${path}/mirror`, { url: cluster.gitUrl(upstream.name) })).body;
    expect((await mirror()).error).toMatchObject({ code: 'protected', reason: 'deletion' });
    await write(upstream.path, KEPT, commits[0]);
    expect((await mirror()).error).toMatchObject({ code: 'protected', reason: 'force' });
    await expectOnEveryDisk(cluster, name, refs);
    const tip = await upstream.client.commit('three');
    await upstream.client.git('push', '-q', 'origin', 'main:kept');
    await mirror();
    await expectOnEveryDisk(cluster, name, { ...refs, [KEPT]: tip });
  });

  test("Gitaly's calls", async () => {
    const { name, client, commits, refs } = await seed();
    const repository = repositoryOf(name);
    const update = (oid) => ({ updates: [{ reference: bytes(KEPT), new_object_id: bytes(oid) }] });
    for (const [method, request] of [
      ['WriteRef', { ref: bytes(KEPT), revision: bytes(commits[0]) }],
      ['UpdateReferences', update(commits[0])],
      ['UpdateReferences', update(ZERO)],
      ['DeleteRefs', { refs: [bytes(KEPT)] }],
      ['DeleteRefs', { except_with_prefix: [bytes(MAIN)] }],
    ]) {
      const { code, message } = await gitaly.call(method, { repository, ...request });
      expect([code, message], method).toEqual(['PERMISSION_DENIED', expect.stringContaining('is protected')]);
    }
    await client.git('reset', '-q', '--hard', commits[0]);
    const data = await pushBody(client, MAIN, commits[1]);
    const pushed = await gitaly.call('PostReceivePack', [{ repository, gl_id: 'user-1' }, { data }]);
    expect(joined(pushed, 'data')).toMatch(/ng refs\/heads\/main .*is protected/);
    await expectOnEveryDisk(cluster, name, refs);
  });
});

describe('no race gets round a rule', () => {
  test('a force-push that is under way when the rule comes', async () => {
    const { name, path, client, commits } = await cluster.seed();
    await client.git('reset', '-q', '--hard', commits[0]);
    await client.commit(randomBytes(2 ** 21));
    const { sprung, release } = await cluster.coordinator.trap('before', POINTS.Writer.submit, 'hold');
    const pushing = client.try('push', 'origin', '+main');
    await sprung;
    await protect(path, { pattern: MAIN });
    release();
    expect((await pushing).stderr).toContain('is protected');
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  });

  test('of writes that would each go forward alone, only those that still do are applied', async () => {
    const { name, path, client, commits } = await seed();
    const siblings = [];
    for (let index = 0; index < 12; index++)
      siblings.push(await client.git('commit-tree', '-p', commits[1], '-m', `${index}`, 'HEAD^{tree}'));
    await client.git('push', '-q', 'origin', ...siblings.map((oid) => `${oid}:refs/tags/${oid}`));
    // While one round is held, the writes gather for the next.
    const round = await cluster.coordinator.trap('before', POINTS.SqlStore.decide, 'hold');
    const first = write(path, 'refs/tags/first', 'main');
    await round.sprung;
    const skip = siblings.length - 1;
    const queued = await cluster.coordinator.trap('before', POINTS.Writer.submit, 'watch', {
      skip,
    });
    const racing = Promise.all(siblings.map((oid) => codeOf(path, MAIN, oid)));
    await queued.sprung;
    round.release();
    const [codes] = await Promise.all([racing, first]);
    expect(codes.toSorted()).toEqual(['ok', ...Array(skip).fill('protected')]);
    expect((await cluster.refs(name))[MAIN]).toBe(siblings[codes.indexOf('ok')]);
  });

  test('a replace ref does not make a rewrite look like a step forward', async () => {
    const { path, client, commits } = await seed();
    const [orphan, disguise] = await Promise.all(
      [[], ['-p', commits[1]]].map((parents) => client.git('commit-tree', ...parents, '-m', 'm', 'HEAD^{tree}')),
    );
    await client.git('push', '-q', 'origin', `${orphan}:refs/tags/orphan`, `${disguise}:refs/replace/${orphan}`);
    expect(await codeOf(path, MAIN, orphan)).toBe('protected');
  });
});

test('the strictest matching rule wins, and any change of a tag is forced', async () => {
  const { path, commits } = await cluster.seed();
  const loose = { pattern: 'refs/heads/**', allowForce: true, allowDelete: true };
  await protect(
    path,
    loose,
    { pattern: 'refs/heads/a/*', allowForce: true },
    { pattern: 'refs/tags/*', allowDelete: true },
  );
  for (const [ref, forced, deleted] of [
    ['refs/heads/a/b', 'ok', 'protected'],
    ['refs/heads/a/c/d', 'ok', 'ok'],
    ['refs/tags/v1', 'protected', 'ok'],
  ]) {
    expect(await codeOf(path, ref, commits[0]), ref).toBe('ok');
    const moves = [await codeOf(path, ref, commits[1]), await codeOf(path, ref, commits[0])];
    expect([moves[0], await codeOf(path, ref, ZERO)], ref).toEqual([forced, deleted]);
    expect(moves[1], ref).toBe('ok');
  }
});

test('a pattern that could match no ref is refused', async () => {
  const { path } = await cluster.seed();
  for (const pattern of ['main', '', 'refs/heads/', 'refs/heads/v[0-9]', 'refs/heads/a b', 'refs/***']) {
    expect((await cluster.api('PUT', `${path}/protections`, { rules: [{ pattern }] })).status, pattern).toBe(400);
  }
});

test('repo protect adds, changes, lists and removes rules', async () => {
  const { name, path, commits } = await cluster.seed();
  const command = (...args) => cluster.cli('repo', 'protect', name, ...args);
  await command(MAIN, 'refs/tags/**');
  await command('refs/tags/**', '--allow-delete');
  expect((await command()).stdout).toMatch(
    /refs\/heads\/main +refused +refused\nrefs\/tags\/\*\* +refused +allowed\n$/,
  );
  expect((await command('refs/heads/other', '--remove')).code).toBe(1);
  expect((await command('--remove')).code).toBe(2);
  expect(JSON.parse((await command(MAIN, '--remove', '--json')).stdout).rules).toEqual([
    { pattern: 'refs/tags/**', allowForce: false, allowDelete: true },
  ]);
  expect(await codeOf(path, MAIN, commits[0])).toBe('ok');
  expect((await cluster.cli('repo', 'log', name)).stdout).toMatch(/protect +admin +rules refs\/tags\/\*\*\n/);
});

const patternsOf = ({ rules }) => rules.map(({ pattern }) => pattern).sort();

test('two calls of repo protect at once both take effect', async () => {
  const { name, path } = await cluster.seed();
  await protect(path, { pattern: 'refs/old' });
  // The first has read the rules and waits for its decision, while the second reads them.
  const decision = await cluster.coordinator.trap('before', POINTS.SqlStore.decide, 'hold');
  const first = cluster.cli('repo', 'protect', name, MAIN);
  await decision.sprung;
  const read = await cluster.coordinator.trap('after', POINTS.SqlStore.byName, 'hold', { matching: name });
  const second = cluster.cli('repo', 'protect', name, 'refs/old', '--remove');
  await read.sprung;
  read.release();
  decision.release();
  expect([(await first).code, (await second).code]).toEqual([0, 0]);
  expect(patternsOf(await cluster.ok('GET', `${path}/protections`))).toEqual([MAIN]);
});

test('a change of rules applies whole or not at all, and once for its key', async () => {
  const { path } = await cluster.seed();
  const change = (body, headers) => cluster.api('POST', `${path}/protections`, body, headers);
  const many = Array.from({ length: 100 }, (_, index) => ({ pattern: `refs/many/${index}` }));
  const { generation } = await protect(path, { pattern: MAIN }, { pattern: KEPT });
  for (const [body, status] of [
    [{}, 400],
    [{ add: [{ pattern: 'main' }] }, 400],
    [{ add: [{ pattern: MAIN }], remove: [MAIN] }, 400],
    [{ add: [{ pattern: 'refs/new' }], remove: ['refs/absent'] }, 404],
    [{ add: many }, 413],
    [{ add: [{ pattern: MAIN }] }, 200],
  ]) {
    expect((await change(body)).status, JSON.stringify(body)).toBe(status);
  }
  expect((await cluster.ok('GET', path)).generation).toBe(generation);
  const removal = () => change({ remove: [KEPT] }, { 'idempotency-key': 'removal' });
  const { body } = await removal();
  expect([patternsOf(body), body.generation]).toEqual([[MAIN], generation + 1]);
  expect((await removal()).body).toEqual(body);
});

testNeeding('postgres')('changes of rules through several coordinators at once all take effect', async () => {
  const pair = await Pair.start();
  onTestFinished(() => pair.stop());
  await pair.reunite();
  const { path } = await pair.cluster.seed();
  const send = (index, below, body) =>
    pair.cluster.ok('POST', `${path}/${below}`, body, {}, index % 2 ? pair.sender : pair.writer);
  const patterns = Array.from({ length: 16 }, (_, index) => `refs/tags/${index}`).sort();
  await Promise.all(
    patterns.flatMap((pattern, index) => [
      send(index, 'protections', { add: [{ pattern }] }),
      send(index, 'refs', { updates: [{ ref: pattern, new: 'main' }] }),
    ]),
  );
  expect(patternsOf(await pair.cluster.ok('GET', `${path}/protections`))).toEqual(patterns);
  await Promise.all(patterns.map((pattern, index) => send(index, 'protections', { remove: [pattern] })));
  expect((await pair.cluster.ok('GET', `${path}/protections`)).rules).toEqual([]);
});
