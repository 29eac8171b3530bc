import { entriesOf, FOLDER_MODE } from '../../git/object-formats.js';
import type { ObjectFormat, ObjectType } from '../../git/object-id.js';
import { hashBytes } from '../../git/pack.js';
import { type GitObject, type Pass, Undecided } from './unpack.js';

const SUBMODULE_MODE = '160000';
/** Looking an object up costs about as much as inflating this many bytes. */
const LOOK_UP_BYTES = 1024;

type Link = [oid: string, type: ObjectType];

/** The objects that an object refers to. For a commit, its tree comes first, and its parents follow in order. */
export function linksOf({ type, body }: GitObject, format: ObjectFormat): Link[] {
  const digits = 2 * hashBytes(format);
  const links: Link[] = [];
  if (type === 'tree') {
    for (const { mode, nul, end } of entriesOf(body, format)) {
      if (mode !== SUBMODULE_MODE)
        links.push([body.toString('hex', nul + 1, end), mode === FOLDER_MODE ? 'tree' : 'blob']);
    }
  } else if (type === 'commit') {
    links.push([body.toString('latin1', 'tree '.length, 'tree '.length + digits), 'tree']);
    for (let at = 'tree \n'.length + digits; body.toString('latin1', at, at + 7) === 'parent '; at += 8 + digits) {
      links.push([body.toString('latin1', at + 7, at + 7 + digits), 'commit']);
    }
  } else if (type === 'tag') {
    const [, oid = '', target] = /^object (\w+)\ntype (\w+)\n/.exec(body.toString('latin1', 0, 100)) ?? [];
    links.push([oid, target as ObjectType]);
  }
  return links;
}

/**
 * Throws unless every object that the new objects refer to exists with the right type, and no new tree nests deeply.
 * Each tree is compared with the tree at the same path in the commit's first parent. What they share needs no check,
 * because the replica is fully connected and its trees are within the limit. So the work grows only with the change.
 */
export async function checkLinks(objects: ReadonlyMap<string, GitObject>, pass: Pass): Promise<void> {
  const { format, slices, source } = pass;
  /** The deepest level at which each tree is known to fit. */
  const fits = new Map<string, number>();

  const read = async (oid: string, type: ObjectType): Promise<GitObject> => {
    const object = objects.get(oid) ?? (await pass.readOld(oid));
    if (object.type !== type) throw new Undecided(`${oid} is no ${type}`);
    return object;
  };
  const require = async ([oid, type]: Link): Promise<void> => {
    if (!objects.has(oid)) pass.spend(LOOK_UP_BYTES);
    const found = objects.get(oid)?.type ?? (await source.typeOf(oid));
    if (found !== type) throw new Undecided(`it needs the ${type} ${oid}`);
    if (slices.due) await slices.pause();
  };
  const checkTree = async (oid: string, former: string | undefined, level: number): Promise<void> => {
    if (oid === former || (fits.get(oid) ?? -1) >= level) return;
    // An old tree is walked only to measure its depth.
    if (pass.bounds.level === Infinity && !objects.has(oid)) return require([oid, 'tree']);
    if (level > pass.bounds.level) throw new Undecided('its folders nest deeply');
    const { body } = await read(oid, 'tree');
    pass.spend(body.length >> 3);
    const before = former ? (await read(former, 'tree')).body : Buffer.alloc(0);
    for (const change of changedEntries(body, before, format)) {
      if (change.mode === FOLDER_MODE) await checkTree(change.oid, change.former, level + 1);
      else if (change.mode !== SUBMODULE_MODE) await require([change.oid, 'blob']);
    }
    fits.set(oid, level);
    if (slices.due) await slices.pause();
  };

  // Parents go first, so that no tree is compared with a tree whose own check has relied on it.
  const checked = new Set<string>();
  for (const stack = [...objects.keys()]; stack.length > 0; ) {
    const oid = stack.at(-1) as string;
    const object = objects.get(oid) as GitObject;
    const [tree, ...parents] = object.type === 'commit' && !checked.has(oid) ? linksOf(object, format) : [];
    const parent = parents[0]?.[0];
    if (parent && objects.get(parent)?.type === 'commit' && !checked.has(parent)) {
      stack.push(parent);
      continue;
    }
    stack.pop();
    if (!tree) continue;
    checked.add(oid);
    for (const other of parents.slice(1)) await require(other);
    await checkTree(tree[0], parent && linksOf(await read(parent, 'commit'), format)[0]?.[0], 0);
  }
  for (const [oid, object] of objects) {
    if (object.type === 'tree') await checkTree(oid, undefined, 0);
    if (object.type === 'tag') for (const link of linksOf(object, format)) await require(link);
  }
}

interface Change {
  mode: string;
  oid: string;
  /** The folder that had the entry's name before. */
  former?: string;
}

/** The entries of a plain tree that `before` does not have. A disorderly `before` can only make that list longer. */
function changedEntries(tree: Buffer, before: Buffer, format: ObjectFormat): Change[] {
  const width = hashBytes(format);
  const [text, old] = [tree.toString('latin1'), before.toString('latin1')];
  const endOf = (entries: string, at: number): number => (entries.indexOf('\0', at) + 1 || entries.length) + width;
  const keyOf = (entries: string, at: number): string =>
    entries.slice(entries.indexOf(' ', at) + 1, entries.indexOf('\0', at)) + (entries[at] === '4' ? '/' : '');
  const changes: Change[] = [];
  for (let at = 0, oldAt = 0, end = 0; at < text.length; at = end) {
    end = endOf(text, at);
    const entry = text.slice(at, end);
    if (!old.startsWith(entry, oldAt)) {
      for (const key = keyOf(text, at); oldAt < old.length && keyOf(old, oldAt) < key; ) oldAt = endOf(old, oldAt);
    }
    const oldEnd = oldAt + entry.length;
    if (old.startsWith(entry, oldAt)) {
      oldAt = oldEnd;
      continue;
    }
    const wasThere = old.startsWith(entry.slice(0, -width), oldAt);
    changes.push({
      mode: entry.slice(0, entry.indexOf(' ')),
      oid: tree.toString('hex', end - width, end),
      former: wasThere ? before.toString('hex', oldEnd - width, oldEnd) : undefined,
    });
  }
  return changes;
}
