import {
  type Entry,
  FOLDER_MODE,
  formatTree,
  kindOf,
  type NewObject,
  oidOf,
  type Tree,
} from '../../git/object-formats.js';
import { pathError } from '../../git/path.js';
import type { View } from './view.js';

/** A folder on the path of an edit. The subfolders in `opened` replace the entries that have the same name. */
interface Folder {
  entries: Tree;
  opened: Map<string, Folder>;
}

/** Changes one tree. It reads only the folders on the changed paths, so the size of the rest does not matter. */
export class TreeEditor {
  /** The objects that the new tree needs and the old tree does not have. */
  readonly objects = new Map<string, NewObject>();
  #root?: Folder;

  constructor(
    readonly view: Pick<View, 'format' | 'tree'>,
    readonly base: string | undefined,
  ) {}

  add(object: NewObject): string {
    const oid = oidOf(object, this.view.format);
    this.objects.set(oid, object);
    return oid;
  }

  /** Removes a file or a whole folder, and the folders that this leaves empty. */
  async remove(path: string): Promise<void> {
    const removeFrom = async (folder: Folder, [name = '', ...rest]: string[]): Promise<void> => {
      const entry = folder.entries.get(name);
      if (!entry || (rest.length > 0 && kindOf(entry.mode) !== 'folder'))
        throw pathError('not_found', path, 'cannot be deleted: it does not exist');
      if (rest.length > 0) {
        const inner = await this.#enter(folder, name);
        await removeFrom(inner, rest);
        if (inner.entries.size > 0) return;
      }
      folder.entries.delete(name);
      folder.opened.delete(name);
    };
    await removeFrom(await this.#top(), path.split('/'));
  }

  /** Without a `mode`, an executable file stays executable, and anything else becomes a regular file. */
  async write(path: string, body: Buffer, mode: string | undefined): Promise<void> {
    const names = path.split('/');
    const name = names.pop() ?? '';
    const clash = (what: string): Error => pathError('conflict', path, `${what}: delete that first`, 'path_clash');
    let folder = await this.#top();
    for (const step of names) {
      const kind = kindOf(folder.entries.get(step)?.mode ?? FOLDER_MODE);
      if (kind !== 'folder') throw clash(`leads through a ${kind}`);
      folder = await this.#enter(folder, step);
    }
    const before = folder.entries.get(name)?.mode ?? '100644';
    if (kindOf(before) === 'folder' || kindOf(before) === 'submodule') throw clash(`is a ${kindOf(before)}`);
    const oid = this.add({ type: 'blob', body });
    folder.entries.set(name, { mode: mode ?? (before === '100755' ? before : '100644'), oid });
  }

  /** Returns the ID of the new tree. */
  async finish(): Promise<string> {
    const close = ({ entries, opened }: Folder): Entry => {
      for (const [name, inner] of opened) entries.set(name, close(inner));
      return { mode: FOLDER_MODE, oid: this.add({ type: 'tree', body: formatTree(entries) }) };
    };
    return close(await this.#top()).oid;
  }

  async #top(): Promise<Folder> {
    this.#root ??= await this.#load(this.base);
    return this.#root;
  }

  async #enter({ entries, opened }: Folder, name: string): Promise<Folder> {
    const inner = opened.get(name) ?? (await this.#load(entries.get(name)?.oid));
    opened.set(name, inner);
    if (!entries.has(name)) entries.set(name, { mode: FOLDER_MODE, oid: '' });
    return inner;
  }

  async #load(oid: string | undefined): Promise<Folder> {
    return { entries: oid ? await this.view.tree(oid) : new Map(), opened: new Map() };
  }
}
