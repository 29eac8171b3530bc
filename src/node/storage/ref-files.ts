import { lstat, mkdir, readdir, rename, rm, unlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { forEachAtOnce } from '../../common/async.js';
import { ifAbsent, replaceFile, sync } from '../../common/files.js';
import { headText, refPath } from '../../git/ref-formats.js';
import { foldersOf, type RefName } from '../../git/ref-name.js';
import { packedRefsPieces } from './packed-refs.js';

const FILES_AT_ONCE = 4;
/** Writing and syncing a file costs about as much as writing this many lines of `packed-refs`. */
const LINES_PER_FILE = 1000;

/** Writes a replica's refs, under the replica's lock. Every method syncs what it has written. */
export class RefFiles {
  constructor(readonly gitDir: string) {}

  /**
   * Brings the refs that have `changed` to their values in `refs`: as loose files if they are few among many, and
   * otherwise as a new `packed-refs`. After a crash, each ref has either its old value or its new value.
   */
  async update(refs: ReadonlyMap<RefName, string>, changed: ReadonlySet<RefName>): Promise<void> {
    if (changed.size === 0) return;
    const isFew = changed.size * LINES_PER_FILE < refs.size && [...changed].every((ref) => refs.has(ref));
    if (!isFew || !(await this.#writeLoose(refs, changed))) await this.rewrite(refs);
  }

  /** Returns false if a file could not be written, for example because an empty folder has the ref's name. */
  async #writeLoose(refs: ReadonlyMap<RefName, string>, changed: ReadonlySet<RefName>): Promise<boolean> {
    const path = (name: string): Buffer => refPath(this.gitDir, name);
    const write = async (ref: RefName): Promise<void> => {
      await mkdir(path(ref.slice(0, ref.lastIndexOf('/'))), { recursive: true });
      await writeFile(path(`${ref}.lock`), `${refs.get(ref)}\n`, { flush: true });
      await rename(path(`${ref}.lock`), path(ref));
    };
    const failures: unknown[] = [];
    await forEachAtOnce([...changed], FILES_AT_ONCE, (ref) => write(ref).catch((error) => failures.push(error)));
    if (failures.length > 0) return false;
    const folders = new Set([...changed].flatMap((ref) => [...foldersOf(ref)]));
    await forEachAtOnce([...folders], FILES_AT_ONCE, (folder) => sync(path(folder)));
    return true;
  }

  setHead(head: RefName): Promise<void> {
    return replaceFile(join(this.gitDir, 'HEAD'), headText(head));
  }

  /** Replaces all refs with `refs`. After a crash, each ref has either its old value or its new value. */
  async rewrite(refs: ReadonlyMap<RefName, string>): Promise<void> {
    await replaceFile(join(this.gitDir, 'packed-refs'), packedRefsPieces(refs));
    const folder = join(this.gitDir, 'refs');
    for (const name of await readdir(folder, 'latin1')) await rm(refPath(folder, name), { recursive: true });
    await sync(folder);
  }

  /**
   * Deletes the files of these refs before a replay. Older releases synced them late, so a power cut may have left
   * garbage in them, which Git cannot read.
   */
  async dropLooseFiles(refs: Iterable<RefName>): Promise<void> {
    for (const ref of refs) {
      const path = refPath(this.gitDir, ref);
      if ((await lstat(path).catch(ifAbsent))?.isFile()) await unlink(path);
    }
  }
}
