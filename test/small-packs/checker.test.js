import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { deflateSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { Repo } from '../../.build/helpers/git.js';
import { testUnless } from '../../.build/helpers/programs.js';
import { objectsOf } from './corpus.js';
import { everyGit, Fuzzer } from './fuzzer.js';
import { bytes, commitOf, deltaOf, idOf, KINDS, packOf, sizeBytes, treeOf, wholeEntry } from './packs.js';

const SEEDS = 1000;
const dir = mkdtempSync(join(tmpdir(), 'comitia-checker-'));
afterAll(() => rmSync(dir, { recursive: true }));

testUnless((await everyGit()).size < 2 && 'it needs two versions of Git on PATH')(
  'the fuzzer compares the checker with an old and a new Git',
  async () => {
    const minors = Array.from((await everyGit()).keys(), (version) => Number(version.split('.')[1]));
    expect(Math.max(...minors)).toBeGreaterThan(Math.min(...minors));
  },
);

describe.each(['sha1', 'sha256'])('with %s', (format) => {
  let fuzzer;
  beforeAll(async () => {
    fuzzer = await Fuzzer.start(dir, format);
  });
  const id = (object) => idOf(object, format);
  const pack = (...objects) => packOf(objects.map(wholeEntry), format);
  const blob = (text) => ({ type: 'blob', body: bytes(text) });
  const emptyReplica = () => Repo.init(dir, '--bare', `--object-format=${format}`);

  test(`Git accepts whatever the checker accepts of ${SEEDS} mutated packs, and finds the same objects`, async () => {
    const outcomes = [];
    for (let seed = 1; seed <= SEEDS; seed++) outcomes.push(await fuzzer.try(seed));
    expect(outcomes.filter((outcome) => outcome === 'accepted').length).toBeGreaterThan(SEEDS / 10);
    expect(outcomes).toEqual(
      expect.arrayContaining([
        ...['commit', 'tree', 'tag'].map((type) => `the ${type} is unusual`),
        ...['is malformed', 'has an object twice', 'needs the blob', 'needs the object'].map((what) => `it ${what}`),
        '.gitmodules is unusual',
      ]),
    );
  });

  test('the fuzzer fails for a checker that accepts too much', async () => {
    const lenient = vi.spyOn(fuzzer.pending, 'check').mockResolvedValue(fuzzer.originals[0]);
    const tryAll = async () => {
      for (let seed = 1; seed <= SEEDS; seed++) await fuzzer.try(seed);
    };
    await expect(tryAll().finally(() => lenient.mockRestore())).rejects.toThrow(/refuses|finds other IDs/);
  });

  test('a pack that inflates to gigabytes is left to Git before it takes any memory', async () => {
    const { pending } = objectsOf(await emptyReplica());
    const base = blob('x'.repeat(0x10000));
    const copies = (count) =>
      Buffer.from([...sizeBytes(0x10000), ...sizeBytes(count * 0x10000), ...Array(count).fill(0x80)]);
    const delta = (data) => ({ kind: KINDS.idDelta, baseId: id(base), data });
    const zeros = deflateSync(Buffer.alloc(2 ** 25));
    const distinct = (index) => deltaOf(base.body, Buffer.concat([base.body, bytes(`${index}`)]));
    const bombs = {
      'it is too large': [
        [wholeEntry(base), delta(copies(0x10000))],
        [wholeEntry(base), ...Array.from({ length: 1000 }, (_, index) => delta(distinct(index)))],
        [{ kind: KINDS.blob, size: 2 ** 32, deflated: zeros }],
      ],
      'it is malformed': [[{ kind: KINDS.blob, size: 10, deflated: zeros }]],
    };
    for (const [why, lists] of Object.entries(bombs)) {
      for (const bomb of lists.map((entries) => packOf(entries, format))) {
        const before = process.memoryUsage().arrayBuffers;
        expect(await pending.check([bomb], format)).toBe(why);
        expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(16 * 2 ** 20);
      }
    }
  });

  test('the reason for asking Git about a tree names the entry', async () => {
    const { pending } = objectsOf(await emptyReplica());
    const tree = treeOf(['a', 'notes~1'].map((name) => ['100644', name, id(blob('a'))]));
    expect(await pending.check([pack(tree, blob('a'))], format)).toBe(
      `the tree ${id(tree)} is unusual: 100644 notes~1`,
    );
  });

  test('folders that nest deeply are left to Git, also if they are old and have only moved', async () => {
    const { pending } = objectsOf(await emptyReplica());
    const nest = (inner, levels) => {
      const trees = [inner];
      while (trees.length <= levels) trees.push(treeOf([['40000', 'd', id(trees.at(-1))]]));
      return trees;
    };
    const old = nest(treeOf([]), 90);
    const first = commitOf(id(old.at(-1)));
    pending.add(await pending.check([pack(first, ...old)], format));
    const moved = nest(old.at(-1), 20).slice(1);
    const second = commitOf(id(moved.at(-1)), id(first));
    expect(await pending.check([pack(second, ...moved)], format)).toBe('its folders nest deeply');
  });

  test('pending objects become one pack that Git verifies, with short delta chains, and that is read back', async () => {
    const replica = await emptyReplica();
    const room = { bytes: 2 ** 24 };
    const { pending } = objectsOf(replica, room);
    const versions = Array.from({ length: 240 }, (_, index) => blob(`${'text '.repeat(100)}${index}`));
    for (const [index, version] of versions.entries()) {
      const base = versions[index - 1];
      const entry = base
        ? { kind: KINDS.idDelta, baseId: id(base), data: deltaOf(base.body, version.body) }
        : undefined;
      pending.add(await pending.check([packOf([entry ?? wholeEntry(version)], format)], format));
      if (index % 120 === 119) await pending.flush();
    }
    expect([pending.bytes, room.bytes]).toEqual([0, 2 ** 24]);
    const indexes = readdirSync(join(replica.dir, 'objects/pack')).filter((name) => name.endsWith('.idx'));
    expect(indexes).toHaveLength(2);
    for (const index of indexes) {
      const report = await replica.git('verify-pack', '-s', '-v', `objects/pack/${index}`);
      expect(report).toContain('non delta: 3 objects');
      expect(report).not.toContain('chain length = 51');
    }
    const fresh = objectsOf(replica).pending;
    for (const version of versions) expect(await fresh.read(id(version))).toEqual(version);
  });

  test("a node that has no room left asks Git, and a journal's pack needs no room", async () => {
    const { pending } = objectsOf(await emptyReplica(), { bytes: 100 });
    expect(await pending.check([pack(blob('a'))], format)).toBe('the node has no room for it');
    expect((await pending.restore(pack(blob('a')), format)).typeOf(id(blob('a')))).toBe('blob');
  });

  test('the packs of rounds that are only voted on share the room, also while they are being checked', async () => {
    const [replica, room] = [await emptyReplica(), { bytes: 2 ** 20 }];
    const all = Array.from({ length: 4 }, () => objectsOf(replica, room).pending);
    const large = pack(blob('a'.repeat(200_000)), blob('b'.repeat(200_000)));
    const answers = await Promise.all(all.map((pending) => pending.check([large], format)));
    expect(answers.filter((answer) => answer === 'the node has no room for it')).toHaveLength(2);
    for (const pending of all) pending.reserve(0);
    expect(room.bytes).toBe(2 ** 20);
  });

  test('an old base is put together once, and its chain of deltas counts against the bound', async () => {
    const replica = await emptyReplica();
    const versions = Array.from({ length: 8 }, (_, index) => blob(`${index}`.repeat(900_000))).concat(blob('small'));
    const delta = (base, { body }) => ({ kind: KINDS.idDelta, baseId: id(base), data: deltaOf(base.body, body) });
    const stored = versions.map((version, at) => (at ? delta(versions[at - 1], version) : wholeEntry(version)));
    await replica.git('index-pack', '--stdin', { input: packOf(stored, format) });
    const { pending, reader } = objectsOf(replica);
    const on = (base) =>
      packOf(
        ['x', 'y', 'z'].map((text) => delta(base, blob(text))),
        format,
      );
    const read = vi.spyOn(reader, 'read');
    expect((await pending.check([on(versions[1])], format)).objects.size).toBe(3);
    expect(read).toHaveBeenCalledTimes(1);
    expect(await pending.check([on(versions.at(-1))], format)).toMatch(/^it needs the object/);
  });

  test('the accepted part of a pack is restored even if it reaches an old tree that is unusual', async () => {
    const replica = await emptyReplica();
    const inner = treeOf([['100644', 'a', id(blob('a'))]]);
    const padded = treeOf([['040000', 'inner', id(inner)]]);
    const before = treeOf([['40000', 'x', id(padded)]]);
    const parent = commitOf(id(before));
    await replica.git('index-pack', '--stdin', { input: pack(blob('a'), inner, padded, before, parent) });
    const root = treeOf([
      ['100644', 'b', id(blob('a'))],
      ['40000', 'x', id(padded)],
    ]);
    const [child, orphan] = [commitOf(id(root), id(parent)), commitOf(id(root))];
    const { pending } = objectsOf(replica);
    const kept = await (await pending.check([pack(orphan, child, root)], format)).reachedBy([id(orphan)]);
    expect([...(await pending.restore(kept.pack, format)).objects.keys()]).toEqual([orphan, root].map(id));
  });

  test("a journal's pack is restored on loose objects too, and not at all if what it refers to is gone", async () => {
    const replica = await emptyReplica();
    const { pending } = objectsOf(replica);
    const [base, other] = [blob('base '.repeat(20)), blob('other')];
    const edited = blob(`${base.body}edited`);
    const tree = treeOf([
      ['100644', 'a', id(edited)],
      ['100644', 'b', id(other)],
    ]);
    const delta = { kind: KINDS.idDelta, baseId: id(base), data: deltaOf(base.body, edited.body) };
    const thin = packOf([wholeEntry(tree), delta], format);
    for (const { body } of [base, other]) {
      expect(await pending.restore(thin, format)).toBeUndefined();
      await replica.git('hash-object', '-w', '--stdin', { input: body });
    }
    expect([...(await pending.restore(thin, format)).objects.keys()]).toEqual([id(tree), id(edited)]);
  });

  test('of a refused write nothing is kept, not even as the base of a delta', async () => {
    const { pending } = objectsOf(await emptyReplica());
    const secret = blob(`${'text '.repeat(20)}secret`);
    const clean = blob('text '.repeat(20));
    const tree = treeOf([['100644', 'a', id(clean)]]);
    const commit = commitOf(id(tree));
    const delta = { kind: KINDS.offsetDelta, baseEntry: 0, data: deltaOf(secret.body, clean.body) };
    const checked = await pending.check([packOf([wholeEntry(secret), delta], format), pack(commit, tree)], format);
    const kept = await pending.restore((await checked.reachedBy([id(commit)])).pack, format);
    expect([...kept.objects.keys()]).toEqual([clean, commit, tree].map(id));
  });
});
