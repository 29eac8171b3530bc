import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { Transaction, VotingError } from 'comitia/voting';
import { describe, expect, test } from 'vitest';
import { watch } from './watch.js';

function among(weights, threshold) {
  return new Transaction({ voters: Object.entries(weights).map(([name, weight]) => ({ name, weight })), threshold });
}

const twoOfThree = () => among({ a: 1, b: 1, c: 1 }, 2);
const agree = (transaction, value) => Promise.all([transaction.vote('a', value), transaction.vote('b', value)]);

describe('the three cases of a vote', () => {
  test('1: a voter that was aborted gets an error, now and on every later vote', async () => {
    const transaction = twoOfThree();
    await agree(transaction, 'x');
    const outvoted = { code: 'outvoted', subtransaction: 0 };
    await expect(transaction.vote('c', 'y')).rejects.toMatchObject(outvoted);
    await agree(transaction, 'z');
    await expect(transaction.vote('c', 'z')).rejects.toMatchObject(outvoted);
    expect(transaction.subtransactions(1)[0].votes.map(({ voter }) => voter)).toEqual(['a', 'b']);
    expect(['a', 'b', 'c'].map((voter) => transaction.outcome(voter))).toEqual(['committed', 'committed', 'aborted']);
  });

  test('2: a vote goes to the oldest subtransaction that lacks it', async () => {
    const transaction = twoOfThree();
    await agree(transaction, 'first');
    await agree(transaction, 'second');
    expect(await transaction.vote('c', 'first')).toBe(0);
    expect(transaction.outcome('c')).toBe('pending');
    expect(await transaction.vote('c', 'second')).toBe(1);
    expect(transaction.outcome('c')).toBe('committed');
  });

  test('3: a voter that has committed all of them opens another, and waits', async () => {
    const transaction = twoOfThree();
    await agree(transaction, 'first');
    const result = watch(transaction.vote('a', 'second'));
    await Promise.resolve();
    expect(result()).toEqual({ waiting: true });
    expect(transaction.length).toBe(2);
    await transaction.vote('b', 'second');
    expect(result()).toEqual({ committed: 1 });
  });
});

test('a late voter that is aborted fails the later subtransaction that needed it', async () => {
  const transaction = twoOfThree();
  await agree(transaction, 'x');
  const split = [watch(transaction.vote('a', 'p')), watch(transaction.vote('b', 'q'))];
  await expect(transaction.vote('c', 'y')).rejects.toMatchObject({ code: 'outvoted' });
  for (const result of split) expect(result()).toEqual({ error: 'no_quorum', subtransaction: 1 });
});

test('a voter of weight zero waits for the others and cannot sway them', async () => {
  const transaction = among({ main: 1, follower: 0 }, 1);
  const follower = transaction.vote('follower', 'y');
  expect(await transaction.vote('main', 'x')).toBe(0);
  await expect(follower).rejects.toMatchObject({ code: 'outvoted' });
});

test('changing what subtransactions() returned changes nothing', async () => {
  const transaction = twoOfThree();
  await agree(transaction, 'x');
  const [copy] = transaction.subtransactions();
  copy.value = 'y';
  copy.votes[0].value = 'y';
  expect(transaction.subtransactions()[0]).toMatchObject({ value: 'x', votes: [{ value: 'x' }, { value: 'x' }] });
});

test.each([
  ['a threshold of exactly half', { a: 1, b: 1 }, 1, /threshold/],
  ['a threshold above the total', { a: 1, b: 1 }, 3, /threshold/],
  ['a fractional threshold', { a: 1, b: 1 }, 1.5, /threshold/],
  ['no voters', {}, 0, /threshold/],
  ['only weights of zero', { a: 0 }, 0, /threshold/],
  ['a negative weight', { a: 3, b: -1 }, 2, /weight of b/],
  ['a fractional weight', { a: 0.5, b: 1 }, 1, /weight of a/],
  ['weights too large to add', { a: 2 ** 52, b: 2 ** 52 }, 2 ** 52 + 1, /too large/],
])('creation refuses %s', (_, weights, threshold, message) => {
  expect(() => among(weights, threshold)).toThrow(VotingError);
  expect(() => among(weights, threshold)).toThrow(message);
});

test('creation refuses a voter that is listed twice', () => {
  const voter = { name: 'a', weight: 1 };
  expect(() => new Transaction({ voters: [voter, voter], threshold: 2 })).toThrow(/listed twice/);
});

test('a stranger cannot vote, be withdrawn or have an outcome', async () => {
  const transaction = twoOfThree();
  await expect(transaction.vote('d', 'x')).rejects.toMatchObject({ code: 'invalid' });
  expect(() => transaction.withdraw('d')).toThrow(/not a voter/);
  expect(() => transaction.outcome('d')).toThrow(/not a voter/);
  expect(transaction.length).toBe(0);
});

test('the example in the manual prints what its comments say', () => {
  const [, code] = /```js\n(.*?)```/s.exec(readFileSync('docs/voting.md', 'utf8'));
  const promised = [...code.matchAll(/console\.log\(.*\/\/ (.*)/g)].map(([, text]) => `${text}\n`);
  expect(promised).not.toEqual([]);
  const env = { ...process.env, FORCE_COLOR: '0' };
  const printed = execFileSync(process.execPath, ['--input-type=module'], { input: code, encoding: 'utf8', env });
  expect(printed).toBe(promised.join(''));
});
