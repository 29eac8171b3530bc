import { hash } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { gitalyChecksum } from '../../dist/gitaly/checksum.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { bytes, Gitaly, repositoryOf, WITH_GRPC } from './client.js';

let cluster;
let gitaly;
beforeAll(async () => {
  cluster = await Cluster.start({ args: WITH_GRPC });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
});
afterAll(() => {
  gitaly?.close();
  return cluster?.stop();
});

const writeRef = (name, ref, revision, old = '') =>
  gitaly.call('WriteRef', {
    repository: repositoryOf(name),
    ref: bytes(ref),
    revision: bytes(revision),
    old_revision: bytes(old),
  });

test('a repository is created, found and removed', async () => {
  const name = '@hashed/ab/cd/abcd';
  const repository = repositoryOf(name);
  const exists = async () => (await gitaly.ok('RepositoryExists', { repository })).exists;
  expect(await exists()).toBe(false);
  await gitaly.ok('CreateRepository', { repository, default_branch: bytes('trunk'), object_format: 2 });
  expect(await exists()).toBe(true);
  for (const replica of await cluster.settled(name)) {
    expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/trunk');
    expect(await replica.git('rev-parse', '--show-object-format')).toBe('sha256');
  }
  expect(await gitaly.code('CreateRepository', { repository })).toBe('ALREADY_EXISTS');

  await gitaly.ok('RemoveRepository', { repository });
  expect(await exists()).toBe(false);
  expect(await gitaly.code('RemoveRepository', { repository })).toBe('NOT_FOUND');
  await gitaly.ok('CreateRepository', { repository });
  const [replica] = await cluster.settled(name);
  expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/main');
  expect(await replica.git('rev-parse', '--show-object-format')).toBe('sha1');
});

test('without default_branch, HEAD stays at main whichever branch comes first', async () => {
  const repository = repositoryOf('fixed-head');
  await gitaly.ok('CreateRepository', { repository });
  const { client } = await cluster.seed();
  await client.git('push', '-q', cluster.gitUrl('fixed-head'), 'main:master');
  const { name } = await gitaly.ok('FindDefaultBranchName', { repository, head_only: true });
  expect(String(name)).toBe('refs/heads/main');
});

test('no method follows a rename, and the former name can be created again', async () => {
  const repository = repositoryOf('before');
  await gitaly.ok('CreateRepository', { repository });
  await cluster.ok('PATCH', '/repos/before', { name: 'after' });
  expect(await gitaly.ok('RepositoryExists', { repository })).toEqual({ exists: false });
  for (const method of ['InfoRefsUploadPack', 'SSHReceivePack', 'PostUploadPackWithSidechannel', 'RemoveRepository'])
    expect(await gitaly.code(method, { repository, gl_id: 'user-1' }), method).toBe('NOT_FOUND');
  await gitaly.ok('CreateRepository', { repository });
});

test('CreateRepository refuses a bad branch or object format', async () => {
  const repository = repositoryOf('never');
  expect(await gitaly.code('CreateRepository', { repository, default_branch: bytes('a..b') })).toBe('INVALID_ARGUMENT');
  expect(await gitaly.code('CreateRepository', { repository, object_format: 7 })).toBe('INVALID_ARGUMENT');
  expect(await gitaly.ok('RepositoryExists', { repository })).toEqual({ exists: false });
});

describe('WriteRef', () => {
  let seeded;
  beforeAll(async () => {
    seeded = await cluster.seed();
  });

  test('creates, moves and deletes refs, by any revision', async () => {
    const { name, path, commits } = await cluster.seed();
    const odd = 'refs/heads/voil\xc3\xa0-\xff';
    for (const step of [
      ['refs/heads/a', 'main~1', ZERO],
      ['refs/heads/a', commits[1].slice(0, 10), 'HEAD^'],
      [odd, commits[0]],
      ['refs/tags/t', odd],
      ['refs/heads/gone', 'a'],
      ['refs/heads/gone', ZERO, commits[1]],
    ]) {
      expect(await writeRef(name, ...step)).toMatchObject({ code: 'OK' });
    }
    await expectOnEveryDisk(cluster, name, {
      'refs/heads/main': commits[1],
      'refs/heads/a': commits[1],
      'refs/tags/t': commits[0],
      [odd]: commits[0],
    });
    expect((await cluster.ok('GET', `${path}/log?after=2`)).entries[0].actor.name).toBe('gitaly');
  });

  test('points HEAD at a branch', async () => {
    const { name } = seeded;
    expect((await writeRef(name, 'HEAD', 'refs/heads/unborn')).code).toBe('OK');
    for (const replica of await cluster.settled(name))
      expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/unborn');
    expect((await writeRef(name, 'HEAD', 'refs/tags/v1')).code).toBe('INVALID_ARGUMENT');
  });

  test('refuses malformed arguments', async () => {
    const bad = ['-x', 'a b', 'a\tb', 'a\nb', 'a\0b', 'main:file', 'a\\b', 'a'.repeat(2000)];
    const cases = [
      ...['', 'main', 'refs/heads/a..b', ...bad.map((end) => `refs/${end}`).slice(1)].map((ref) => [ref, 'main']),
      ...['', ...bad].map((revision) => ['refs/heads/x', revision]),
      ...bad.map((old) => ['refs/heads/x', 'main', old]),
    ];
    for (const args of cases) expect((await writeRef(seeded.name, ...args)).code, `${args}`).toBe('INVALID_ARGUMENT');
  });

  test.each(['nowhere\xff', 'main~9', '1'.repeat(40)])(
    'names the revision %j, which does not resolve',
    async (lost) => {
      const detail = { type: 'gitaly.ReferenceNotFoundError', reference_name: bytes(lost) };
      expect(await writeRef(seeded.name, 'refs/heads/main', lost)).toMatchObject({ code: 'NOT_FOUND', detail });
      expect(await writeRef(seeded.name, 'refs/heads/main', 'main^', lost)).toMatchObject({
        code: 'NOT_FOUND',
        detail,
      });
    },
  );

  test('answers INTERNAL with both values when the ref is elsewhere, and changes nothing', async () => {
    const { name, commits } = seeded;
    const { code, message } = await writeRef(name, 'refs/heads/main', commits[0], commits[0]);
    expect(code).toBe('INTERNAL');
    for (const oid of commits) expect(message).toContain(oid);
    expect((await writeRef(name, 'refs/heads/main', commits[0], ZERO)).code).toBe('INTERNAL');
    expect((await writeRef(name, 'refs/heads/main/below', commits[0])).code).toBe('FAILED_PRECONDITION');
    expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': commits[1] });
    expect(cluster.coordinator.logs.filter((line) => line.level >= 50)).toEqual([]);
  });
});

describe('CalculateChecksum', () => {
  const checksum = async (name) => (await gitaly.ok('CalculateChecksum', { repository: repositoryOf(name) })).checksum;

  test('agrees with the definition over git show-ref', async () => {
    const { name, client } = await cluster.seed();
    await client.git('tag', '-a', '-m', 'one', 'v1');
    const counted = ['keep-around/1', 'merge-requests/1/head', 'environments/e', 'notes/n', 'remotes/o/HEAD'];
    const refspecs = [...counted, 'tmp/x', 'pipelines/1'].map((ref) => `main:refs/${ref}`);
    await client.git('push', '-q', 'origin', 'v1', ...refspecs);
    const [replica] = await cluster.settled(name);
    const lines = (await replica.git('show-ref', '--head')).split('\n').filter((line) => !/tmp|pipelines/.test(line));
    expect(lines).toHaveLength(counted.length + 3);
    const sum = lines
      .map((line) => hash('sha1', line, 'buffer'))
      .reduce((a, b) => a.map((byte, index) => byte ^ b[index]));
    expect(await checksum(name)).toBe(sum.toString('hex').replace(/^(00)+/, ''));
  });

  test('is forty zeros without refs', async () => {
    await gitaly.ok('CreateRepository', { repository: repositoryOf('empty') });
    expect(await checksum('empty')).toBe(ZERO);
  });

  test('drops leading zero bytes, and not a leading zero digit', async () => {
    for (let index = 0; ; index++) {
      const digest = hash('sha1', `${ZERO} refs/heads/${index}`);
      if (!/^000[^0]/.test(digest)) continue;
      return expect(await gitalyChecksum([{ refs: [[`refs/heads/${index}`, ZERO]] }])).toBe(digest.slice(2));
    }
  });
});
