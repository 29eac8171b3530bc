import { readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import type { ListedRef } from '../git/advertisement.js';
import { Dialogue } from '../git/dialogue.js';
import type { ObjectType } from '../git/object-id.js';
import { BRANCH_PREFIX, type RefName } from '../git/ref-name.js';
import { asLines } from '../git/run.js';
import { sync } from './files.js';

export const LOOK_UP = ['cat-file', '--batch-check=%(objectname) %(objecttype)'];

const IDLE_MS = 3000;

export interface Found {
  oid: string;
  type: ObjectType;
}

export function parseFound(line: string): Found | undefined {
  const [, oid, type] = /^([0-9a-f]+) (commit|tag|tree|blob)$/.exec(line) ?? [];
  return oid ? { oid, type: type as ObjectType } : undefined;
}

export function typesOf(found: (Found | undefined)[]): Map<string, ObjectType> {
  return new Map(found.flatMap((object) => (object ? [[object.oid, object.type]] : [])));
}

/**
 * A replica's objects. They are closed: whatever an object refers to is there too. That holds because they arrive
 * only as whole packs whose links Git has checked, and none is ever deleted. So an object that exists is complete,
 * and no write has to walk the history.
 */
export class Objects {
  readonly packFolder: string;
  readonly #lookUp: Dialogue;
  readonly #peeled = new Map<string, string>();

  constructor(gitDir: string) {
    this.packFolder = join(gitDir, 'objects/pack');
    this.#lookUp = new Dialogue({ args: LOOK_UP, gitDir }, IDLE_MS);
  }

  /** No revision may hold a line break. */
  async find(revisions: string[]): Promise<(Found | undefined)[]> {
    if (revisions.length === 0) return [];
    return (await this.#lookUp.ask(asLines(revisions), revisions.length)).map(parseFound);
  }

  /** `total` is the number of refs in the repository, which bounds what is remembered. */
  async peel(refs: [RefName, string][], total: number): Promise<ListedRef[]> {
    if (this.#peeled.size > 2 * total) this.#peeled.clear();
    const tags = refs.filter(([ref]) => ref !== 'HEAD' && !ref.startsWith(BRANCH_PREFIX));
    const peeled = new Map(tags.map(([, oid]) => [oid, this.#peeled.get(oid)]));
    const unknown = [...peeled.keys()].filter((oid) => !peeled.get(oid));
    const found = await this.find(unknown.map((oid) => `${oid}^{}`));
    for (const [index, oid] of unknown.entries()) {
      const target = found[index]?.oid;
      if (!target) throw new Error(`the object ${oid} is gone`);
      peeled.set(oid, target);
      this.#peeled.set(oid, target);
    }
    return refs.map(([ref, oid]) => ((peeled.get(oid) ?? oid) === oid ? [ref, oid] : [ref, oid, peeled.get(oid)]));
  }

  /** Names without a suffix. */
  async packs(folder = this.packFolder): Promise<string[]> {
    return (await readdir(folder)).flatMap((name) => /^(pack-[0-9a-f]+)\.idx$/.exec(name)?.[1] ?? []);
  }

  /** Moves in the packs of `folder`, which Git has synced. Git sees a pack once its index is there. */
  async admit(folder: string): Promise<string[]> {
    const packs = await this.packs(folder);
    for (const suffix of ['pack', 'idx']) {
      for (const pack of packs)
        await rename(join(folder, `${pack}.${suffix}`), join(this.packFolder, `${pack}.${suffix}`));
    }
    await sync(this.packFolder);
    return packs;
  }

  close(): Promise<void> {
    return this.#lookUp.close();
  }
}
