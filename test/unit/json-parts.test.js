import { expect, test } from 'vitest';
import {
  addFragment,
  addPart,
  jsonPieces,
  PART_CHARACTERS,
  parseFragments,
  parseInSlices,
  partsOf,
  stringifyFragments,
} from '../../dist/common/json-parts.js';

const AWKWARD = ['plain', '"],[{', '\\', '\\"', '},{"ref":"', 'é😀\u2028', ''];
const items = (count) =>
  Array.from({ length: count }, (_, index) => ({
    ref: `${index}${AWKWARD[index % 7]}`,
    old: undefined,
    at: [index, {}],
  }));

const VALUES = {
  'a small value': { a: 1, b: [null, 'x'], c: undefined, d: {} },
  'a long array between other fields': { first: { name: '[,"' }, updates: items(30_000), none: undefined, last: [] },
  'long arrays in nested objects': { a: items(9000), b: { id: 'x', c: { d: items(20_000), e: 1 }, f: items(9000) } },
};
const NESTED = { list: [1, { updates: items(30_000), push: true }, 2, items(20_000), 'x'.repeat(300_000), undefined] };

test.each(Object.entries({ ...VALUES, 'long arrays inside an array': NESTED }))(
  '%s is written and sent in bounded pieces that add up to it',
  async (_, value) => {
    const text = JSON.stringify(value);
    const pieces = [...jsonPieces(value)];
    expect(pieces.join('') === text).toBe(true);
    const parts = Array.from(partsOf(value), (part) => JSON.stringify(part));
    expect(Math.max(...[...pieces, ...parts].map(({ length }) => length))).toBeLessThan(2 * PART_CHARACTERS);
    const whole = {};
    for (const part of parts) addPart(whole, JSON.parse(part));
    expect(JSON.stringify(whole.value) === text).toBe(true);
    expect(JSON.stringify(await parseInSlices(text)) === text).toBe(true);
  },
);

test.each(Object.entries(VALUES))('%s is parsed in bounded fragments, wherever its text is cut', async (_, value) => {
  const text = JSON.stringify(value);
  for (const size of [101, 70_001, text.length]) {
    const pieces = Array.from({ length: Math.ceil(text.length / size) }, (_, at) =>
      text.slice(at * size, (at + 1) * size),
    );
    const whole = {};
    let longest = 0;
    for await (const fragment of parseFragments(pieces)) {
      longest = Math.max(longest, JSON.stringify(fragment).length);
      addFragment(whole, fragment);
    }
    expect(longest).toBeLessThan(Math.min(size, PART_CHARACTERS) + 200);
    expect(JSON.stringify(whole) === text).toBe(true);
  }
});

test('a long string is written in pieces, none of which ends inside a character', () => {
  const value = [{ entry: `"${'😀'.repeat(2 * PART_CHARACTERS)}\n` }];
  const pieces = [...jsonPieces(value)];
  expect(pieces.join('') === JSON.stringify(value)).toBe(true);
  expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThan(PART_CHARACTERS + 10);
});

test('a text that breaks off is not taken for whole', async () => {
  await expect(parseInSlices(JSON.stringify({ updates: items(30_000) }).slice(0, -2))).rejects.toThrow(SyntaxError);
});

test('fragments are written as one object, also if some are empty', async () => {
  const written = async (...fragments) => {
    let text = '';
    for await (const piece of stringifyFragments(fragments)) text += piece;
    return text;
  };
  expect(await written()).toBe('{}');
  expect(
    await written({ a: 1, b: [] }, { b: [1] }, { b: [], x: undefined }, {}, { b: [2, 3], c: [] }, { d: [4] }),
  ).toBe('{"a":1,"b":[1,2,3],"c":[],"d":[4]}');
  await expect(written({ a: [1], b: 2 }, { a: [3] })).rejects.toThrow('the field a comes twice');
  await expect(written({ a: 1 }, { a: 2 })).rejects.toThrow('the field a comes twice');
});
