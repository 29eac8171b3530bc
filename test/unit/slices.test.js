import { afterEach, expect, test, vi } from 'vitest';
import { Slices } from '../../dist/common/slices.js';

afterEach(() => vi.restoreAllMocks());

/** Whether the event loop had a turn during `work`, on a clock that moves by `stepMs` each time it is read. */
async function yields(stepMs, work) {
  let now = 0;
  vi.spyOn(performance, 'now').mockImplementation(() => (now += stepMs));
  let turned = false;
  setImmediate(() => (turned = true));
  await work();
  return turned;
}

test('only work that outlasts a slice gives the event loop a turn', async () => {
  const work = async () =>
    expect(await new Slices().map('abcd', (item, at) => item + at)).toEqual(['a0', 'b1', 'c2', 'd3']);
  expect(await yields(0, work)).toBe(false);
  expect(await yields(1, work)).toBe(true);
});

test('a long sort yields, and gives the order of the built-in sort', async () => {
  const items = Array.from({ length: 5001 }, (_, index) => ({ index, key: (index * 7919) % 101 }));
  const compare = (a, b) => a.key - b.key;
  const expected = items.toSorted(compare);
  for (const input of [items, expected]) {
    expect(await yields(1, async () => expect(await new Slices().sorted(input, compare)).toEqual(expected))).toBe(true);
  }
});

test('an aborted task ends at its next pause', async () => {
  const slices = new Slices(AbortSignal.abort(new Error('gone')));
  await expect(slices.pause()).rejects.toThrow('gone');
});
