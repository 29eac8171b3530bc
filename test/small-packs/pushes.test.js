import { deflateSync } from 'node:zlib';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { rawPush } from '../git/helpers/wire.js';
import { Cluster } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { testUnless } from '../helpers/programs.js';
import { RELEASES, whyMissing } from '../upgrade/releases.js';
import { checksOf, pushHistory } from './history.js';
import { bytes, idOf, KINDS, packOf, sizeBytes, wholeEntry } from './packs.js';

const MIB = 2 ** 20;

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1 });
});
afterAll(() => cluster?.stop());

const base = { type: 'blob', body: Buffer.alloc(0x10000, 'x') };
/** A delta that repeats the base until the result has `size` bytes, and then adds `suffix`. */
function repeating(size, suffix) {
  const sizes = [...sizeBytes(base.body.length), ...sizeBytes(size + suffix.length)];
  const data = Buffer.from([...sizes, ...Array(size / base.body.length).fill(0x80), suffix.length, ...bytes(suffix)]);
  return { kind: KINDS.offsetDelta, baseEntry: 0, data };
}
const deltas = (count, size) => Array.from({ length: count }, (_, index) => repeating(size, `${index}`));
const zeros = () => deflateSync(Buffer.alloc(60 * MIB));
/** Git finds this fault before it applies any delta, which spares the test the gigabytes. The checker finds it last. */
const broken = { kind: KINDS.blob, size: 1, data: bytes('too long') };

test.each([
  ['a blob of 60 MiB', () => [{ kind: KINDS.blob, size: 60 * MIB, deflated: zeros() }], /\nok /],
  ['a blob that claims 4 GiB', () => [{ kind: KINDS.blob, size: 4096 * MIB, deflated: zeros() }], /refused/],
  ['a blob that claims 10 bytes and has 60 MiB', () => [{ kind: KINDS.blob, size: 10, deflated: zeros() }], /refused/],
  ['200 deltas of 512 KiB each', () => deltas(200, MIB / 2), /\nok /],
  ['1,500 deltas of almost 1 MiB each', () => [...deltas(1500, MIB - 0x10000), broken], /refused/],
  ['a delta of 4 GiB', () => [...deltas(1, 4096 * MIB), broken], /refused/],
])('a small pack with %s is left to Git, and takes little memory on the node', async (_, entries, outcome) => {
  const [node] = cluster.nodes;
  const { name } = await cluster.seed();
  const pack = packOf([wholeEntry(base), ...entries()], 'sha1');
  const [checks, peak] = [await checksOf(cluster), await node.peakMemory()];
  const report = await rawPush(cluster, name, [[ZERO, idOf(base, 'sha1'), 'refs/tags/base']], pack);
  expect(report.join('\n')).toMatch(outcome);
  expect(await checksOf(cluster)).toEqual({ node: checks.node, git: checks.git + 1 });
  expect((await node.peakMemory()) - peak).toBeLessThan(32 * MIB);
});

testUnless(whyMissing(RELEASES[0]))(
  'the node itself checks at least 95% of the commits of a real history',
  async () => {
    const { commits, checkedByNode } = await pushHistory(cluster, RELEASES[0], 40);
    expect(checkedByNode / commits).toBeGreaterThanOrEqual(0.95);
  },
);
