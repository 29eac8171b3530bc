import { lstat, readdir, rm, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent, replaceFile, sync } from '../../common/files.js';
import { Slices } from '../../common/slices.js';
import { GitBatchProcess } from '../../git/batch-process.js';
import { zeroOid } from '../../git/object-id.js';
import { headText, refPath } from '../../git/ref-formats.js';
import { foldersOf, type RefName } from '../../git/ref-name.js';
import { Draft } from '../../protocol/draft.js';
import type { RefChange, RefTable } from '../../protocol/ref-table.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { Objects } from './objects.js';
import { packedRefsPieces } from './packed-refs.js';

const IDLE_MS = 60_000;
const SYNCS_AT_ONCE = 64;

/** Whether it is cheaper to rewrite `packed-refs`. A loose ref file costs about as much as 50 of its lines. */
function isBulk(changes: number, refs: RefTable): boolean {
  return changes >= 128 && changes * 50 >= refs.values.size;
}

/**
 * Writes a replica's refs, under the replica's lock. Small changes go through a long-lived `git update-ref`, and are
 * synced later, since the journal has them until then. Large changes are written as a new `packed-refs`.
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
   * Has Git lock the refs, check their old values, and check that the new objects exist. For a change that will be
   * written as a new `packed-refs`, it checks only that the new objects exist.
   */
  async prepare(refs: RefTable, changes: RefChange[], { objectFormat }: ReplicaMetadata): Promise<void> {
    if (changes.length === 0) return;
    if (isBulk(changes.length, refs)) return this.#requireObjects(changes);
    const slices = new Slices();
    // Git cannot delete `a` and create `a/b` in one transaction.
    const before = new Draft(refs);
    const isBlocked = ([ref, oid]: RefChange): boolean => oid !== null && before.obstacleTo(ref) !== undefined;
    if ((await slices.map(changes, isBlocked)).includes(true)) return this.#requireObjects(changes);
    const zero = zeroOid(objectFormat);
    const commands = await slices.map(
      changes,
      ([ref, oid]) => `update ${ref} ${oid ?? zero} ${refs.values.get(ref) ?? zero}\n`,
    );
    await this.#updater.request(`start\n${commands.join('')}prepare\n`, 2, true);
    this.#prepared = true;
    // For a deletion, Git has written a new `packed-refs`, which it renames at the commit. The journal does not have
    // the other refs in that file, so the file must be synced now. Git cannot be trusted with that: before 2.39.3, it
    // synced the file while the last bytes were still in its own buffer.
    if (changes.some(([, oid]) => oid === null)) await sync(join(this.gitDir, 'packed-refs.new')).catch(ifAbsent);
  }

  async #requireObjects(changes: RefChange[]): Promise<void> {
    const values = new Set<string>();
    await new Slices().forEach(changes, ([, oid]) => oid !== null && values.add(oid));
    const missing = values.size - (await this.objects.types(values)).size;
    if (missing > 0) throw new Error(`it lacks ${missing} of the objects that the refs would point at`);
  }

  /** `refs` already has the changes. */
  async commit(refs: RefTable, changes: RefChange[]): Promise<void> {
    if (this.#prepared) {
      this.#prepared = false;
      await this.#updater.request('commit\n', 1);
      for (const [ref] of changes) this.#unsynced.add(ref);
    } else if (changes.length > 0) {
      await this.rewrite(refs.values);
    }
  }

  /** Ends the Git process, which abandons any transaction that it has prepared. The next write starts a new process. */
  async close(): Promise<void> {
    this.#prepared = false;
    await this.#updater.close();
  }

  setHead(head: RefName): Promise<void> {
    return replaceFile(join(this.gitDir, 'HEAD'), headText(head));
  }

  /**
   * Replaces all refs with `refs`, and syncs them. After a crash, each ref has either its old value or its new value.
   */
  async rewrite(refs: ReadonlyMap<RefName, string>): Promise<void> {
    await this.close();
    await replaceFile(join(this.gitDir, 'packed-refs'), packedRefsPieces(refs));
    const folder = join(this.gitDir, 'refs');
    for (const name of await readdir(folder, 'latin1')) await rm(refPath(folder, name), { recursive: true });
    await sync(folder);
    this.#unsynced.clear();
  }

  /**
   * Deletes the files of these refs before a replay. A power cut may have left garbage in them, which Git cannot read.
   */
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
