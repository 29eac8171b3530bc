import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { DEFAULT_LIMITS } from '../../dist/common/limits.js';
import { checkCommand } from '../../dist/git/command-policy.js';
import { Repo } from '../helpers/git.js';

const wordsOf = (line) => (typeof line === 'string' ? line.split(' ') : line);
const check = (line, stdin = '', limits = DEFAULT_LIMITS) => checkCommand(wordsOf(line), stdin, limits);

/** Why the command is refused, if it is. */
async function refusal(...args) {
  try {
    await check(...args);
    return undefined;
  } catch (error) {
    if (!['invalid', 'too_large'].includes(error.code)) throw error;
    return error.message;
  }
}

test.each(['', 'gc', 'fetch x', 'config a b', 'Branch', 'constructor', '-c a=b branch', '--git-dir=x tag', '--help'])(
  'git %j is refused, with the list of commands',
  async (line) => expect(await refusal(line)).toContain('Allowed are: branch, tag, update-ref, symbolic-ref, notes'),
);

describe('what would start a program or an editor, or name a file, is refused with the list of options', () => {
  const LONG = {
    branch: ['edit-description', 'recurse-submodules', 'set-upstream-to', 'track', 'column', 'help'],
    tag: ['edit', 'file', 'sign', 'local-user', 'verify', 'trailer', 'column', 'help'],
    notes: ['edit', 'file', 'reedit-message', 'stdin', 'for-rewrite', 'help'],
    'update-ref': ['create-reflog', 'help'],
    'symbolic-ref': ['delete', 'help'],
  };
  const expectRefused = async (line, stdin) =>
    expect(await refusal(line, stdin), String(line)).toMatch(/ is refused: .*Its allowed options are: -/s);

  test.each(Object.entries(LONG))('as a long option of %s, however it is abbreviated', async (command, options) => {
    for (const option of options) {
      for (let length = 1; length <= option.length; length++) {
        const spelled = `--${option.slice(0, length)}`;
        for (const args of [[spelled], [spelled, 'x'], [`${spelled}=x`], ['HEAD', spelled], ['--', spelled]]) {
          await expectRefused([command, ...args]);
        }
      }
    }
  });

  test.each([
    ['tag', 'f', 'eFsuvh'],
    ['notes add -m text', 'f', 'eFch'],
    ['branch', 'f', 'uth'],
    ['update-ref refs/heads/a', 'd', 'zh'],
    ['symbolic-ref HEAD', 'q', 'dh'],
  ])('as a short option of %s, alone or in a bundle', async (command, allowed, letters) => {
    expect(await refusal(`${command} -${allowed}`)).toBeUndefined();
    for (const letter of letters) {
      for (const bundle of [letter, allowed + letter, letter + allowed, `${allowed}${letter}value`]) {
        await expectRefused(`${command} -${bundle}`);
      }
    }
  });

  test.each([
    'tag -a v1',
    'tag -fa v1',
    'tag --annotate v1',
    'tag -a v1 -m',
    'tag --mess=text v1',
    'tag --no-no-sign v1',
    'tag --force=yes v1',
    'tag --format=%(signature)',
    'tag --sort *signature:grade',
    'branch --format %(describe:tags)',
    'branch --sort=-v:describe',
    'branch -m -',
    'branch a\0b',
    'notes add',
    'notes --ref add append',
    'notes append -f --allow-empty',
    'notes edit -m text',
    'notes merge other',
    'notes prune',
    'symbolic-ref',
    'symbolic-ref config refs/heads/a',
    'symbolic-ref refs/heads/alias refs/heads/a',
    'symbolic-ref HEAD refs/tags/v1',
    'symbolic-ref -m HEAD OTHER refs/heads/a',
    'update-ref config main',
    'update-ref -d packed-refs',
    'update-ref FETCH_HEAD main',
    'update-ref refs/../config main',
    'update-ref -m refs/heads/a objects/info/alternates main',
    'update-ref --no-deref HEAD main',
  ])('as in %j', (line) => expectRefused(line));

  test.each([
    'update config main',
    'delete "config"',
    'create refs/heads/a main\ndelete shallow',
    'symref-update refs/heads/a refs/heads/b',
    'option no-deref\nupdate HEAD main',
    ' update refs/heads/a main',
  ])('as in the input %j', (stdin) => expectRefused('update-ref --stdin', `${stdin}\n`));

  test('as input to a command that should read none', () => expectRefused('notes copy', 'a b\n'));
});

test.each([
  ['tag -fam text v1', 'tag -f -a -m text v1'],
  ['tag -amedit v1', 'tag -a -m edit v1'],
  ['tag -m --file=x v1', 'tag -m --file=x v1'],
  ['tag --message -s v1', 'tag --message=-s v1'],
  ['tag -ln', 'tag -l -n'],
  ['tag --format=%(contents:signature)', 'tag --format=%(contents:signature)'],
  ['branch --merged main -- a', 'branch --merged=main a'],
  ['branch -m a b', 'branch -m a b'],
  ['notes --ref edit add -fC main:file', 'notes --ref=edit add -f -C main:file'],
])('%j is allowed, and reaches Git as %j', async (line, spelled) => {
  expect(await check(line)).toEqual(wordsOf(spelled));
});

test('the limits on arguments and refs are named', async () => {
  expect(await refusal(['tag', '-m', 'x'.repeat(120_000), 'v1'])).toContain('limit of 120000 bytes');
  const stdin = 'delete refs/heads/a\ndelete refs/heads/b\n';
  expect(await refusal('update-ref --stdin', stdin, { ...DEFAULT_LIMITS, refs: 1 })).toContain('--max-refs');
});

test('Git itself reports that no allowed mix of these words starts another process', async () => {
  const dir = mkdtempSync(join(tmpdir(), 'comitia-test-'));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const repo = await Repo.init(dir);
  await repo.commit('one');
  const trace = join(dir, 'trace');
  const startsAnother = async (args) => {
    rmSync(trace, { force: true });
    await repo.try(...args, { env: { GIT_TRACE2_EVENT: trace, GIT_EDITOR: 'false' } });
    return readFileSync(trace, 'utf8').includes('"child_start"');
  };
  expect(await startsAnother(['tag', '-a', 'control'])).toBe(true);

  const words = ['', 'v1', 'HEAD', 'HEAD:file', '--', '-f', '-m', '-fm', '--message=', '-e', '--help', '-s'];
  const mixes = (start, more) =>
    fc.array(fc.constantFrom(...words, ...more), { maxLength: 4 }).map((rest) => [...wordsOf(start), ...rest]);
  const commands = fc.oneof(
    mixes('tag', ['-a', '-am', '-n', '-d', '--cleanup=verbatim', '--no-sign', '--contains']),
    mixes('notes', ['add', 'append', 'copy', 'edit', '--ref', '-C']),
    mixes('notes add', ['-C', '--allow-empty']),
    mixes('notes append', ['-C', '--allow-empty']),
    mixes('branch', ['-c', '-v', '--merged', '--edit-description']),
  );
  await fc.assert(
    fc.asyncProperty(commands, async (args) => {
      fc.pre(!(await refusal(args)));
      return !(await startsAnother(await check(args)));
    }),
    { numRuns: 300 },
  );
});
