import fc from 'fast-check';
import { afterEach, expect, test, vi } from 'vitest';
import { Slices } from '../../dist/common/slices.js';
import { entriesOf, formatPack } from '../../dist/git/object-formats.js';
import { TreeEditor } from '../../dist/node/content/tree-editor.js';

afterEach(() => vi.restoreAllMocks());

function editorOn(objects) {
  const keep = (oid, object) => objects.set(oid, object);
  return new TreeEditor({ format: 'sha1', slices: new Slices(), keep, readTree: async (oid) => objects.get(oid).body });
}

/** The paths of the files, in the tree's order. An empty folder would show with a slash at its end. */
function pathsIn(objects, oid, prefix = '') {
  const { body } = objects.get(oid);
  if (prefix && body.length === 0) return [prefix];
  return [...entriesOf(body, 'sha1')].flatMap(({ mode, name, nul, end }) => {
    const path = prefix + body.toString('latin1', name, nul);
    return mode === '40000' ? pathsIn(objects, body.toString('hex', nul + 1, end), `${path}/`) : path;
  });
}

const isBelow = (path, folder) => path.startsWith(`${folder}/`);
const isAt = (path, place) => path === place || isBelow(path, place);

test('edits give the files that a list of paths predicts, in the order of Git', async () => {
  // These names sort on both sides of a slash.
  const path = fc
    .array(fc.constantFrom('a', 'a.', 'a0'), { minLength: 1, maxLength: 3 })
    .map((names) => names.join('/'));
  const paths = (maxLength) =>
    fc.uniqueArray(path, { maxLength }).map((all) => all.filter((one) => !all.some((other) => isBelow(one, other))));
  const writing = (list) => list.map((each) => ({ path: each, body: Buffer.from(each) }));
  const property = fc.asyncProperty(paths(12), paths(2), paths(4), async (old, deleted, written) => {
    const objects = new Map();
    const base = await editorOn(objects).apply(undefined, writing(old));
    const edited = editorOn(objects).apply(base, [...writing(written), ...deleted.map((each) => ({ path: each }))]);
    const kept = old.filter((file) => !deleted.some((place) => isAt(file, place)));
    const isMissing = deleted.some((place) => !old.some((file) => isAt(file, place)));
    const clashes = written.some((one) => kept.some((file) => isBelow(one, file) || isBelow(file, one)));
    if (isMissing || clashes) {
      const codes = [isMissing && 'not_found', clashes && 'conflict'];
      expect(codes).toContain(await edited.catch((error) => error.code));
    } else {
      expect(pathsIn(objects, await edited)).toEqual([...new Set([...kept, ...written])].sort());
    }
  });
  await fc.assert(property, { numRuns: 1000 });
});

test('building and packing many files gives the event loop turns throughout', async () => {
  // On this clock, a slice ends after a few steps. A step is a look at a file's content.
  let now = 0;
  vi.spyOn(performance, 'now').mockImplementation(() => now++);
  let [steps, longest] = [0, 0];
  let timer = setImmediate(function turn() {
    steps = 0;
    timer = setImmediate(turn);
  });
  const edits = Array.from({ length: 3000 }, (_, index) => {
    const body = Buffer.from(`${index}`);
    const { length } = body;
    const get = () => {
      longest = Math.max(longest, ++steps);
      return length;
    };
    return { path: `folder-${index % 2}/${index}`, body: Object.defineProperty(body, 'length', { get }) };
  });
  const objects = new Map();
  await editorOn(objects).apply(undefined, edits);
  for await (const _ of formatPack(objects, 'sha1', new Slices()));
  clearImmediate(timer);
  expect(objects.size).toBe(3003);
  expect(longest).toBeLessThan(100);
});
