import fc from 'fast-check';
import { expect, test } from 'vitest';
import { DEFAULT_LIMITS } from '../../dist/common/limits.js';
import { refFromText, refNameError } from '../../dist/git/ref-name.js';
import { run } from '../helpers/git.js';

const PIECES = ['a', 'b', 'é', '/', '/', '.', '.lock', '@', '{', '-', '"', 'HEAD'];
const ODD_PIECES = [' ', '\t', '\n', '\x7f', '~', '^', ':', '?', '*', '[', ']', '\\'];

test('a ref name is valid exactly when Git says so', async () => {
  const random = fc.sample(fc.string({ unit: fc.constantFrom(...PIECES), maxLength: 5 }), { numRuns: 400, seed: 1 });
  const verdicts = new Set();
  for (const rest of new Set([...random, ...ODD_PIECES.map((piece) => `a${piece}b`), 'a@{b', 'a.lock/b'])) {
    const name = `refs/${rest}`;
    const valid = (await run('git', ['check-ref-format', name])).code === 0;
    expect(refNameError(refFromText(name), DEFAULT_LIMITS) === undefined, JSON.stringify(name)).toBe(valid);
    verdicts.add(valid);
  }
  expect(verdicts.size).toBe(2);
});

test('each byte is allowed in a ref name exactly when Git allows it', async () => {
  // An argument cannot carry a byte that is not UTF-8, so the shell makes it.
  const script = 'while read -r code; do git check-ref-format "$(printf "refs/a\\\\$code""b")"; echo $?; done';
  const codes = Array.from({ length: 255 }, (_, index) => index + 1);
  const { stdout } = await run('sh', ['-c', script], { input: codes.map((code) => `${code.toString(8)}\n`).join('') });
  const ours = codes.map((code) => (refNameError(`refs/a${String.fromCharCode(code)}b`, DEFAULT_LIMITS) ? '1' : '0'));
  expect(stdout.trim().split('\n')).toEqual(ours);
});
