import { formatCommit } from '../../../git/commit-format.js';
import { formatPack, type NewObject, oidOf } from '../../../git/object-formats.js';
import { runGit } from '../../../git/run.js';
import type { ResolvingEdit } from '../../../rpc/content.js';
import { expandMoves, type WithBody } from '../edits.js';
import { TreeEditor } from '../tree-editor.js';
import type { View } from '../view.js';
import { type Conflicts, conflictError, mergeCommits } from './conflicts.js';
import { resolve } from './resolutions.js';

const NOBODY = { author: { name: 'Comitia', email: 'comitia@localhost' }, time: 0 };

export interface Attempt {
  resolutions: WithBody<ResolvingEdit>[] | undefined;
  /** Says in a conflict's error which commits were merged. */
  sides: { ours: string; theirs: string; commit?: string };
}

/** Merges trees, and collects new objects, in a view's scratch repository. */
export class Workbench {
  /** The trees of the history that the new commits take files from. */
  readonly sources = new Set<string>();
  readonly #unwritten = new Map<string, NewObject>();

  constructor(readonly view: View) {}

  addCommit(body: Buffer): string {
    const oid = oidOf({ type: 'commit', body }, this.view.format);
    this.#unwritten.set(oid, { type: 'commit', body });
    return oid;
  }

  /** Lets Git see the objects that have been added. */
  async flush(): Promise<void> {
    if (this.#unwritten.size === 0) return;
    const { view } = this;
    await runGit(view.git(['unpack-objects', '-q']), formatPack(this.#unwritten, view.format, view.slices));
    this.#unwritten.clear();
  }

  /** Git 2.39 cannot be told a merge's base, so this makes two commits that have the base as their only ancestor. */
  divergeFrom(base: string, ours: string, theirs: string): [ours: string, theirs: string] {
    const root = this.addCommit(formatCommit(base, [], { ...NOBODY, message: 'base' }));
    const side = (tree: string, message: string): string =>
      this.addCommit(formatCommit(tree, [root], { ...NOBODY, message }));
    return [side(ours, 'ours'), side(theirs, 'theirs')];
  }

  /** Returns the merged tree, and whether it had conflicts. It throws unless the resolutions cover them all. */
  async merge(
    commits: [ours: string, theirs: string],
    { resolutions, sides }: Attempt,
    { onlyIfConflicted = false } = {},
  ): Promise<{ tree: string; isResolved: boolean }> {
    const { view } = this;
    await this.flush();
    const conflicts = await mergeCommits(view, commits, new Set(resolutions?.map(({ path }) => path)));
    if (conflicts.isClean && (onlyIfConflicted || !resolutions)) return { tree: conflicts.tree, isResolved: false };
    if (!resolutions || conflicts.openCount > 0) throw await conflictError(view, conflicts, commits, sides);
    return { tree: await this.#apply(conflicts, resolutions), isResolved: true };
  }

  async #apply(conflicts: Conflicts, resolutions: WithBody<ResolvingEdit>[]): Promise<string> {
    const { format, slices } = this.view;
    const deps = { format, slices, readTree: (oid: string) => this.view.whole('tree', oid) };
    const edits = await expandMoves(await resolve(conflicts, resolutions, deps), conflicts.tree, deps);
    return new TreeEditor({ ...deps, keep: (oid, object) => this.#unwritten.set(oid, object) }).apply(
      conflicts.tree,
      edits,
    );
  }
}
