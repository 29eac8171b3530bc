/** Searches and edits trees as bytes. A folder may have millions of entries, so no tree is ever parsed into objects. */

import type { Slices } from '../common/slices.js';
import { type Entry, entriesOf, kindOf } from './object-formats.js';
import type { ObjectFormat } from './object-id.js';

/** Returns the entries that have one of these names. Names are bytes, held as latin1 strings. */
export async function findEntries(
  tree: Iterable<Buffer> | AsyncIterable<Buffer>,
  format: ObjectFormat,
  names: { has(name: string): boolean },
  slices: Slices,
): Promise<Map<string, Entry>> {
  const found = new Map<string, Entry>();
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of tree) {
    const body = rest.length === 0 ? chunk : Buffer.concat([rest, chunk]);
    let read = 0;
    for (const { mode, name, nul, end } of entriesOf(body, format, 'start')) {
      const text = body.toString('latin1', name, nul);
      if (names.has(text)) found.set(text, { mode, oid: body.toString('hex', nul + 1, end) });
      read = end;
      if (slices.due) await slices.pause();
    }
    rest = body.subarray(read);
  }
  if (rest.length > 0) throw new Error('a tree is malformed');
  return found;
}

/** Git sorts a folder as if its name ended in a slash. */
function sortKey(name: string, mode: string): string {
  return kindOf(mode) === 'folder' ? `${name}/` : name;
}

/** Returns the tree with these entries set, or removed where they are undefined. Its modes and order are canonical. */
export async function editTree(
  body: Buffer,
  format: ObjectFormat,
  changes: Map<string, Entry | undefined>,
  slices: Slices,
): Promise<Buffer> {
  const unsorted: (Entry & { key: string; name: string })[] = [];
  // No canonical mode is longer than six digits, and no entry is shorter than 24 bytes.
  let room = body.length + 5 * Math.ceil(body.length / 24);
  await slices.forEach(changes, ([name, entry]) => {
    if (!entry) return;
    unsorted.push({ key: sortKey(name, entry.mode), name, mode: entry.mode, oid: entry.oid });
    room += entry.mode.length + name.length + 2 + entry.oid.length / 2;
  });
  const added = await slices.sorted(unsorted, (a, b) => (a.key < b.key ? -1 : 1));
  const tree = Buffer.allocUnsafe(room);
  let size = 0;
  let next = 0;
  const addNext = (): void => {
    const { mode, name, oid } = added[next++] as (typeof added)[number];
    size += tree.write(`${mode} ${name}\0`, size, 'latin1');
    size += tree.write(oid, size, 'hex');
  };
  let lastKey = '';
  for (const { mode, name, nul, end } of entriesOf(body, format)) {
    const text = body.toString('latin1', name, nul);
    const key = sortKey(text, mode);
    if (key <= lastKey) return rebuildTree(body, format, changes, slices);
    lastKey = key;
    while ((added[next]?.key ?? key) < key) {
      addNext();
      if (slices.due) await slices.pause();
    }
    if (!changes.has(text)) {
      size += tree.write(mode, size, 'latin1');
      size += body.copy(tree, size, name - 1, end);
    }
    if (slices.due) await slices.pause();
  }
  await slices.forEach(added.slice(next), addNext);
  return tree.subarray(0, size);
}

/** For a tree whose entries are out of order or repeated, which `--fsck-ignore` can let in. */
async function rebuildTree(
  body: Buffer,
  format: ObjectFormat,
  changes: Map<string, Entry | undefined>,
  slices: Slices,
) {
  const all: typeof changes = await findEntries([body], format, { has: () => true }, slices);
  await slices.forEach(changes, ([name, entry]) => all.set(name, entry));
  return editTree(Buffer.alloc(0), format, all, slices);
}

/** Returns the entries at these paths below a tree. Each folder on the way is read once. */
export async function findPaths(
  root: string,
  paths: Iterable<string>,
  deps: { format: ObjectFormat; slices: Slices; readTree(oid: string): Promise<Buffer> },
): Promise<Map<string, Entry>> {
  const { format, slices } = deps;
  const found = new Map<string, Entry>();
  const search = async (folder: string, prefix: string, wanted: Iterable<string>): Promise<void> => {
    const below = new Map<string, string[]>();
    await slices.forEach(wanted, (path) => {
      const slash = path.indexOf('/', prefix.length);
      const name = path.slice(prefix.length, slash < 0 ? undefined : slash);
      const inner = below.get(name) ?? [];
      below.set(name, inner);
      if (slash >= 0) inner.push(path);
    });
    if (below.size === 0) return;
    for (const [name, entry] of await findEntries([await deps.readTree(folder)], format, below, slices)) {
      found.set(prefix + name, entry);
      if (kindOf(entry.mode) === 'folder') await search(entry.oid, `${prefix}${name}/`, below.get(name) ?? []);
    }
  };
  await search(root, '', paths);
  return found;
}
