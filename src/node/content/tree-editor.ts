import { ComitiaError } from '../../common/errors.js';
import type { Slices } from '../../common/slices.js';
import { type Entry, FOLDER_MODE, kindOf, type NewObject, oidInSlices } from '../../git/object-formats.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { pathError } from '../../git/path.js';
import { editTree, findEntries } from '../../git/trees.js';

/** A commit's trees are in memory until they are packed. These limits are on the folders that its paths lead through. */
const MAX_FOLDERS = 1_000_000;
const MAX_OLD_TREE_BYTES = 128 * 2 ** 20;

/**
 * It writes `body`, or else the existing object `oid`. With neither, it removes a file or a whole folder. Without a
 * `mode`, an executable file stays executable.
 */
export interface TreeEdit {
  path: string;
  body?: Buffer;
  oid?: string;
  mode?: string;
  /** The path must be free. */
  isNew?: boolean;
}

function isWrite({ body, oid }: TreeEdit): boolean {
  return body !== undefined || oid !== undefined;
}

export interface TreeEditorDeps {
  format: ObjectFormat;
  slices: Slices;
  readTree(oid: string): Promise<Buffer>;
  /** Takes an object that the new tree needs. */
  keep(oid: string, object: NewObject): void;
}

/** What a commit does to one name in a folder. */
interface Change {
  deletion?: TreeEdit;
  write?: TreeEdit;
  /** The range of the sorted edits that lie below the name. */
  inner?: { from: number; to: number };
}

/**
 * Changes one tree. It reads only the folders on the changed paths, so the size of the rest does not matter, and it has
 * only the folders of one path open at a time.
 */
export class TreeEditor {
  #edits: TreeEdit[] = [];
  #folders = 0;
  #oldTreeBytes = 0;

  constructor(readonly deps: TreeEditorDeps) {}

  async add(object: NewObject): Promise<string> {
    const oid = await oidInSlices(object, this.deps.format, this.deps.slices);
    this.deps.keep(oid, object);
    return oid;
  }

  /** Returns the ID of the new tree. Folders that the edits leave empty are removed. */
  async apply(base: string | undefined, edits: TreeEdit[]): Promise<string> {
    this.#edits = await this.deps.slices.sorted(edits, (a, b) => (a.path < b.path ? -1 : 1));
    return this.add({ type: 'tree', body: await this.#editFolder(base, 0, 0, edits.length) });
  }

  /** Returns the folder's new tree. The paths of the edits in the range all begin with the folder's `prefixLength`. */
  async #editFolder(oid: string | undefined, prefixLength: number, from: number, to: number): Promise<Buffer> {
    const { format, slices } = this.deps;
    const body = await this.#open(oid);
    const changes = new Map<string, Change>();
    for (let index = from; index < to; index++) {
      const edit = this.#edits[index] as TreeEdit;
      const slash = edit.path.indexOf('/', prefixLength);
      const name = edit.path.slice(prefixLength, slash < 0 ? undefined : slash);
      const change = changes.get(name) ?? {};
      changes.set(name, change);
      if (slash < 0) change[isWrite(edit) ? 'write' : 'deletion'] = edit;
      else change.inner = { from: change.inner?.from ?? index, to: index + 1 };
      if (slices.due) await slices.pause();
    }
    const before = await findEntries([body], format, changes, slices);
    const after = new Map<string, Entry | undefined>();
    for (const [name, change] of changes)
      after.set(name, await this.#editEntry(before.get(name), change, prefixLength + name.length + 1));
    return editTree(body, format, after, slices);
  }

  /** Deletions come first, so that one commit can put a file where a folder was, or the reverse. */
  async #editEntry(old: Entry | undefined, { deletion, write, inner }: Change, prefixLength: number) {
    if (deletion && !old) throw cannotDelete(deletion);
    let entry = deletion ? undefined : old;
    const movedFolder = write?.oid && write.mode === FOLDER_MODE ? { mode: FOLDER_MODE, oid: write.oid } : undefined;
    if (write && movedFolder && entry) throw clash(write, 'exists');
    entry = movedFolder ?? entry;
    if (inner) {
      if (entry && kindOf(entry.mode) !== 'folder') {
        const below = this.#edits.slice(inner.from, inner.to);
        const deleted = below.find((edit) => !isWrite(edit));
        throw deleted ? cannotDelete(deleted) : clash(below[0] as TreeEdit, `leads through a ${kindOf(entry.mode)}`);
      }
      const body = await this.#editFolder(entry?.oid, prefixLength, inner.from, inner.to);
      entry = body.length === 0 ? undefined : { mode: FOLDER_MODE, oid: await this.add({ type: 'tree', body }) };
    }
    if (!write || movedFolder) return entry;
    if (write.isNew && entry) throw clash(write, 'exists');
    const before = entry?.mode ?? '100644';
    if (kindOf(before) === 'folder' || kindOf(before) === 'submodule') throw clash(write, `is a ${kindOf(before)}`);
    const oid = write.body ? await this.add({ type: 'blob', body: write.body }) : (write.oid as string);
    return { mode: write.mode ?? (before === '100755' ? before : '100644'), oid };
  }

  async #open(oid: string | undefined): Promise<Buffer> {
    if (++this.#folders > MAX_FOLDERS)
      throw new ComitiaError('too_large', `the commit is over the limit of ${MAX_FOLDERS} changed folders`);
    const body = oid ? await this.deps.readTree(oid) : NO_BYTES;
    this.#oldTreeBytes += body.length;
    if (this.#oldTreeBytes <= MAX_OLD_TREE_BYTES) return body;
    throw new ComitiaError('too_large', `the changed folders' trees are over the limit of ${MAX_OLD_TREE_BYTES} bytes`);
  }
}

const NO_BYTES = Buffer.alloc(0);

function cannotDelete({ path }: TreeEdit): ComitiaError {
  return pathError('not_found', path, 'cannot be deleted: it does not exist');
}

function clash({ path }: TreeEdit, what: string): ComitiaError {
  return pathError('conflict', path, `${what}: delete that first`, 'path_clash');
}
