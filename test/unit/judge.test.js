import { createHash } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fillBallot } from '../../dist/node/transaction/ballot.js';
import { Judge, metadataBeforeCreation } from '../../dist/protocol/judge.js';
import { applyChanges, RefTable } from '../../dist/protocol/ref-table.js';
import { AS_ASKED, toTerse } from '../../dist/protocol/subtransaction.js';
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

test('rounds are judged as a naive model judges them', async () => {
  const reached = new Set();
  const check = async (rounds) => {
    let table = new RefTable();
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
        const { refusal, effect } = await judge.judge(next, (oid) => KINDS[oid]);
        reached.add(refusal?.reason ?? 'accepted');
        expect(refusal?.reason).toBe(typeof expected === 'string' ? expected : undefined);
        if (effect) {
          const changes = effect.updates.map(({ ref, new: oid }) => [ref, oid === ZERO ? null : oid]);
          expect(applyChanges(new Map(model), changes)).toEqual(expected);
          model = expected;
        }
        expect(judge.checksum).toBe(naiveChecksum(model));
      }
      expect(new Map(table.values)).toEqual(before);
      const result = await judge.result('round');
      table = await table.with(result.changes);
      metadata = result.metadata;
      expect(new Map(table.values)).toEqual(model);
    }
  };
  await fc.assert(fc.asyncProperty(fc.array(fc.array(subtransaction)), check), { numRuns: 400 });
  expect([...reached].sort()).toEqual([
    'accepted',
    'default_branch',
    'missing_object',
    'name_clash',
    'not_a_commit',
    'stale',
  ]);
});

test('a listing is what filtering and sorting every ref gives', async () => {
  const name = fc.string({ unit: fc.constantFrom('a', 'b', '/', '\xff'), maxLength: 3 });
  const check = async (names, prefixes, after, limit) => {
    const table = await new RefTable().with(names.map((ref) => [ref, A]));
    const expected = names.filter((ref) => ref > after && prefixes.some((prefix) => ref.startsWith(prefix)));
    expected.sort((x, y) => Buffer.compare(Buffer.from(x, 'latin1'), Buffer.from(y, 'latin1')));
    expect([...table.under(prefixes.toSorted(), after, limit)].flatMap((entry) => entry?.[0] ?? [])).toEqual(
      expected.slice(0, limit),
    );
  };
  await fc.assert(
    fc.asyncProperty(fc.uniqueArray(name, { maxLength: 40, size: 'max' }), fc.array(name), name, fc.nat(50), check),
    { numRuns: 2000 },
  );
});

test('a table of many refs follows its changes, and every earlier table stays as it was', async () => {
  const nameOf = (number) => `refs/${number % 7}/${number}`;
  const run = fc.record({
    from: fc.nat(3000),
    count: fc.nat(3000),
    step: fc.constantFrom(1, 7, 997),
    oid: fc.constantFrom(A, B, null),
  });
  const check = async (runs) => {
    const history = [[new RefTable(), new Map()]];
    for (const { from, count, step, oid } of runs) {
      const [table, model] = history.at(-1);
      const changes = Array.from({ length: count }, (_, index) => [nameOf((from + index * step) % 3000), oid]);
      history.push([await table.with(changes), applyChanges(new Map(model), changes)]);
    }
    const all = Array.from({ length: 3000 }, (_, number) => nameOf(number));
    for (const [table, model] of history) {
      expect([...table.values].join()).toBe([...model].sort(([x], [y]) => (x < y ? -1 : 1)).join());
      expect(all.filter((ref) => table.values.get(ref) !== model.get(ref))).toEqual([]);
      const below = [...model.keys()].filter((ref) => ref.startsWith('refs/3/')).length;
      expect([table.values.size, table.countBelow('refs'), table.countBelow('refs/3')]).toEqual([
        model.size,
        model.size,
        below,
      ]);
    }
  };
  await fc.assert(fc.asyncProperty(fc.array(run, { minLength: 3, maxLength: 6 }), check), { numRuns: 25 });
});

test("a large write's vote is the digest that an older release computes at once, and other work runs meanwhile", async () => {
  const updates = Array.from({ length: 10_000 }, (_, index) => ({ ref: `refs/tags/\xff${index}`, old: ZERO, new: A }));
  const judge = new Judge(new RefTable(), metadataBeforeCreation('sha1'));
  let turns = 0;
  const timer = setInterval(() => turns++, 0);
  const { verdicts, digests } = await fillBallot(judge, [{ updates }], { lookUp: async () => (oid) => KINDS[oid] });
  clearInterval(timer);
  const vote = JSON.stringify([{ updates }, judge.checksum]);
  expect(digests).toEqual([createHash('sha256').update(vote).digest('hex').slice(0, 32)]);
  expect(turns).toBeGreaterThan(0);
  expect(toTerse(verdicts[0], { updates })).toBe(AS_ASKED);
  expect(toTerse(verdicts[0], { updates: updates.with(9999, { ...updates[9999], new: 'main' }) })).toBe(verdicts[0]);
});

test('former names and a provisional HEAD are kept in the metadata, and are no part of a vote', async () => {
  const creation = { updates: [], create: 'sha1', name: 'r', head: { new: HEAD } };
  const formerNames = [{ name: 'old', time: 1 }];
  const [plain, full] = await Promise.all(
    [creation, { ...creation, provisionalHead: true, formerNames }].map(async (subtransaction) => {
      const judge = new Judge(new RefTable(), metadataBeforeCreation('sha1'));
      return {
        vote: JSON.stringify([await judge.judge(subtransaction, () => {}), judge.checksum]),
        ...(await judge.result('1')),
      };
    }),
  );
  expect(full.vote).toBe(plain.vote);
  expect(full.metadata).toEqual({ ...plain.metadata, provisionalAt: 1, formerNames });

  const after = async (metadata, ref) => {
    const judge = new Judge(new RefTable(), metadata);
    await judge.judge({ updates: [{ ref, new: A }] }, (oid) => KINDS[oid]);
    return (await judge.result('2')).metadata;
  };
  expect(await after(full.metadata, 'refs/tags/a')).toMatchObject({ provisionalAt: 2, formerNames });
  expect((await after(full.metadata, 'refs/heads/a')).provisionalAt).toBeUndefined();
  // As after a round on a node that does not know the field.
  expect((await after({ ...full.metadata, generation: 2 }, 'refs/tags/a')).provisionalAt).toBeUndefined();
});
