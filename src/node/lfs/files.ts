import { hash, randomUUID } from 'node:crypto';
import { type FileHandle, link, mkdir, open, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { crc32 } from 'node:zlib';
import { forEachAtOnce } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { ifAbsent, sync, writeSynced } from '../../common/files.js';
import { LFS_OID, type LfsPointer } from '../../git/lfs-pointer.js';
import { BLOCK_BYTES, CHECKSUM_BYTES, checksumsLength, Digester, seedOf } from './checksums.js';

/** An object that has been checked and synced, and is not in a replica yet. Only a large one has `checksums`. */
export interface StagedLfsObject extends LfsPointer {
  paths: Partial<Record<Kind, string>>;
}

const KINDS = ['checksums', 'objects'] as const;
type Kind = (typeof KINDS)[number];

const AT_ONCE = 8;

/**
 * The files of a replica's LFS objects, in the layout of git-lfs. A file here means nothing by itself: which objects
 * the repository has is voted state.
 */
export class LfsFiles {
  constructor(readonly gitDir: string) {}

  /** Links objects into the replica, whose folder must exist, and syncs them. A file of the same name is replaced. */
  async admit(objects: StagedLfsObject[]): Promise<void> {
    const folders = new Set<string>();
    await forEachAtOnce(
      [...new Map(objects.map((object) => [object.oid, object])).values()],
      AT_ONCE,
      async (object) => {
        for (const kind of KINDS) {
          const from = object.paths[kind];
          if (!from) continue;
          const to = this.#path(kind, object.oid);
          await this.#inFolder(to, () => linkOver(from, to));
          // A folder that was there already may have been made by a call that has not synced it.
          for (let path = to; path.length > this.gitDir.length; path = dirname(path)) folders.add(dirname(path));
        }
      },
    );
    await forEachAtOnce([...folders], AT_ONCE, sync);
  }

  /** Describes the files of an object that is here, so that another replica can `admit` them. */
  staged(object: LfsPointer): StagedLfsObject {
    const { oid, size } = object;
    const checksums = checksumsLength(object) > 0 ? this.#path('checksums', oid) : undefined;
    return { oid, size, paths: { objects: this.#path('objects', oid), checksums } };
  }

  /** Whether the object has a file of the right size. It reads nothing. */
  async has({ oid, size }: LfsPointer): Promise<boolean> {
    return (await this.sizeOf(oid)) === size;
  }

  async sizeOf(oid: string): Promise<number | undefined> {
    return (await stat(this.#path('objects', oid)).catch(ifAbsent))?.size;
  }

  /** Reads the whole object, and says what is wrong with it, if anything. It renews checksums that are wrong. */
  async verify(object: LfsPointer, signal?: AbortSignal): Promise<string | undefined> {
    const digester = new Digester(object);
    try {
      for await (const block of this.#blocks(object, 0, object.size, signal)) digester.add(block);
    } catch (error) {
      if (error instanceof ComitiaError && error.details.reason === 'lfs_damaged') return error.message;
      throw error;
    }
    const mismatch = digester.mismatch();
    if (mismatch) return damaged(object, mismatch).message;
    if (checksumsLength(object) > 0) await this.#renewChecksums(object, digester.checksums());
    return undefined;
  }

  /** Yields the bytes from `start` up to `end`. It throws, with the reason `lfs_damaged`, before any that are damaged. */
  async *read(object: LfsPointer, start: number, end: number, signal?: AbortSignal): AsyncGenerator<Buffer> {
    const { oid } = object;
    const checksums = checksumsLength(object) > 0 && (await this.#checksums(object, signal));
    let index = Math.floor(start / BLOCK_BYTES);
    for await (const block of this.#blocks(object, index * BLOCK_BYTES, end, signal)) {
      const at = index * BLOCK_BYTES;
      const isIntact = checksums
        ? crc32(block, seedOf(oid, index)) === checksums.readUInt32BE(index * CHECKSUM_BYTES)
        : hash('sha256', block) === oid;
      if (!isIntact) throw damaged(object, `the block at byte ${at} fails its checksum`);
      yield block.subarray(Math.max(0, start - at), end - at);
      index++;
    }
  }

  async remove(oid: string): Promise<void> {
    for (const kind of KINDS) await rm(this.#path(kind, oid), { force: true });
  }

  /** Yields the ID of each object that has a file, in order. */
  async *list(folder = join(this.gitDir, 'lfs/objects'), depth = 2): AsyncGenerator<string> {
    for (const name of ((await readdir(folder).catch(ifAbsent)) ?? []).sort()) {
      if (depth > 0) yield* this.list(join(folder, name), depth - 1);
      else if (LFS_OID.test(name)) yield name;
    }
  }

  #path(kind: Kind, oid: string): string {
    if (!LFS_OID.test(oid)) throw new ComitiaError('invalid', 'an LFS object ID has 64 hexadecimal digits');
    return join(this.gitDir, 'lfs', kind, oid.slice(0, 2), oid.slice(2, 4), oid);
  }

  /** Runs `create`, and makes the folders above `path` if it needs them. It never brings a removed replica back. */
  async #inFolder(path: string, create: () => Promise<void>): Promise<void> {
    await create().catch(async (error: NodeJS.ErrnoException) => {
      const folder = dirname(path);
      if (error.code !== 'ENOENT' || folder.length <= this.gitDir.length) throw error;
      await this.#inFolder(folder, () => mkdir(folder).catch(ifExists));
      await create();
    });
  }

  /** Yields whole blocks, beginning with the one at `start`, until `end` is covered. */
  async *#blocks(object: LfsPointer, start: number, end: number, signal?: AbortSignal): AsyncGenerator<Buffer> {
    let file: FileHandle | undefined;
    try {
      file = await open(this.#path('objects', object.oid)).catch(ifAbsent);
      if (!file) throw damaged(object, 'its file is missing');
      const { size } = await file.stat();
      if (size !== object.size) throw damaged(object, `it has ${size} bytes instead of ${object.size}`);
      for (let at = start; at < end; at += BLOCK_BYTES) {
        signal?.throwIfAborted();
        const block = Buffer.allocUnsafe(Math.min(BLOCK_BYTES, size - at));
        yield block.subarray(0, (await file.read(block, 0, block.length, at)).bytesRead);
      }
    } catch (error) {
      throw (error as NodeJS.ErrnoException).code === 'EIO' ? damaged(object, 'the disk cannot read it') : error;
    } finally {
      await file?.close();
    }
  }

  /** Makes the checksums again if they are gone, as after someone has copied only `lfs/objects`. */
  async #checksums(object: LfsPointer, signal: AbortSignal | undefined): Promise<Buffer> {
    const path = this.#path('checksums', object.oid);
    const found = await readFile(path).catch(ifAbsent);
    if (found?.length === checksumsLength(object)) return found;
    const fault = await this.verify(object, signal);
    if (fault) throw new ComitiaError('unavailable', fault, { reason: 'lfs_damaged' });
    return readFile(path);
  }

  async #renewChecksums({ oid }: LfsPointer, checksums: Buffer): Promise<void> {
    const path = this.#path('checksums', oid);
    if ((await readFile(path).catch(ifAbsent))?.equals(checksums)) return;
    const draft = `${path}.${randomUUID()}`;
    await this.#inFolder(draft, () => writeSynced(draft, checksums));
    await rename(draft, path);
  }
}

function damaged({ oid }: LfsPointer, why: string): ComitiaError {
  return new ComitiaError('unavailable', `its copy of the LFS object ${oid} is damaged: ${why}`, {
    reason: 'lfs_damaged',
  });
}

function ifExists(error: NodeJS.ErrnoException): void {
  if (error.code !== 'EEXIST') throw error;
}

/** Makes a hard link. A file that is in its way may be damaged, and is replaced in one step. */
async function linkOver(from: string, to: string): Promise<void> {
  await link(from, to).catch(async (error: NodeJS.ErrnoException) => {
    ifExists(error);
    const draft = `${from}.${randomUUID()}`;
    await link(from, draft);
    // Renaming does nothing if both names are links to one file already.
    await rename(draft, to).finally(() => rm(draft, { force: true }));
  });
}
