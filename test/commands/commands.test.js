import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, harmless, nothingLeft } from '../helpers/leftovers.js';
import { finalTable, git, headsOnDisks, inSteps, MAIN } from './helpers/commands.js';

const A = 'refs/heads/a';
const ALL = ['committed', 'committed', 'committed'];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

/** For a command that must succeed, with every node's vote committed throughout. */
async function unanimous(name, args, stdin) {
  const answer = await git(cluster, name, args, stdin);
  expect(answer, answer.stderr).toMatchObject({ status: 200, exitCode: 0 });
  const table = await finalTable(cluster, answer);
  expect(table.map((row) => row.slice(1))).toEqual(table.map(() => ALL));
  return { ...answer, summaries: table.map(([summary]) => summary) };
}

test.each(['sha1', 'sha256'])('with %s, commands do and print what they do in a plain repository', async (format) => {
  const { name, commits } = await cluster.seed(`--object-format=${format}`);
  const plain = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare');
  const script = [
    'branch old main~1',
    'branch old',
    'branch -c old copy',
    'branch -f copy main',
    'branch -M copy old',
    'branch café main~1',
    'branch --contains main',
    'branch -v --sort=-refname',
    'branch -d old',
    'branch -D absent café',
    'branch -D café',
    'tag light main~1',
    'tag -f light',
    'tag -l --points-at main l*',
    'tag -d light',
    `update-ref refs/pull/1/head main ${commits[0]}`,
    'update-ref -m why refs/pull/1/head main',
    `update-ref HEAD ${commits[0]} ${commits[1]}`,
    'update-ref -d refs/pull/1/head',
    'symbolic-ref --short HEAD',
    'notes get-ref',
    'notes show main',
  ];
  for (const line of script) {
    const before = await plain.refs();
    const { code, stdout, stderr } = await plain.try(...line.split(' '), { encoding: 'utf8' });
    expect(await git(cluster, name, line), line).toMatchObject({ exitCode: code, stdout, stderr });
    // Plain Git keeps what a failing command has done so far, and Comitia does not.
    if (code !== 0) await plain.git('update-ref', '--stdin', { input: restoring(before) });
    expect(await cluster.refs(name), line).toEqual(await plain.refs());
  }
  await expectOnEveryDisk(cluster, name, await plain.refs());
});

function restoring(refs) {
  return Object.entries(refs)
    .map(([ref, oid]) => `update ${ref} ${oid}\n`)
    .join('');
}

describe('branch -m', () => {
  test('a a/b works, although the hook never hears of the new name', async () => {
    const { name, commits } = await cluster.seed();
    await unanimous(name, 'branch a main~1');
    const { summaries, subtransactions } = await unanimous(name, 'branch -m a a/b');
    expect(summaries).toEqual([`delete ${A}`, `set ${A}/b, exit 0`]);
    expect(subtransactions).toBe(2);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], [`${A}/b`]: commits[0] });
    await unanimous(name, 'branch -m a/b a');
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], [A]: commits[0] });
  });

  test('of the default branch takes HEAD along', async () => {
    const { name, path, commits } = await cluster.seed();
    await unanimous(name, 'branch -m main trunk');
    await expectOnEveryDisk(cluster, name, { 'refs/heads/trunk': commits[1] });
    expect(await headsOnDisks(cluster, name)).toEqual(Array(3).fill('refs/heads/trunk'));
    expect((await cluster.ok('GET', path)).defaultBranch).toBe('trunk');
  });
});

test('symbolic-ref moves HEAD, whether or not this Git tells the hook', async () => {
  const { name } = await cluster.seed();
  expect(await unanimous(name, `symbolic-ref HEAD ${A}`)).toMatchObject({ subtransactions: 1, generation: 3 });
  expect(await headsOnDisks(cluster, name)).toEqual([A, A, A]);
  expect(await unanimous(name, `symbolic-ref HEAD ${A}`)).toMatchObject({ subtransactions: 0, generation: 3 });
});

test('a deletion when replicas are packed differently is one vote, on which all agree', async () => {
  const { name, commits } = await cluster.seed();
  await unanimous(name, 'branch a main~1');
  const replicas = await cluster.settled(name);
  for (const { dir } of replicas.slice(1)) {
    mkdirSync(join(dir, 'refs/heads'));
    writeFileSync(join(dir, A), `${commits[0]}\n`);
    writeFileSync(join(dir, MAIN), `${commits[1]}\n`);
  }
  rmSync(join(replicas[2].dir, 'packed-refs'));
  const storage = ({ dir }) => ['packed-refs', A].filter((file) => existsSync(join(dir, file)));
  expect(replicas.map(storage)).toEqual([['packed-refs'], ['packed-refs', A], [A]]);
  expect(await unanimous(name, 'branch -D a')).toMatchObject({
    subtransactions: 1,
    summaries: [`delete ${A}`, 'exit 0'],
  });
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
});

describe('verify', () => {
  test('is not taken for a deletion, and casts no vote', async () => {
    const { name, commits } = await cluster.seed();
    await harmless(cluster, name, async () => {
      const answer = await unanimous(name, 'update-ref --stdin', `verify ${MAIN} ${commits[1]}\nverify ${A}\n`);
      expect(answer).toMatchObject({ subtransactions: 0, generation: 2, summaries: ['exit 0'] });
    });
  });

  test('guards the updates beside it', async () => {
    const { name, path, commits } = await cluster.seed();
    const guardedBy = (oid) => `verify ${MAIN} ${oid}\ncreate ${A} main\n`;
    await harmless(cluster, name, async () => {
      const answer = await git(cluster, name, 'update-ref --stdin', guardedBy(commits[0]));
      expect(answer).toMatchObject({ exitCode: 128, stderr: expect.stringContaining(`but expected ${commits[0]}`) });
    });
    expect((await unanimous(name, 'update-ref --stdin', guardedBy(commits[1]))).summaries[0]).toBe(`set ${A}`);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], [A]: commits[1] });
    const { entries } = await cluster.ok('GET', `${path}/log?after=2`);
    expect(entries.map(({ updates }) => updates)).toEqual([[{ ref: A, old: ZERO, new: commits[1] }]]);
  });
});

describe('a command applies nothing', () => {
  test.each([
    ['if Git fails after a vote', inSteps(`create ${A} main`, `create ${MAIN} main`), 128, 1],
    ['if its steps cancel out', inSteps(`create ${A} main`, `delete ${A}`), 0, 2],
    ['if Git aborts its transaction', `start\ncreate ${A} main\nprepare\nabort\n`, 0, 0],
  ])('%s', async (_, stdin, exitCode, subtransactions) => {
    const { name } = await cluster.seed();
    await harmless(cluster, name, async () => {
      const answer = await git(cluster, name, 'update-ref --stdin', stdin);
      expect(answer).toMatchObject({ status: 200, exitCode, subtransactions, generation: 2 });
    });
  });

  test('if one of its changes is against a protection', async () => {
    const { name, path } = await cluster.seed();
    await cluster.ok('PUT', `${path}/protections`, { rules: [{ pattern: MAIN }] });
    await harmless(cluster, name, async () => {
      const answer = await git(
        cluster,
        name,
        'update-ref --stdin',
        inSteps(`create ${A} main`, `update ${MAIN} main~1`),
      );
      expect(answer).toMatchObject({ status: 403, error: { code: 'protected', ref: MAIN } });
      expect((await git(cluster, name, 'branch -m main trunk')).error.code).toBe('protected');
    });
  });

  test('if a name is over a limit, or there is no such repository', async () => {
    const { name } = await cluster.seed();
    await harmless(cluster, name, async () => {
      const long = Array(6).fill('x'.repeat(200)).join('/');
      expect((await git(cluster, name, `branch ${long}`)).error.message).toContain('--max-ref-name');
      expect((await git(cluster, name, `symbolic-ref HEAD refs/heads/${long}`)).status).toBe(413);
      expect(await git(cluster, 'absent', 'branch a')).toMatchObject({ status: 404 });
    });
  });
});

test('annotated tags and notes are the same objects on every replica', async () => {
  const { name, commits } = await cluster.seed();
  await unanimous(name, ['tag', '-am', 'Release één', 'v1']);
  await unanimous(name, ['notes', 'add', '-m', 'first']);
  await unanimous(name, ['notes', 'append', '-m', '--second']);
  await unanimous(name, 'notes copy main main~1');
  await unanimous(name, 'notes remove main');
  await unanimous(name, 'notes --ref review add -C main:file');
  expect((await unanimous(name, `notes show ${commits[0]}`)).stdout).toBe('first\n\n--second\n');
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--mirror');
  const tag = await clone.git('tag', '--format=%(taggername) %(taggeremail) %(subject)', { encoding: 'utf8' });
  expect(tag).toBe('admin <comitia@localhost> Release één');
  expect(await clone.git('notes', '--ref=review', 'show')).toBe('two');
  await expectOnEveryDisk(cluster, name, await clone.refs());
});

test('names that are not UTF-8 stay apart, and a long trace is cut short', async () => {
  const { name, path, commits } = await cluster.seed();
  const odd = ['refs/tags/x\xfe', 'refs/tags/x\xff'];
  const updates = odd.map((ref) => ({ refBase64: Buffer.from(ref, 'latin1').toString('base64'), new: 'main' }));
  await cluster.ok('POST', `${path}/refs`, { updates });
  const steps = Array.from({ length: 101 }, (_, index) => `update ${A} ${commits[index % 2]}`);
  const { transaction, subtransactions } = await unanimous(name, 'update-ref --stdin', inSteps(...steps));
  expect(subtransactions).toBe(101);
  const trace = await cluster.ok('GET', `/transactions/${transaction}`);
  expect([trace.subtransactions.length, trace.subtransactionCount]).toEqual([100, 102]);
  const expected = { [MAIN]: commits[1], [A]: commits[0], [odd[0]]: commits[1], [odd[1]]: commits[1] };
  await expectOnEveryDisk(cluster, name, expected);
});

test('among thousands of refs, a vote on some hundred finds each of them, whatever its letters', async () => {
  const { name, path, commits } = await cluster.seed();
  const tags = Array.from({ length: 3000 }, (_, index) => `refs/tags/é${index}`);
  await cluster.ok('POST', `${path}/refs`, { updates: tags.map((ref) => ({ ref, new: 'main' })) });
  const each = (line) => tags.slice(0, 250).map(line).join('\n');
  const stdin = inSteps(
    each((ref) => `update ${ref} ${commits[0]}`),
    each((ref, index) => (index < 150 ? `delete ${ref}` : `verify ${ref} ${commits[0]}`)),
  );
  expect((await unanimous(name, 'update-ref --stdin', stdin)).summaries).toEqual([
    expect.stringMatching(/^set refs\/tags\/é.*, 247 more$/),
    expect.stringMatching(/^delete refs\/tags\/é.*, 147 more$/),
    'exit 0',
  ]);
});

test('a command with an idempotency key runs once, and answers the same again', async () => {
  const { name } = await cluster.seed();
  const send = (args, key) => git(cluster, name, args, undefined, { 'idempotency-key': `${name}-${key}` });
  const [append, failure] = [await send('notes append -m once', 1), await send('branch -D a', 2)];
  expect([append.exitCode, failure.exitCode]).toEqual([0, 1]);
  await unanimous(name, 'branch a');
  await harmless(cluster, name, async () => {
    expect([await send('notes append -m once', 1), await send('branch -D a', 2)]).toEqual([append, failure]);
    expect((await send('notes append -m twice', 1)).error.code).toBe('idempotency_mismatch');
  });
});

describe('comitia git', () => {
  test('passes on input and output, and --trace shows the subtransactions by node', async () => {
    const { name } = await cluster.seed();
    const input = inSteps(`create ${A} main`, `create ${A}2 main`);
    const { code, stdout } = await cluster.cli('git', '--trace', name, '--', 'update-ref', '--stdin', { input });
    expect(code).toBe(0);
    expect(stdout).toMatch(/^SUBTRANSACTION +STATE +node-1 +node-2 +node-3 +VOTE ON$/m);
    for (const [index, summary] of [`set ${A}`, `set ${A}2`, 'exit 0'].entries()) {
      expect(stdout).toMatch(new RegExp(`^${index} +decided .*committed (\\w{12}) .*committed \\1 .*${summary}$`, 'm'));
    }
    expect(stdout).toMatch(/^vote .*^precommit .*^decide .*^commit .*start: ok\ncommit: ok\n$/ms);
  });

  test('exits with 1 when Git fails, and when the command is not allowed', async () => {
    const { name } = await cluster.seed();
    const stderrOf = async (...args) => {
      const { code, stderr } = await cluster.cli('git', name, '--', ...args);
      expect(code).toBe(1);
      return stderr;
    };
    expect(await stderrOf('branch', 'main')).toContain("fatal: a branch named 'main' already exists");
    expect(await stderrOf('gc')).toContain('Allowed are: branch, tag, update-ref, symbolic-ref, notes');
    expect(await stderrOf('tag', '-s', 'v1')).toMatch(/"-s" is not allowed. Its allowed options are: -a --annotate/);
  });
});

test('none of this left anything behind, logged an error or needed a repair', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
  expect(await cluster.repairs()).toBe(0);
});
