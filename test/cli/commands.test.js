import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Sandbox } from './harness.js';

const ZERO = '0'.repeat(40);

let box;
let url;
let token;
let first;
let second;

beforeAll(async () => {
  box = new Sandbox();
  first = await box.commit('first');
  second = await box.commit('second');
  ({ url } = await box.up());
  token = box.read('.comitia/admin-token').trim();
});
afterAll(() => box.close());

const remote = (name) => `${url.replace('://', `://x:${token}@`)}/${name}.git`;
const push = (name) => box.git(['push', remote(name), 'main']);
const refsOf = async (name) =>
  Object.fromEntries((await box.json(['ref', 'list', name])).refs.map((r) => [r.ref, r.oid]));

async function succeeds(args, options) {
  const result = await box.comitia(args, options);
  expect(result, result.stderr).toMatchObject({ status: 0 });
  return result.stdout;
}

async function refusal(args, options) {
  const { status, stdout } = await box.comitia([...args.slice(0, 2), '--json', ...args.slice(2)], options);
  expect(status).toBe(1);
  return JSON.parse(stdout).error;
}

test('status', async () => {
  const stdout = await succeeds(['status']);
  expect(stdout).toContain('3 of 3 healthy');
  expect(stdout.match(/^node-\d +127\.0\.0\.1:\d+ +healthy/gm)).toHaveLength(3);
});

test('COMITIA_URL beats the local cluster, and does not get its token', async () => {
  expect((await box.comitia(['status'], { env: { COMITIA_URL: url } })).status).toBe(2);
  await succeeds(['status'], { env: { COMITIA_URL: url, COMITIA_TOKEN: token } });
  const error = await refusal(['repo', 'list'], { env: { COMITIA_URL: url, COMITIA_TOKEN: 'wrong' } });
  expect(error.code).toBe('unauthenticated');
});

describe('repo', () => {
  test('create, show, list, rename and delete', async () => {
    const options = ['--default-branch', 'trunk', '--object-format', 'sha256', '--replication-factor', '1'];
    const created = await box.json(['repo', 'create', 'team/a+b', ...options]);
    expect(created).toMatchObject({ name: 'team/a+b', defaultBranch: 'trunk', objectFormat: 'sha256', replicas: [{}] });
    expect((await refusal(['repo', 'create', 'team/a+b'])).code).toBe('exists');
    expect((await refusal(['repo', 'create', 'team/../b'])).code).toBe('invalid');
    expect(await succeeds(['repo', 'show', 'team/a+b'])).toMatch(/Default branch +trunk\n.*node-\d +current/s);
    expect(await succeeds(['repo', 'list', '--prefix', 'team/'])).toMatch(/^NAME.*\nteam\/a\+b .* 1 of 1\n$/);

    expect(await succeeds(['repo', 'rename', `id:${created.id}`, 'team/c'])).toContain('to team/c');
    expect(await box.comitia(['repo', 'show', 'team/a+b'])).toEqual({
      status: 1,
      stdout: '',
      stderr: expect.stringMatching(/^comitia: .*team\/a\+b/),
    });
    expect(await succeeds(['repo', 'delete', 'team/c'])).toContain(created.id);
    expect((await box.json(['repo', 'list', '--prefix', 'team/'])).repos).toEqual([]);
    expect(await succeeds(['repo', 'list', '--deleted'])).toContain(created.id);
  });

  test('set-default-branch', async () => {
    await push('head');
    await succeeds(['ref', 'write', 'head', 'refs/heads/next', first]);
    await succeeds(['repo', 'set-default-branch', 'head', 'next']);
    expect(await box.git(['ls-remote', '--symref', remote('head'), 'HEAD'])).toContain('ref: refs/heads/next');
  });

  test('log', async () => {
    await push('log');
    const { generation } = await box.json(['ref', 'write', 'log', 'refs/heads/main', first]);
    expect(await succeeds(['repo', 'log', 'log'])).toMatch(
      new RegExp(`push .* refs/heads/main \\(none\\) -> ${second}\n.*refs .* ${second} -> ${first}\n$`, 's'),
    );
    const { entries } = await box.json(['repo', 'log', 'log', '--after', `${generation - 1}`]);
    expect(entries).toMatchObject([{ generation, type: 'refs' }]);
  });

  test('log --follow prints each write once, through a rename, until the repository is deleted', async () => {
    await push('followed');
    const follower = box.start(['repo', 'log', 'followed', '--follow']);
    await follower.printed(/refs\/heads\/main/);
    await succeeds(['repo', 'rename', 'followed', 'renamed']);
    await succeeds(['ref', 'write', 'renamed', 'refs/tags/v1', 'main']);
    await follower.printed(/refs\/tags\/v1/);
    await succeeds(['repo', 'delete', 'renamed']);
    const { status, stdout } = await follower.done;
    expect(status).toBe(0);
    expect(stdout.match(/refs\/\S+|name renamed/g)).toEqual(['refs/heads/main', 'name renamed', 'refs/tags/v1']);
  });

  test('mirror takes credentials from a file or the URL, and prints none', async () => {
    await push('upstream');
    const env = { COMITIA_MIRROR_PASSWORD_FILE: '.comitia/admin-token' };
    const runs = [
      await box.comitia(['repo', 'mirror', 'copy-1', `${url}/upstream.git`, '--username', 'me'], { env }),
      await box.comitia(['repo', 'mirror', 'copy-2', remote('upstream'), '--trace']),
      await box.comitia(['repo', 'mirror', 'copy-2', remote('absent')]),
    ];
    expect(runs).toMatchObject([{ status: 0 }, { status: 0 }, { status: 1 }]);
    expect(runs[0].stderr).toMatch(/objects/);
    expect(runs[1].stdout).toMatch(/SUBTRANSACTION.*precommit/s);
    expect(JSON.stringify(runs)).not.toContain(token);
    for (const copy of ['copy-1', 'copy-2']) expect(await refsOf(copy)).toEqual({ 'refs/heads/main': second });
  });
});

describe('ref', () => {
  test('write, list and delete compare before they swap', async () => {
    await push('refs');
    const topic = ['refs', 'refs/heads/topic'];
    await succeeds(['ref', 'write', ...topic, first, '--old', ZERO]);
    expect(await refusal(['ref', 'write', ...topic, 'main', '--old', ZERO])).toMatchObject({
      code: 'conflict',
      actual: first,
    });
    expect((await refusal(['ref', 'write', ...topic, 'main', '--old', ''])).code).toBe('invalid');
    await succeeds(['ref', 'write', ...topic, 'main', '--old', first]);
    const listed = await succeeds(['ref', 'list', 'refs', '--prefix', 'refs/heads/t']);
    expect(listed.split('\n').slice(1)).toEqual([`${second}  refs/heads/topic`, '']);

    expect((await refusal(['ref', 'delete', ...topic, '--old', first])).code).toBe('conflict');
    await succeeds(['ref', 'delete', ...topic, '--old', second]);
    expect(await refsOf('refs')).toEqual({ 'refs/heads/main': second });
  });

  test('delete works in a SHA-256 repository', async () => {
    await box.git(['init', '-q', '-b', 'main', '--object-format=sha256', 'wide']);
    await box.git(['-C', 'wide', 'commit', '-q', '--allow-empty', '-m', 'first']);
    await succeeds(['repo', 'create', 'wide', '--object-format', 'sha256']);
    await box.git(['-C', 'wide', 'push', remote('wide'), 'main', 'main:topic']);
    await succeeds(['ref', 'delete', 'wide', 'refs/heads/topic']);
    expect(Object.keys(await refsOf('wide'))).toEqual(['refs/heads/main']);
  });

  test('a name that is not UTF-8 is typed as it is listed', async () => {
    await push('bytes');
    await succeeds(['ref', 'write', 'bytes', 'refs/tags/caf\\xe9', 'main']);
    const tags = ['ref', 'list', 'bytes', '--prefix', 'refs/tags/'];
    expect((await box.json(tags)).refs).toEqual([{ refBase64: btoa('refs/tags/caf\xe9'), oid: second }]);
    expect(await succeeds(tags)).toContain('refs/tags/caf\\xe9\n');
  });

  test('a write with an idempotency key applies once', async () => {
    await push('once');
    const write = (value) => [
      'ref',
      'write',
      'once',
      'refs/tags/v1',
      value,
      '--old',
      ZERO,
      '--idempotency-key',
      'key 1',
    ];
    const answer = await box.json(write(first));
    expect(await box.json(write(first))).toEqual(answer);
    expect((await refusal(write(second))).code).toBe('idempotency_mismatch');
  });

  test('--trace shows the phases, and the votes on a refusal', async () => {
    await push('traced');
    const write = ['ref', 'write', 'traced', 'refs/tags/v1', 'main', '--old', ZERO, '--trace'];
    const stdout = await succeeds(write);
    expect(stdout.match(/^\w+(?= +[\d.]+ ms)/gm)).toEqual(['vote', 'precommit', 'decide', 'commit']);
    expect(stdout).toMatch(/ ms +node-\d +agreed/);

    const refused = await box.comitia(write);
    expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining('refs/tags/v1') });
    expect(refused.stdout.match(/^\w+(?= +[\d.]+ ms)/gm)).toEqual(['vote']);
    const { transaction, trace } = await box.json(['ref', 'delete', 'traced', 'refs/tags/v1', '--trace']);
    expect(trace).toMatchObject({ id: transaction, outcome: 'committed' });
  });
});

describe('git', () => {
  test("passes on Git's output and its failure", async () => {
    await push('git');
    await succeeds(['git', 'git', '--', 'branch', 'a', first]);
    expect(await succeeds(['git', 'git', '--', 'branch', '-D', 'a'])).toMatch(/^Deleted branch a/);
    const failed = await box.comitia(['git', 'git', '--', 'branch', 'main']);
    expect(failed).toMatchObject({ status: 1, stderr: expect.stringContaining('already exists') });
    expect((await refusal(['git', 'git', '--', 'gc'])).code).toBe('invalid');
  });

  test('forwards standard input with --stdin, and traces the subtransactions by node', async () => {
    await push('stdin');
    const input = ['v1', 'v2'].map((tag) => `start\ncreate refs/tags/${tag} ${first}\ncommit\n`).join('');
    const stdout = await succeeds(['git', 'stdin', '--trace', '--', 'update-ref', '--stdin'], { input });
    expect(stdout).toMatch(/SUBTRANSACTION +STATE( +node-\d){3}.*\n0 +decided .*committed.*\n1 +decided /);
    expect(await refsOf('stdin')).toMatchObject({ 'refs/tags/v1': first, 'refs/tags/v2': first });
  });
});
