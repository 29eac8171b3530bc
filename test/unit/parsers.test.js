import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { containsGlob } from '../../dist/access/containment.js';
import { parsePublicKey } from '../../dist/access/public-key.js';
import { ComitiaError } from '../../dist/common/errors.js';
import { matchesGlob } from '../../dist/common/glob.js';
import { DEFAULT_LIMITS } from '../../dist/common/limits.js';
import { PacketReader } from '../../dist/git/pkt-line.js';
import { PushRequest } from '../../dist/git/receive-pack.js';
import { parseLsRefs, readV2Request } from '../../dist/git/upload-pack.js';
import { parseName } from '../../dist/operations/names.js';
import { parseCommand } from '../../dist/ssh/command.js';

const SEED = Number(process.env.SEED ?? 1);

/** `body` returns a word for the way that the case went. Each of `expected` must be reached, and no other. */
async function check(arbitraries, expected, body, numRuns = 1000) {
  const seen = new Set();
  const property = fc.asyncProperty(...arbitraries, async (...values) => void seen.add(await body(...values)));
  await fc.assert(property, { seed: SEED, numRuns });
  expect([...seen].sort()).toEqual(expected.toSorted());
}

/** Anything thrown but a refusal fails the test. */
async function outcomeOf(parse) {
  try {
    return { value: await parse() };
  } catch (error) {
    if (!(error instanceof ComitiaError) || !['invalid', 'too_large'].includes(error.code)) throw error;
    return { refusal: error.message };
  }
}

const kindOf = (outcome) => ('refusal' in outcome ? 'refused' : 'read');
const BOTH = ['read', 'refused'];

const byte = fc.integer({ min: 0, max: 255 }).map((code) => String.fromCharCode(code));
const bytes = fc.string({ unit: byte, maxLength: 30 });
const madeOf = (pieces, maxLength) => fc.string({ unit: fc.constantFrom(...pieces), maxLength, size: 'max' });
const withNoise = (pieces, maxLength) =>
  fc.string({ unit: fc.oneof({ arbitrary: fc.constantFrom(...pieces), weight: 15 }, byte), maxLength });
const sizes = fc.array(fc.integer({ min: 1, max: 70 }), { minLength: 1 });
const frame = (line) => `${(line.length + 5).toString(16).padStart(4, '0')}${line}\n`;

/** Overwrites, drops and inserts bytes. */
const damaged = (texts) =>
  fc
    .tuple(texts, fc.array(fc.tuple(fc.nat(), fc.nat(3), fc.string({ unit: byte, maxLength: 2 })), { maxLength: 2 }))
    .map(([text, edits]) =>
      edits.reduce((soFar, [at, dropped, added]) => {
        const start = at % (soFar.length + 1);
        return soFar.slice(0, start) + added + soFar.slice(start + dropped);
      }, text),
    );

function readerOf(text, chunkSizes = [text.length]) {
  async function* chunks() {
    for (let start = 0, turn = 0; start < text.length; ) {
      const end = start + chunkSizes[turn++ % chunkSizes.length];
      yield Buffer.from(text.slice(start, end), 'latin1');
      start = end;
    }
  }
  return new PacketReader(chunks());
}

async function restOf(reader) {
  let rest = '';
  for await (const chunk of reader.rest()) rest += chunk.toString('latin1');
  return rest;
}

/** Damaged input is read or refused, and in the same way wherever its chunks end. */
function checkDamaged(wires, read) {
  return check([fc.oneof(damaged(wires), bytes), sizes], BOTH, async (wire, chunkSizes) => {
    const whole = await outcomeOf(() => read(readerOf(wire)));
    expect(await outcomeOf(() => read(readerOf(wire, chunkSizes)))).toEqual(whole);
    return kindOf(whole);
  });
}

describe('pkt-line', () => {
  const longest = fc.constant('x'.repeat(65_515));
  const line = fc.oneof({ arbitrary: bytes, weight: 60 }, longest).map((text) => ({ kind: 'line', line: text }));
  const packets = fc.array(fc.oneof(line, line, fc.constantFrom({ kind: 'flush' }, { kind: 'delimiter' })));
  const wireOf = (list) =>
    list.map(({ kind, line }) => ({ flush: '0000', delimiter: '0001' })[kind] ?? frame(line)).join('');
  const readAll = async (reader) => {
    const list = [];
    for (let next = await reader.next(); next.kind !== 'end'; next = await reader.next()) list.push(next);
    return list;
  };

  test('comes back as it was sent', () =>
    check(
      [packets, sizes],
      [undefined],
      async (list, chunkSizes) => {
        expect(await readAll(readerOf(wireOf(list), chunkSizes))).toEqual(list);
      },
      300,
    ));

  test('survives damage', () => checkDamaged(packets.map(wireOf), readAll));
});

describe('a push', () => {
  const pushes = fc.constantFrom(40, 64).chain((digits) => {
    const oid = fc.string({ unit: fc.constantFrom(...'0123456789abcdef'), minLength: digits, maxLength: digits });
    const ref = bytes.map((name) => `refs/${name.replaceAll('\0', '')}`);
    return fc.record({
      format: fc.constant(digits === 40 ? 'sha1' : 'sha256'),
      shallow: fc.array(oid, { maxLength: 2 }),
      commands: fc.array(fc.record({ old: oid, new: oid, ref }), { minLength: 1, maxLength: 3 }),
      options: fc.array(fc.string({ unit: 'grapheme' }), { maxLength: 2 }),
      pack: bytes,
    });
  });
  const wireOf = ({ format, shallow, commands, options, pack }) => {
    const lines = commands.map((command) => `${command.old} ${command.new} ${command.ref}`);
    lines[0] += `\0 report-status push-options object-format=${format}`;
    const lists = [
      [...shallow.map((oid) => `shallow ${oid}`), ...lines],
      options.map((text) => Buffer.from(text).toString('latin1')),
    ];
    return lists.map((list) => `${list.map(frame).join('')}0000`).join('') + pack;
  };
  const read = async (reader) => {
    const request = new PushRequest();
    await request.read(reader, DEFAULT_LIMITS);
    const { format, shallow, commands, options } = request;
    for (const oid of commands.flatMap((command) => [command.old, command.new]))
      expect(oid).toMatch(format === 'sha1' ? /^[0-9a-f]{40}$/ : /^[0-9a-f]{64}$/);
    return { format, shallow, commands, options, pack: await restOf(reader) };
  };

  test('comes back as it was sent, and leaves its pack untouched', () =>
    check(
      [pushes, sizes],
      [undefined],
      async (push, chunkSizes) => {
        expect(await read(readerOf(wireOf(push), chunkSizes))).toEqual(push);
      },
      300,
    ));

  test('survives damage', () => checkDamaged(pushes.map(wireOf), read));
});

test('a request of protocol v2 survives damage', () => {
  const args = fc.array(
    fc.oneof(
      fc.constantFrom('peel', 'symrefs'),
      bytes.map((prefix) => `ref-prefix ${prefix}`),
    ),
  );
  const wires = args.map((list) => `${frame('command=ls-refs')}0001${list.map(frame).join('')}0000`);
  return checkDamaged(wires, async (reader) => parseLsRefs((await readV2Request(reader, 200))?.args ?? []));
});

test('a repository name is accepted exactly when it keeps the rules', () => {
  const pieces = ['a', 'Z9', '_@+', '/', '/', '.', '..', '-', '.git', 'api/v1/', 'x'.repeat(127)];
  const ALLOWED = 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._@+-';
  const isSegment = (part) =>
    !['', '.', '..'].includes(part) &&
    part[0] !== '-' &&
    !part.endsWith('.git') &&
    [...part].every((c) => ALLOWED.includes(c));
  return check(
    [withNoise(pieces, 6)],
    BOTH,
    async (text) => {
      const name = text.endsWith('.git') ? text.slice(0, -4) : text;
      const isValid = name.length <= 255 && !name.startsWith('api/v1/') && name.split('/').every(isSegment);
      const outcome = await outcomeOf(() => parseName(text));
      expect(outcome.value).toBe(isValid ? name : undefined);
      return kindOf(outcome);
    },
    5000,
  );
});

describe('a glob', () => {
  const globs = madeOf(['a', '.', '/', '*', '**', '\n', '\xe9'], 5);
  const naive = (glob, text) => {
    if (glob[0] !== '*') return glob === '' ? text === '' : glob[0] === text[0] && naive(glob.slice(1), text.slice(1));
    const mayTake = text !== '' && (glob[1] === '*' || text[0] !== '/');
    return naive(glob.replace(/^\*+/, ''), text) || (mayTake && naive(glob, text.slice(1)));
  };

  test('matches what a naive matcher does', () =>
    check(
      [globs, madeOf(['a', '.', '/', '*', '\n', '\xe9'], 6)],
      [false, true],
      (glob, text) => {
        expect(matchesGlob(glob, text)).toBe(naive(glob, text));
        return naive(glob, text);
      },
      5000,
    ));

  test('contains another only if it matches all that the other does', () => {
    const plain = madeOf(['a', '/', '*', '**'], 4);
    let texts = [''];
    for (let length = 0; length < 5; length++)
      texts = ['', ...texts.flatMap((text) => [...'ab/'].map((c) => c + text))];
    return check([plain, plain], [false, true], (outer, inner) => {
      expect(containsGlob(outer, outer)).toBe(true);
      if (!containsGlob(outer, inner)) return false;
      expect(texts.filter((text) => naive(inner, text) && !naive(outer, text))).toEqual([]);
      return true;
    });
  });

  test('that would make a backtracking matcher hang gets its answer', () => {
    expect(matchesGlob(`${'**a'.repeat(80)}b`, 'a'.repeat(1000))).toBe(false);
  });
});

describe('an SSH command', () => {
  const services = fc.constantFrom('git-upload-pack', 'git-receive-pack');
  const names = fc.stringMatching(/^\w[\w.@+-]{0,7}(\/\w[\w.@+-]{0,7}){0,2}$/);

  test('is read as Git and other clients quote it', () =>
    check(
      [services, names, fc.constantFrom("'", '"', ''), fc.constantFrom('', '/', '//', '~/', '/~/', './')],
      [undefined],
      (service, repo, quote, slash) => {
        expect(parseCommand(`${service} ${quote}${slash}${repo}${quote}`)).toEqual({ service, repo });
      },
    ));

  test('gives a service and a name that stand in it, or a refusal', () => {
    const commands = damaged(fc.tuple(services, names).map(([service, name]) => `${service} '${name}'`));
    const tails = withNoise(['', '', ' ', "'", '; id', ' --help', '\n'], 2);
    return check([commands, tails], BOTH, async (command, tail) => {
      const outcome = await outcomeOf(() => {
        const { service, repo } = parseCommand(command + tail);
        return { service, name: parseName(repo) };
      });
      if (outcome.value) {
        const { service, name } = outcome.value;
        const words = (command + tail).replace('git ', 'git-').split(' ').filter(Boolean);
        const plain = words.map((word) => word.replace(/\/(\.?\/)+/g, '/'));
        expect(plain).toEqual([service, expect.stringContaining(name)]);
      }
      return kindOf(outcome);
    });
  });
});

test('a damaged public key is refused, or is read as a key that reads the same again', () => {
  const keys = fc.uint8Array({ minLength: 32, maxLength: 32 }).map((point) => {
    const blob = Buffer.concat([Buffer.from('\0\0\0\x0bssh-ed25519\0\0\0\x20'), point]);
    return `ssh-ed25519 ${blob.toString('base64')}`;
  });
  const options = fc.constantFrom('', 'restrict ', 'command="a \\" ssh-rsa b",no-pty\t');
  return check(
    [damaged(fc.tuple(options, keys).map(([before, key]) => `${before}${key} name\r\n`))],
    BOTH,
    async (line) => {
      const outcome = await outcomeOf(() => parsePublicKey(line));
      if (outcome.value) expect(parsePublicKey(outcome.value.key).fingerprint).toBe(outcome.value.fingerprint);
      return kindOf(outcome);
    },
  );
});
