import { foldersOf, type RefName } from '../git/ref-name.js';
import type { RefChange, RefTable } from './ref-table.js';

/** Tentative changes on top of a ref table, which stays unchanged. */
export class Draft {
  readonly #changed = new Map<RefName, string | undefined>();
  /** How many refs each folder has gained. */
  readonly #folders = new Map<string, number>();

  constructor(readonly base: RefTable) {}

  get(ref: RefName): string | undefined {
    return this.#changed.has(ref) ? this.#changed.get(ref) : this.base.values.get(ref);
  }

  set(ref: RefName, oid: string | undefined): void {
    const step = Number(oid !== undefined) - Number(this.get(ref) !== undefined);
    for (const folder of step === 0 ? [] : foldersOf(ref)) {
      this.#folders.set(folder, (this.#folders.get(folder) ?? 0) + step);
    }
    if (oid === this.base.values.get(ref)) this.#changed.delete(ref);
    else this.#changed.set(ref, oid);
  }

  /** Git cannot hold both `a` and `a/b`. Returns the ref, or the folder with a final slash, that is in the way. */
  obstacleTo(ref: RefName): string | undefined {
    if (this.base.countBelow(ref) + (this.#folders.get(ref) ?? 0) > 0) return `${ref}/`;
    for (const folder of foldersOf(ref)) if (this.get(folder) !== undefined) return folder;
    return undefined;
  }

  /** Each ref's net change. */
  *changes(): Generator<RefChange> {
    for (const [ref, oid] of this.#changed) yield [ref, oid ?? null];
  }
}
