import { expect, test } from 'vitest';
import { Slices } from '../../dist/common/slices.js';
import { editTree, findEntries } from '../../dist/git/trees.js';

const oid = '00201f'.padEnd(40, '2');
const treeOf = (...rows) => Buffer.concat(rows.flatMap((row) => [Buffer.from(`${row}\0`), Buffer.from(oid, 'hex')]));

test('entries are found wherever the tree is cut into chunks', async () => {
  const tree = treeOf('100644 a b', '40000 c', '100664 d');
  for (let at = 0; at <= tree.length; at++) {
    const found = await findEntries([tree.subarray(0, at), tree.subarray(at)], 'sha1', new Set('cde'), new Slices());
    expect(Object.fromEntries(found)).toEqual({ c: { mode: '40000', oid }, d: { mode: '100644', oid } });
  }
});

test.each([
  ['in order', ['100644 a', '100664 a.b', '040000 b', '100644 c']],
  ['out of order', ['100644 c', '040000 b', '100644 a', '100644 c', '100664 a.b']],
])("editing a tree that is %s gives Git's order and modes", async (_, rows) => {
  const changes = {
    z: { mode: '100755', oid },
    a: { mode: '40000', oid },
    c: undefined,
    'b.': { mode: '120000', oid },
  };
  const edited = await editTree(treeOf(...rows), 'sha1', new Map(Object.entries(changes)), new Slices());
  expect(edited).toEqual(treeOf('100644 a.b', '40000 a', '120000 b.', '40000 b', '100755 z'));
});
