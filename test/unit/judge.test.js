import { createHash } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Judge, metadataBeforeCreation } from '../../dist/protocol/judge.js';
import { applyChanges, RefTable } from '../../dist/protocol/ref-table.js';
import { ZERO } from '../helpers/git.js';

const [A, B, BLOB, ABSENT] = ['a', 'b', 'c', 'd'].map((digit) => digit.repeat(40));
const KINDS = { [A]: 'commit', [B]: 'commit', [BLOB]: 'blob' };
const HEAD = 'refs/heads/main';
const NAMES = [
  HEAD,
  'refs/heads/a',
  'refs/heads/a/b',
  'refs/heads/a/b/c',
  'refs/heads/a-b',
  'refs/tags/a',
  'refs/tags/\xff',
];

function naiveChecksum(refs) {
  const sum = Buffer.alloc(32);
  for (const [ref, value] of [...refs, ['HEAD', HEAD]]) {
    for (const [index, byte] of createHash('sha256').update(`${ref}\0${value}`).digest().entries()) sum[index] ^= byte;
  }
  return sum.toString('hex');
}

/** Copies all refs, applies the updates, and compares every name with every other. */
function naiveJudge(refs, { updates, push }) {
  const next = new Map(refs);
  for (const { ref, old, new: revision } of updates) {
    const oid = { HEAD: refs.get(HEAD), a: refs.get('refs/heads/a') }[revision] ?? revision;
    if (oid !== ZERO && !KINDS[oid]) return 'missing_object';
    if (old !== undefined && old !== (refs.get(ref) ?? ZERO)) return 'stale';
    if (oid === BLOB && ref.startsWith('refs/heads/')) return 'not_a_commit';
    if (oid === ZERO && push && ref === HEAD) return 'default_branch';
    if (oid === ZERO) next.delete(ref);
    else next.set(ref, oid);
  }
  const names = [...next.keys()];
  return names.some((name) => names.some((other) => other.startsWith(`${name}/`))) ? 'name_clash' : next;
}

const update = fc.record({
  ref: fc.constantFrom(...NAMES),
  new: fc.constantFrom(A, A, B, B, ZERO, ZERO, ZERO, BLOB, ABSENT, 'HEAD', 'a'),
  old: fc.constantFrom(undefined, undefined, undefined, ZERO, A),
});
const subtransaction = fc.record({
  updates: fc.uniqueArray(update, { selector: (it) => it.ref, maxLength: 3 }),
  push: fc.boolean(),
});

test('rounds are judged as a naive model judges them', () => {
  const reached = new Set();
  const check = (rounds) => {
    const table = new RefTable();
    let model = new Map();
    let metadata = {
      generation: 1,
      checksum: naiveChecksum(model),
      objectFormat: 'sha1',
      name: 'r',
      head: HEAD,
      deleted: false,
      protections: [],
    };
    for (const round of rounds) {
      const before = model;
      const judge = new Judge(table, metadata);
      for (const next of round) {
        const expected = naiveJudge(model, next);
        const { refusal, effect } = judge.judge(next, (oid) => KINDS[oid]);
        reached.add(refusal?.reason ?? 'accepted');
        expect(refusal?.reason).toBe(typeof expected === 'string' ? expected : undefined);
        if (effect) {
          const changes = effect.updates.map(({ ref, new: oid }) => [ref, oid === ZERO ? null : oid]);
          expect(applyChanges(new Map(model), changes)).toEqual(expected);
          model = expected;
        }
        expect(judge.checksum).toBe(naiveChecksum(model));
      }
      expect(table.values).toEqual(before);
      const result = judge.result('round');
      table.apply(result.changes);
      metadata = result.metadata;
      expect(table.values).toEqual(model);
    }
  };
  fc.assert(fc.property(fc.array(fc.array(subtransaction)), check), { numRuns: 400 });
  expect([...reached].sort()).toEqual([
    'accepted',
    'default_branch',
    'missing_object',
    'name_clash',
    'not_a_commit',
    'stale',
  ]);
});

test('a listing is what filtering and sorting every ref gives', () => {
  const name = fc.string({ unit: fc.constantFrom('a', 'b', '/', '\xff'), maxLength: 3 });
  const check = (names, prefixes, after, limit) => {
    const table = new RefTable(names.map((ref) => [ref, A]));
    const expected = names.filter((ref) => ref > after && prefixes.some((prefix) => ref.startsWith(prefix)));
    expected.sort((x, y) => Buffer.compare(Buffer.from(x, 'latin1'), Buffer.from(y, 'latin1')));
    expect(table.list(prefixes, after, limit).map(([ref]) => ref)).toEqual(expected.slice(0, limit));
  };
  fc.assert(
    fc.property(fc.uniqueArray(name, { maxLength: 40, size: 'max' }), fc.array(name), name, fc.nat(50), check),
    { numRuns: 2000 },
  );
});

test('former names and a provisional HEAD are kept in the metadata, and are no part of a vote', () => {
  const creation = { updates: [], create: 'sha1', name: 'r', head: { new: HEAD } };
  const formerNames = [{ name: 'old', time: 1 }];
  const [plain, full] = [creation, { ...creation, provisionalHead: true, formerNames }].map((subtransaction) => {
    const judge = new Judge(new RefTable(), metadataBeforeCreation('sha1'));
    return { vote: JSON.stringify([judge.judge(subtransaction, () => {}), judge.checksum]), ...judge.result('1') };
  });
  expect(full.vote).toBe(plain.vote);
  expect(full.metadata).toEqual({ ...plain.metadata, provisionalAt: 1, formerNames });

  const after = (metadata, ref) => {
    const judge = new Judge(new RefTable(), metadata);
    judge.judge({ updates: [{ ref, new: A }] }, (oid) => KINDS[oid]);
    return judge.result('2').metadata;
  };
  expect(after(full.metadata, 'refs/tags/a')).toMatchObject({ provisionalAt: 2, formerNames });
  expect(after(full.metadata, 'refs/heads/a').provisionalAt).toBeUndefined();
  // As after a round on a node that does not know the field.
  expect(after({ ...full.metadata, generation: 2 }, 'refs/tags/a').provisionalAt).toBeUndefined();
});
