import { hash } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Slices } from '../../dist/common/slices.js';
import { fingerprintOf } from '../../dist/http/fingerprint.js';
import { JsonParser } from '../../dist/http/json-parser.js';

const SHAPE = { isList: (field) => field === 'list', item: (_field, value) => value, longTexts: ['long'] };

function parse(text, step = 65_536, shape = SHAPE) {
  const parser = new JsonParser(shape);
  for (let at = 0; at < text.length; at += step) parser.write(text.slice(at, at + step));
  return parser.end();
}

function outcomeOf(read) {
  try {
    return JSON.stringify(read());
  } catch {
    return 'refused';
  }
}

const agrees = (text, step) =>
  void expect(
    outcomeOf(() => parse(text, step)),
    text,
  ).toBe(outcomeOf(() => JSON.parse(text)));
const step = fc.integer({ min: 1, max: 9 });

test('it reads what JSON.parse reads, wherever the text is cut, and refuses a damaged text if JSON.parse does', () => {
  const json = fc.json({ maxDepth: 4, stringUnit: 'binary' });
  const damage = fc.constantFrom('', ...'{}[],:"\\u0-e. \n\0');
  fc.assert(
    fc.property(json, step, fc.nat(), damage, fc.nat(1), (text, size, place, inserted, removed) => {
      const at = place % text.length;
      agrees(text, size);
      agrees(text.slice(0, at) + inserted + text.slice(at + removed), size);
    }),
    { numRuns: 2000 },
  );
});

test('it agrees with JSON.parse on any run of tokens', () => {
  const tokens = [...'{}[],:" 1', '"list"', '"__proto__":', 'null', '"\\ud83d\\ude00\\n\\\\"', '"\\u12"', '-0.5e+3'];
  const text = fc.array(fc.constantFrom(...tokens), { maxLength: 7 }).map((parts) => parts.join(''));
  fc.assert(fc.property(text, step, agrees), { numRuns: 5000 });
  agrees('{"__proto__":{"a":1},"b":2,"__proto__":3,"b":[]}', 3);
});

test('a long text keeps its characters and its fingerprint, wherever it is cut', async () => {
  const units = fc.array(fc.constantFrom('a', 'é', '😀', '\\ud83d', '\\ude00', '\\n', '\\"', '\ufeff'));
  const property = fc.asyncProperty(units, fc.jsonValue(), step, async (parts, other, size) => {
    const text = `{"long":"${parts.join('')}"}`;
    const [parsed, expected] = [parse(text, size), JSON.parse(text)];
    expect(parsed.long.isWellFormed).toBe(expected.long.isWellFormed());
    if (!parsed.long.isWellFormed) return;
    expect(`${parsed.long}`).toBe(expected.long);
    const around = (body) => ['route', undefined, { absent: undefined, other }, body];
    expect(await fingerprintOf(around(parsed))).toBe(hash('sha256', JSON.stringify(around(expected))));
  });
  await fc.assert(property, { numRuns: 500, examples: [[['\\ud83d', '\\ude00', '😀'], 0, 1]] });
});

test('a long text is base64 exactly if it survives a round trip, wherever it is cut', async () => {
  const units = fc.array(fc.constantFrom('AAAA', 'Qg==', 'QUI=', 'Qh==', 'A', '=', '-', ' ', 'é'), { maxLength: 4 });
  const property = fc.asyncProperty(units, step, async (parts, size) => {
    const text = parts.join('');
    const bytes = Buffer.from(text, 'base64');
    const chunks = await parse(`{"long":"${text}"}`, size).long.takeBase64(new Slices());
    expect(chunks && Buffer.concat(chunks)).toEqual(bytes.toString('base64') === text ? bytes : undefined);
  });
  await fc.assert(property, { numRuns: 1000 });
});

const many = `[${'0,'.repeat(5000)}0]`;

test('only a list may be long, and only a long field', () => {
  const long = 'x'.repeat(3 * 2 ** 20);
  const value = parse(`{"list":${many},"long":"${long}"}`);
  expect([value.list.length, `${value.long}` === long]).toEqual([5001, true]);
  expect(() => parse(`{"a":{"short":"${long}"}}`)).toThrow('a.short is over the limit of 2097152 characters');
});

test.each(
  [
    [`{"lsit":${many}`, 'lsit has too many values'],
    [`{"list":[0,${many}`, 'list.1 has too many values'],
    [`{"a":{"list":${many}`, 'a.list has too many values'],
    [`{${'"list":[0],'.repeat(5000)}`, 'too many values'],
    ['['.repeat(33), 'nested more than 32 levels'],
    [`{"${'x'.repeat(2000)}`, 'name is over 1024 characters'],
  ].map(([text, message]) => [message, text]),
)('it refuses before the end of the text: %s', (message, text) => {
  expect(() => new JsonParser(SHAPE).write(text)).toThrow(message);
});
