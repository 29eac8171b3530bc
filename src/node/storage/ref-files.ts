import { lstat, readdir, rm, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent, replaceFile, sync } from '../../common/files.js';
import { GitBatchProcess } from '../../git/batch-process.js';
import { zeroOid } from '../../git/object-id.js';
import { headText, packedRefsText, refPath } from '../../git/ref-formats.js';
import { foldersOf, type RefName } from '../../git/ref-name.js';
import { Draft } from '../../protocol/draft.js';
import { applyChanges, type RefChange, type RefTable } from '../../protocol/ref-table.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { Objects } from './objects.js';

const IDLE_MS = 60_000;
const SYNCS_AT_ONCE = 64;

/** A file for each ref costs about as much as 50 lines of `packed-refs`. */
function isBulk(changes: number, refs: RefTable): boolean {
  return changes >= 128 && changes * 50 >= refs.values.size;
}

/**
 * Writes a replica's refs, under its lock. Small changes go through a long-lived `git update-ref` and are synced
 * later, since the journal has them until then. The others are written as a new `packed-refs`.
 */
export class RefFiles {
  readonly #updater: GitBatchProcess;
  #prepared = false;
  readonly #unsynced = new Set<RefName>();

  constructor(
    readonly gitDir: string,
    readonly objects: Pick<Objects, 'types'>,
  ) {
    this.#updater = new GitBatchProcess({ args: ['update-ref', '--no-deref', '--stdin'], gitDir }, IDLE_MS);
  }

  /**
   * Has Git lock the refs, and check their old values and that the new ones exist. Of a change that is written as a new
   * `packed-refs`, only the last is checked.
   */
  async prepare(refs: RefTable, changes: RefChange[], { objectFormat }: ReplicaMetadata): Promise<void> {
    if (changes.length === 0) return;
    // Git cannot delete `a` and create `a/b` in one transaction.
    const before = new Draft(refs);
    const isBlocked = ([ref, oid]: RefChange): boolean => oid !== null && before.obstacleTo(ref) !== undefined;
    if (isBulk(changes.length, refs) || changes.some(isBlocked)) return this.#requireObjects(changes);
    const zero = zeroOid(objectFormat);
    const commands = changes.map(([ref, oid]) => `update ${ref} ${oid ?? zero} ${refs.values.get(ref) ?? zero}\n`);
    await this.#updater.request(`start\n${commands.join('')}prepare\n`, 2, true);
    this.#prepared = true;
    // For a deletion Git has written a new `packed-refs`, whose other refs are not in the journal, and renames it at
    // the commit. It is not left to Git to sync it: before 2.39.3, Git did so with the end still in its own buffer.
    if (changes.some(([, oid]) => oid === null)) await sync(join(this.gitDir, 'packed-refs.new')).catch(ifAbsent);
  }

  async #requireObjects(changes: RefChange[]): Promise<void> {
    const values = new Set(changes.flatMap(([, oid]) => oid ?? []));
    const missing = values.size - (await this.objects.types(values)).size;
    if (missing > 0) throw new Error(`it lacks ${missing} of the objects that the refs would point at`);
  }

  async commit(refs: RefTable, changes: RefChange[]): Promise<void> {
    if (this.#prepared) {
      this.#prepared = false;
      await this.#updater.request('commit\n', 1);
      for (const [ref] of changes) this.#unsynced.add(ref);
    } else if (changes.length > 0) {
      await this.rewrite(applyChanges(new Map(refs.values), changes));
    }
  }

  /** Ends Git, which drops what it has prepared. The next write starts it again. */
  async close(): Promise<void> {
    this.#prepared = false;
    await this.#updater.close();
  }

  setHead(head: RefName): Promise<void> {
    return replaceFile(join(this.gitDir, 'HEAD'), headText(head));
  }

  /** Makes these the refs, synced. If it is cut short, every ref has its old value or its new one. */
  async rewrite(refs: ReadonlyMap<RefName, string>): Promise<void> {
    await this.close();
    await replaceFile(join(this.gitDir, 'packed-refs'), packedRefsText(refs));
    const folder = join(this.gitDir, 'refs');
    for (const name of await readdir(folder, 'latin1')) await rm(refPath(folder, name), { recursive: true });
    await sync(folder);
    this.#unsynced.clear();
  }

  /** A power failure may leave garbage in a file that was not synced, and Git refuses to read that. */
  async dropLooseFiles(refs: Iterable<RefName>): Promise<void> {
    for (const ref of refs) {
      const path = refPath(this.gitDir, ref);
      if ((await lstat(path).catch(ifAbsent))?.isFile()) await unlink(path);
    }
  }

  /** Syncs every ref that has been committed, and its folders. */
  async sync(refs: RefTable): Promise<void> {
    if (!this.#prepared && isBulk(this.#unsynced.size, refs)) return this.rewrite(refs.values);
    const paths = [...new Set(['.', ...[...this.#unsynced].flatMap((ref) => [ref, ...foldersOf(ref)])])];
    while (paths.length > 0) {
      await Promise.all(paths.splice(0, SYNCS_AT_ONCE).map((path) => sync(refPath(this.gitDir, path)).catch(ifAbsent)));
    }
    this.#unsynced.clear();
  }
}
