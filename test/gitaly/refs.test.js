import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { bytes, Gitaly, repositoryOf, text, WITH_GRPC } from './client.js';

const MAIN = 'refs/heads/main';

let cluster;
let gitaly;
beforeAll(async () => {
  cluster = await Cluster.start({ args: [...WITH_GRPC, '--max-refs', '1000'] });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
});
afterAll(() => {
  gitaly?.close();
  return cluster?.stop();
});

const update = (ref, next, old = '') => ({
  reference: bytes(ref),
  new_object_id: bytes(next),
  old_object_id: bytes(old),
});

/** Each list of updates is one message. */
const updateRefs = (name, first, ...later) =>
  gitaly.call('UpdateReferences', [
    { repository: repositoryOf(name), updates: first },
    ...later.map((updates) => ({ updates })),
  ]);

describe('UpdateReferences', () => {
  test('applies all its messages as one write', async () => {
    const { name, path, commits } = await cluster.seed();
    const { code } = await updateRefs(
      name,
      [update('refs/heads/a', commits[0], ZERO), update('refs/tags/\xff', commits[1])],
      [update(MAIN, ZERO, commits[1])],
    );
    expect(code).toBe('OK');
    await expectOnEveryDisk(cluster, name, { 'refs/heads/a': commits[0], 'refs/tags/\xff': commits[1] });
    expect((await cluster.ok('GET', `${path}/log?after=2`)).entries).toHaveLength(1);
  });

  test('applies nothing if any update is refused', async () => {
    const { name, commits } = await cluster.seed();
    const after = (...updates) => updateRefs(name, [update('refs/heads/good', commits[0])], updates);

    for (const [ref, actual] of [
      [MAIN, commits[1]],
      ['refs/heads/\xff', ZERO],
    ]) {
      const mismatch = {
        reference_name: bytes(ref),
        expected_object_id: bytes(commits[0]),
        actual_object_id: bytes(actual),
      };
      expect(await after(update(ref, commits[0], commits[0]))).toMatchObject({
        code: 'ABORTED',
        detail: { type: 'gitaly.UpdateReferencesError', reference_state_mismatch: mismatch },
      });
    }
    const names = ['main', 'refs/heads/\xff..'];
    expect(await after(...names.map((ref) => update(ref, commits[0])))).toMatchObject({
      code: 'INVALID_ARGUMENT',
      detail: { type: 'gitaly.UpdateReferencesError', invalid_format: { refs: names.map(bytes) } },
    });
    expect((await after(update(MAIN, '1'.repeat(40)))).code).toBe('NOT_FOUND');
    for (const values of [[''], ['main'], [commits[0].slice(0, 12)], ['1'.repeat(64)], [commits[0], 'HEAD']])
      expect((await after(update(MAIN, ...values))).code, `${values}`).toBe('INVALID_ARGUMENT');
    expect((await after(update('refs/heads/good', commits[1]))).code).toBe('INVALID_ARGUMENT');
    expect((await updateRefs(name, [], [])).code).toBe('INVALID_ARGUMENT');

    const many = (prefix) => Array.from({ length: 1000 }, (_, index) => update(`${prefix}${index}`, commits[0]));
    expect((await after(...many('refs/tags/'))).code).toBe('RESOURCE_EXHAUSTED');
    const { detail } = await updateRefs(name, many('x'.repeat(200)));
    expect(detail.invalid_format.refs.length).toBeLessThan(20);
    const astray = [name, 'other'].map((to) => ({
      repository: repositoryOf(to),
      updates: [update(`refs/${to}`, ZERO)],
    }));
    expect(await gitaly.code('UpdateReferences', astray)).toBe('INVALID_ARGUMENT');

    expect(await cluster.refs(name)).toEqual({ [MAIN]: commits[1] });
  });
});

describe('DeleteRefs', () => {
  const deleteRefs = (name, { refs = [], except = [] }) =>
    gitaly.call('DeleteRefs', {
      repository: repositoryOf(name),
      refs: refs.map(bytes),
      except_with_prefix: except.map(bytes),
    });

  test('deletes the refs named, or all but some', async () => {
    const { name, commits } = await cluster.seed();
    const refs = ['refs/heads/a', 'refs/tags/a', 'refs/tags/b', 'refs/keep/\xff'];
    await updateRefs(
      name,
      refs.map((ref) => update(ref, commits[0])),
    );
    const named = await deleteRefs(name, { refs: ['refs/tags/a', 'refs/tags/a', 'refs/tags/absent'] });
    expect(named).toMatchObject({ code: 'OK', responses: [{ git_error: '' }] });
    expect(Object.keys(await cluster.refs(name))).toEqual(['refs/heads/a', MAIN, 'refs/keep/\xff', 'refs/tags/b']);
    for (let round = 0; round < 2; round++)
      expect((await deleteRefs(name, { except: ['refs/heads/m', 'refs/keep/'] })).code).toBe('OK');
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/keep/\xff': commits[0] });

    for (const which of [{}, { refs: [MAIN], except: ['x'] }, { refs: [MAIN, ''] }, { except: [''] }])
      expect((await deleteRefs(name, which)).code).toBe('INVALID_ARGUMENT');
    expect(await deleteRefs(name, { refs: [MAIN, 'refs/a b'] })).toMatchObject({
      code: 'INVALID_ARGUMENT',
      detail: { type: 'gitaly.DeleteRefsError', invalid_format: { refs: [bytes('refs/a b')] } },
    });
    expect(await cluster.refs(name)).toHaveProperty([MAIN]);
  });
});

describe('reading', () => {
  let name;
  let commits;
  let tag;
  beforeAll(async () => {
    const seeded = await cluster.seed();
    const { client } = seeded;
    ({ name, commits } = seeded);
    await client.git('tag', '-a', '-m', 'one', 'v1', commits[0], { env: { GIT_COMMITTER_DATE: '1500000000 +0000' } });
    const env = { GIT_AUTHOR_DATE: '1600000000 +0000', GIT_COMMITTER_DATE: '1800000000 +0000' };
    await client.git('commit', '-q', '--allow-empty', '-m', 'rebased', { env });
    await client.git('push', '-q', 'origin', 'v1', 'HEAD:refs/heads/b/rebased');
    tag = await client.git('rev-parse', 'v1');
    const numbered = Array.from({ length: 900 }, (_, index) => update(`refs/many/${index}`, commits[1]));
    await updateRefs(name, [update('refs/odd/\xff', commits[0]), ...numbered]);
  });

  const listRefs = (patterns, options) =>
    gitaly.call('ListRefs', { repository: repositoryOf(name), patterns: patterns.map(bytes), ...options });
  const listed = async (...args) => {
    const { code, responses } = await listRefs(...args);
    expect(code).toBe('OK');
    return responses.flatMap((response) => response.references);
  };
  const names = async (...args) => (await listed(...args)).map((ref) => text(ref.name));
  const REBASED = 'refs/heads/b/rebased';

  test('ListRefs matches as git for-each-ref does', async () => {
    expect(await names(['refs/heads'])).toEqual([REBASED, MAIN]);
    expect(await names(['refs/heads/*', 'refs/odd/\xff'])).toEqual([MAIN, 'refs/odd/\xff']);
    expect(await names(['refs/heads/ma', '--count=1'])).toEqual([]);
    expect(await names(['refs/tags/'], { head: true })).toEqual(['HEAD', 'refs/tags/v1']);
    expect(await names(['refs/heads/'], { pointing_at_oids: [bytes(commits[1])] })).toEqual([MAIN]);
    const { responses } = await listRefs(['refs/many/']);
    expect(responses.length).toBeGreaterThan(1);
    expect(responses.flatMap((response) => response.references)).toHaveLength(900);
  });

  test('ListRefs sorts and peels', async () => {
    const sorted = (key, direction, patterns = ['refs/heads/']) => names(patterns, { sort_by: { key, direction } });
    expect(await sorted('REFNAME', 'DESCENDING')).toEqual([MAIN, REBASED]);
    expect(await sorted('AUTHORDATE', 'ASCENDING')).toEqual([REBASED, MAIN]);
    expect(await sorted('COMMITTERDATE', 'ASCENDING')).toEqual([MAIN, REBASED]);
    expect(await sorted('CREATORDATE', 'ASCENDING', ['refs/heads', 'refs/tags'])).toEqual([
      'refs/tags/v1',
      MAIN,
      REBASED,
    ]);
    expect(await listed(['refs/tags/'])).toMatchObject([{ target: tag, peeled_target: '' }]);
    expect(await listed([MAIN, 'refs/tags/'], { peel_tags: true })).toMatchObject([
      { target: commits[1], peeled_target: '' },
      { target: tag, peeled_target: commits[0] },
    ]);
  });

  test('ListRefs refuses a bad search', async () => {
    for (const args of [
      [[]],
      [['a\0b']],
      [['refs/'], { sort_by: { key: 9 } }],
      [['refs/'], { sort_by: { direction: 9 } }],
      [['refs/'], { pointing_at_oids: [bytes('main')] }],
    ]) {
      expect((await listRefs(...args)).code).toBe('INVALID_ARGUMENT');
    }
    expect((await listRefs(Array(5000).fill('refs/'))).code).toBe('RESOURCE_EXHAUSTED');
  });

  test('RefExists wants the whole name', async () => {
    const ask = (ref) => gitaly.call('RefExists', { repository: repositoryOf(name), ref: bytes(ref) });
    for (const [ref, value] of [
      [MAIN, true],
      ['refs/many/1', true],
      ['refs/odd/\xff', true],
      ['refs/heads/b', false],
      ['refs/heads/no such', false],
    ]) {
      expect((await ask(ref)).responses, ref).toEqual([{ value }]);
    }
    for (const ref of ['', 'HEAD', 'main']) expect((await ask(ref)).code).toBe('INVALID_ARGUMENT');
  });
});

test('FindDefaultBranchName falls back from HEAD to main, master and the first branch', async () => {
  const { name, commits } = await cluster.seed();
  const repository = repositoryOf(name);
  const find = async (options) => text((await gitaly.ok('FindDefaultBranchName', { repository, ...options })).name);
  const order = ['trunk', 'main', 'master', 'a', 'b'].map((branch) => `refs/heads/${branch}`);
  await updateRefs(
    name,
    [...order, 'refs/tags/t'].map((ref) => update(ref, commits[0])),
  );
  await gitaly.ok('WriteRef', { repository, ref: bytes('HEAD'), revision: bytes(order[0]) });
  for (const branch of order) {
    expect(await find()).toBe(branch);
    await updateRefs(name, [update(branch, ZERO)]);
  }
  expect(await find()).toBe('');
  expect(await find({ head_only: true })).toBe(order[0]);
  const { responses } = await gitaly.call('ListRefs', { repository, patterns: [bytes('refs/')], head: true });
  expect(responses[0].references.map((ref) => text(ref.name))).toEqual(['refs/tags/t']);
});
