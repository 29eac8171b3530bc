import fc from 'fast-check';
import { expect, test } from 'vitest';
import { findViolation } from './linearizability.js';

const INITIAL = { a: 0, b: 0 };
const read = (start, end, a, b) => ({ start, end, saw: { a, b } });
/** `changes` is `{ref: [old, new]}`. */
const write = (start, end, outcome, changes, saw) => {
  const updates = Object.entries(changes).map(([ref, [old, value]]) => ({ ref, old, new: value }));
  return { start, end, outcome, updates, saw };
};
const A = { a: [0, 1] };
const BOTH = { a: [0, 1], b: [0, 1] };

test.each([
  ['a read beside a write sees the old value', [write(1, 4, 'applied', A), read(2, 3, 0, 0), read(5, 6, 1, 0)]],
  ['a read beside a write sees the new value', [write(1, 4, 'applied', A), read(2, 3, 1, 0)]],
  ['an unknown write never applies', [write(1, 2, 'unknown', A), read(3, 4, 0, 0)]],
  ['an unknown write applies long after its end', [write(1, 2, 'unknown', A), read(3, 4, 0, 0), read(5, 6, 1, 0)]],
  [
    'an unknown write explains a refusal',
    [write(1, 2, 'unknown', A), write(3, 4, 'refused', { a: [0, 2] }), read(5, 6, 1, 0)],
  ],
  [
    'only the write that replaced it shows an unknown write',
    [write(1, 2, 'unknown', A), write(3, 4, 'applied', { a: [1, 2] }), read(5, 6, 2, 0)],
  ],
])('accepted: %s', (_, history) => {
  expect(findViolation(INITIAL, history)).toBeUndefined();
});

test.each([
  ['a stale read', 1, [write(1, 2, 'applied', A), read(3, 4, 0, 0), read(5, 6, 1, 0)]],
  ['a read that is older than another read', 2, [write(1, 9, 'applied', A), read(2, 3, 1, 0), read(4, 5, 0, 0)]],
  ['a lost write', 2, [write(1, 2, 'applied', A), read(3, 4, 1, 0), read(5, 6, 0, 0)]],
  ['two winners of one swap', 1, [write(1, 3, 'applied', A), write(2, 4, 'applied', { a: [0, 2] }), read(5, 6, 2, 0)]],
  ['a "not applied" that appears', 2, [write(1, 2, 'failed', A), read(3, 4, 0, 0), read(5, 6, 1, 0)]],
  ['a refused write that appears', 1, [write(1, 2, 'refused', { a: [7, 1] }), read(3, 4, 1, 0)]],
  ['half of an atomic update', 1, [write(1, 4, 'applied', BOTH), read(2, 3, 1, 0), read(5, 6, 1, 1)]],
  ['half of an unknown update', 1, [write(1, 2, 'unknown', BOTH), read(3, 4, 0, 1)]],
  ['an unknown write that comes and goes', 2, [write(1, 2, 'unknown', A), read(3, 4, 1, 0), read(5, 6, 0, 0)]],
  ['a refusal without a cause', 0, [write(1, 2, 'refused', A), read(3, 4, 0, 0)]],
  [
    'a refusal from an old state',
    1,
    [write(1, 2, 'applied', A), write(3, 4, 'refused', { a: [7, 2] }, { a: 0 }), read(5, 6, 1, 0)],
  ],
  ['a read of a write that has not begun', 0, [read(1, 2, 1, 0), write(3, 4, 'applied', A), read(5, 6, 1, 0)]],
])('rejected: %s', (_, culprit, history) => {
  expect(findViolation(INITIAL, history)?.operation).toBe(history[culprit]);
});

/** Tries every order. */
function hasOrder(refs, left) {
  const due = left.filter(({ outcome }) => outcome !== 'unknown' && outcome !== 'failed');
  if (due.length === 0) return true;
  return left.some((next) => {
    const { start, saw = {}, updates = [], outcome } = next;
    if (outcome === 'failed' || due.some(({ end }) => end < start)) return false;
    if (Object.keys(saw).some((ref) => saw[ref] !== refs[ref])) return false;
    if (updates.some(({ ref, old }) => refs[ref] !== old) !== (outcome === 'refused')) return false;
    const after = { ...refs };
    if (outcome !== 'refused') for (const update of updates) after[update.ref] = update.new;
    return hasOrder(
      after,
      left.filter((other) => other !== next),
    );
  });
}

test('it agrees with a search of every order on random histories', () => {
  const value = fc.nat(2);
  const span = fc.tuple(fc.nat(8), fc.nat(5)).map(([start, length]) => [start, start + length]);
  const changes = fc.dictionary(fc.constantFrom('a', 'b'), fc.tuple(value, value), { minKeys: 1 });
  const outcome = fc.constantFrom('applied', 'refused', 'failed', 'unknown');
  const operation = fc.oneof(
    { weight: 1, arbitrary: fc.tuple(span, value, value).map(([times, a, b]) => read(...times, a, b)) },
    { weight: 4, arbitrary: fc.tuple(span, outcome, changes).map(([times, ...rest]) => write(...times, ...rest)) },
  );
  const verdicts = new Set();
  const agrees = (operations, a, b) => {
    const history = [...operations, read(20, 21, a, b)];
    const expected = hasOrder(INITIAL, history);
    verdicts.add(expected);
    return (findViolation(INITIAL, history) === undefined) === expected;
  };
  fc.assert(fc.property(fc.array(operation, { maxLength: 6 }), value, value, agrees), { numRuns: 20_000 });
  expect(verdicts.size).toBe(2);
});
