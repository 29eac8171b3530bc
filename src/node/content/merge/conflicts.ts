/** Runs `git merge-tree`, and describes the conflicts that it finds. */

import { isUtf8 } from 'node:buffer';
import type { Conflict, ConflictKind, MergeSide } from '../../../api/content.js';
import { type ByteReader, reading } from '../../../common/byte-reader.js';
import { ComitiaError } from '../../../common/errors.js';
import { type Entry, kindOf } from '../../../git/object-formats.js';
import { pathField } from '../../../git/path.js';
import { refToText } from '../../../git/ref-name.js';
import { streamAnswer } from '../../../git/run.js';
import { findPaths } from '../../../git/trees.js';
import { PageRoom } from '../page-room.js';
import { startOf, type View } from '../view.js';

/** A merge can have millions of conflicts. The others are only counted. */
const LISTED_CONFLICTS = 1000;
const SHOWN_FILE_BYTES = 256 * 1024;
/** An error is stored with its idempotency key, so its texts have less room than a page. */
const SHOWN_CHARACTERS = 4 * 2 ** 20;

/** By their number in Git's index, counted from 1. */
const SIDES = ['base', 'ours', 'theirs'] as const;

/** Git's types of conflict. If a path has several, the first here describes it best. */
const KINDS: [RegExp, ConflictKind][] = [
  [/file\/directory/, 'file_folder'],
  [/distinct modes/, 'type'],
  [/rename\/rename/, 'rename_rename'],
  [/rename\/delete/, 'rename_delete'],
  [/directory rename/, 'folder_rename'],
  [/modify\/delete/, 'modify_delete'],
  [/submodule/, 'submodule'],
  [/binary/, 'binary'],
];

export type ConflictedPath = Partial<Record<MergeSide, Entry>> & {
  /** The index of its kind in `KINDS`. */
  rank: number;
  /** Where Git has put the files that cannot both have the path. */
  displaced: Set<string>;
};

export interface Conflicts {
  /** The merged tree, with conflict markers. */
  tree: string;
  isClean: boolean;
  /** The conflicts that have a resolution, and the first of those that have none. */
  resolved: Map<string, ConflictedPath>;
  open: Map<string, ConflictedPath>;
  openCount: number;
  /** The folders that one side has renamed in a way that Git cannot follow. No file is in conflict there. */
  unclear: Set<string>;
}

export async function mergeCommits(view: View, commits: string[], resolvedPaths: Set<string>): Promise<Conflicts> {
  const found: Conflicts = {
    tree: '',
    isClean: true,
    resolved: new Map(),
    open: new Map(),
    openCount: 0,
    unclear: new Set(),
  };
  const suffix = new RegExp(`~(${commits.join('|')})$`);
  const output = streamAnswer(view.git(['merge-tree', '--write-tree', '-z', ...commits]), () => {
    found.isClean = false;
  });
  await reading(output, async (reader) => {
    found.tree = await reader.until('\0');
    let previous: string | undefined;
    for (let row = await reader.until('\0'); row !== ''; row = await reader.until('\0')) {
      if (view.slices.due) await view.slices.pause();
      const [mode = '', oid = '', stage] = row.slice(0, row.indexOf('\t')).split(' ');
      const place = row.slice(row.indexOf('\t') + 1);
      const path = place.replace(suffix, '');
      const list = resolvedPaths.has(path) ? found.resolved : found.open;
      if (list === found.open && path !== previous && !list.has(path)) found.openCount++;
      previous = path;
      if (list === found.open && !list.has(path) && list.size === LISTED_CONFLICTS) continue;
      const conflict = list.get(path) ?? { rank: KINDS.length, displaced: new Set() };
      conflict[SIDES[Number(stage) - 1] as MergeSide] = { mode, oid };
      if (place !== path) conflict.displaced.add(place);
      list.set(path, conflict);
    }
    await readKinds(view, reader, found, suffix);
  });
  if (found.tree === '') throw new Error('git merge-tree gave no tree');
  return found;
}

/** Each message has a number of paths, the paths, a type and a text. Advice for people may follow the last one. */
async function readKinds({ slices }: View, reader: ByteReader, found: Conflicts, suffix: RegExp): Promise<void> {
  for (let count = Number(await reader.until('\0')); count > 0; count = Number(await reader.until('\0'))) {
    const paths: string[] = [];
    while (paths.length < count) paths.push((await reader.until('\0')).replace(suffix, ''));
    const type = await reader.until('\0');
    await reader.until('\0', 0);
    if (slices.due) await slices.pause();
    const rank = KINDS.findIndex(([pattern]) => pattern.test(type));
    if (rank < 0 || !type.startsWith('CONFLICT')) continue;
    const known = paths.flatMap((path) => found.open.get(path) ?? found.resolved.get(path) ?? []);
    for (const conflict of known) conflict.rank = Math.min(conflict.rank, rank);
    const isUnclear = known.length === 0 && KINDS[rank]?.[1] === 'folder_rename';
    if (isUnclear && found.open.size + found.unclear.size < LISTED_CONFLICTS) found.unclear.add(paths[0] ?? '');
  }
}

/** `labels` are the commits that Git has named in its conflict markers. */
export async function conflictError(
  view: View,
  { tree, open, openCount, unclear }: Conflicts,
  labels: [ours: string, theirs: string],
  sides: { commit?: string },
): Promise<ComitiaError> {
  const { format, slices } = view;
  const results = await findPaths(tree, open.keys(), { format, slices, readTree: (oid) => view.whole('tree', oid) });
  const entries = [...open].flatMap(([path, conflict]) => [...SIDES.map((side) => conflict[side]), results.get(path)]);
  const sizes = await view.sizes(entries.flatMap((entry) => entry?.oid ?? []));
  const room = new PageRoom(SHOWN_CHARACTERS);
  const textOf = async (entry: Entry | undefined): Promise<string | undefined> => {
    const isFile = entry && ['file', 'symlink'].includes(kindOf(entry.mode));
    if (!isFile || room.isFull || (sizes.get(entry.oid) ?? 0) > SHOWN_FILE_BYTES) return undefined;
    const { size, body } = await view.open(entry.oid);
    const bytes = await startOf(body, size);
    return isUtf8(bytes) && !bytes.includes(0) ? room.take(bytes.toString()) : undefined;
  };
  const conflicts: Conflict[] = [];
  for (const [path, found] of open) {
    const kind = KINDS[found.rank]?.[1] ?? (found.base ? 'content' : 'add_add');
    const conflict: Conflict = { ...pathField(path), kind };
    for (const side of SIDES) if (found[side]) conflict[side] = { ...found[side], content: await textOf(found[side]) };
    if (kind === 'content' || kind === 'add_add') {
      const marked = await textOf(results.get(path));
      conflict.merged = marked
        ?.replaceAll(`<<<<<<< ${labels[0]}`, '<<<<<<< ours')
        .replaceAll(`>>>>>>> ${labels[1]}`, '>>>>>>> theirs');
    }
    conflicts.push(conflict);
  }
  for (const path of unclear) conflicts.push({ ...pathField(path), kind: 'folder_rename' });
  const paths = [...open.keys(), ...unclear].map(refToText);
  const shown = paths.slice(0, 5).map((path) => JSON.stringify(path));
  if (paths.length > shown.length) shown.push(`${openCount + unclear.size - shown.length} more`);
  const what = sides.commit ? `the commit ${sides.commit}` : 'the merge';
  const message = `${what} has conflicts${paths.length > 0 ? ` in ${shown.join(', ')}` : ''}`;
  return new ComitiaError('merge_conflict', message, { paths, conflicts, ...sides });
}
