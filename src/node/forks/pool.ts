import { link, mkdir, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { ignore } from '../../common/async.js';
import { ifAbsent, linkOnce, replaceFile, sync, writeSynced } from '../../common/files.js';
import type { LfsPointer } from '../../git/lfs-pointer.js';
import { lfsPointersIn } from '../../git/lfs-scan.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { fileEndsWithItsHash } from '../../git/pack.js';
import { LfsFiles, type StagedLfsObject } from '../lfs/files.js';
import { packWithBitmap } from '../storage/packer.js';
import { initScratch, type Scratch } from '../storage/scratch.js';
import { keepFileText, keyOf, readSharedPack, type SharedPack } from '../storage/shared-pack.js';

/** A hundred forks that are verified or copied one after another have their common pack read once. */
const SOUND_FOR_MS = 600_000;
const SWEPT_AT_ONCE = 200;

export type Pooled = SharedPack & { bytes: number };

/** What the rest of the node needs of the pool. The simulator implements it in memory. */
export type PackPool = Pick<Pool, 'find' | 'linkInto' | 'create' | 'isSound' | 'lfsFiles' | 'addLfsFiles'>;

/**
 * The node's shared packs, each in a bare repository of its own that is named after its key, together with the LFS files
 * that it points to. It is only a cache: a replica has its own links, and a pack that no replica links to is removed.
 */
export class Pool {
  readonly #folder: string;
  readonly #soundAt = new Map<string, number>();
  #unswept: string[] = [];

  constructor(
    dir: string,
    readonly scratch: Scratch,
    readonly logger: Logger,
  ) {
    this.#folder = join(dir, 'shared');
  }

  async find(key: string): Promise<Pooled | undefined> {
    const folder = this.#packFolder(key);
    const name = (await readdir(folder).catch(ifAbsent))?.find((file) => file.endsWith('.pack'))?.replace('.pack', '');
    const pack = name && (await readSharedPack(folder, name));
    const stats = pack && (await stat(join(folder, `${name}.pack`)).catch(ifAbsent));
    return pack && stats ? { ...pack, bytes: stats.size } : undefined;
  }

  /** Gives a scratch repository links to the pack, which keep it in the pool. Returns false if it has gone. */
  async linkInto({ key, name }: SharedPack, gitDir: string): Promise<boolean> {
    const linkFile = (suffix: string): Promise<void> =>
      linkOnce(join(this.#packFolder(key), `${name}.${suffix}`), join(gitDir, 'objects/pack', `${name}.${suffix}`));
    // This also fails once the file has as many links as the file system allows. A new pack then takes its place.
    if (!(await linkFile('pack').then(() => true, ignore))) return false;
    await Promise.all([linkFile('keep'), linkFile('idx'), linkFile('bitmap').catch(ifAbsent)]);
    return true;
  }

  /** Packs what the tips reach in the repository `from`, adds the pack to the pool, and links it into `into`. */
  create(
    tips: string[],
    objectFormat: ObjectFormat,
    { from, into }: { from: string; into: string },
    signal: AbortSignal,
  ): Promise<Pooled> {
    const key = keyOf(tips);
    const refs = tips.map((oid): [string, string] => [`refs/shared/${oid}`, oid]);
    return this.scratch.withPath(async (gitDir) => {
      await initScratch(gitDir, { objectFormat, borrows: [from], refs });
      const [name = ''] = await packWithBitmap(gitDir, signal);
      const folder = join(gitDir, 'objects/pack');
      await rm(join(gitDir, 'objects/info/alternates'));
      await writeSynced(join(folder, `${name}.keep`), keepFileText(tips), 0o444);
      await Promise.all([
        sync(folder),
        sync(join(gitDir, 'config')),
        sync(join(gitDir, 'HEAD')),
        rm(join(gitDir, 'packed-refs')),
      ]);
      for (const file of await readdir(folder)) await link(join(folder, file), join(into, 'objects/pack', file));
      await mkdir(this.#folder, { recursive: true });
      await this.#remove(key);
      await rename(gitDir, join(this.#folder, key)).catch(ignore);
      this.#soundAt.set(key, performance.now());
      return { key, name, tips, bytes: (await stat(join(into, 'objects/pack', `${name}.pack`))).size };
    });
  }

  /** Reads the pack and its indexes, unless they were sound a short while ago. A damaged pack leaves the pool. */
  async isSound(key: string, format: ObjectFormat, { isSuspect = false } = {}): Promise<boolean> {
    if (!isSuspect && performance.now() - (this.#soundAt.get(key) ?? -Infinity) < SOUND_FOR_MS) return true;
    const folder = this.#packFolder(key);
    const files = await readdir(folder).catch(ifAbsent);
    for (const file of files?.filter((name) => !name.endsWith('.keep')) ?? []) {
      if (await fileEndsWithItsHash(join(folder, file), format).catch(ignore)) continue;
      this.logger.error({ path: join(folder, file) }, 'a shared pack is damaged');
      await this.#remove(key);
      return false;
    }
    if (files) this.#soundAt.set(key, performance.now());
    return files !== undefined;
  }

  /** The files that the pool has of these objects. With `verify`, each is read, and a damaged file leaves the pool. */
  async lfsFiles(key: string, objects: LfsPointer[], { verify = false } = {}): Promise<StagedLfsObject[]> {
    const files = new LfsFiles(join(this.#folder, key));
    const found: StagedLfsObject[] = [];
    for (const object of objects) {
      if (!(await files.has(object))) continue;
      if (verify && (await files.verify(object))) await files.remove(object.oid);
      else found.push(files.staged(object));
    }
    return found;
  }

  /** Keeps those of the files that the pack points to, and so no file that only some of its forks may have. */
  async addLfsFiles({ key, tips }: SharedPack, staged: StagedLfsObject[], signal: AbortSignal): Promise<void> {
    const gitDir = join(this.#folder, key);
    const list = join(gitDir, 'lfs-pointers');
    const known = await readFile(list, 'latin1').catch(ifAbsent);
    const oids = new Set(known?.split('\n'));
    if (known === undefined) {
      for await (const { oid } of lfsPointersIn({ gitDir, signal }, tips)) oids.add(oid);
      await replaceFile(list, [...oids].join('\n'));
    }
    await new LfsFiles(gitDir).admit(staged.filter(({ oid }) => oids.has(oid)));
  }

  /** Looks at some of the packs, and removes those that nothing links to. */
  async sweep(): Promise<void> {
    if (this.#unswept.length === 0) this.#unswept = (await readdir(this.#folder).catch(ifAbsent)) ?? [];
    for (const key of this.#unswept.splice(-SWEPT_AT_ONCE)) {
      const pack = (await readdir(this.#packFolder(key)).catch(ifAbsent))?.find((file) => file.endsWith('.pack'));
      const stats = pack && (await stat(join(this.#packFolder(key), pack)).catch(ifAbsent));
      if (!stats || stats.nlink === 1) await this.#remove(key);
    }
  }

  /** It goes in one step. A fork that was about to link to it fails on this node, and is staged again. */
  #remove(key: string): Promise<void> {
    this.#soundAt.delete(key);
    return this.scratch.withPath(async (path) => {
      await mkdir(dirname(path), { recursive: true });
      await rename(join(this.#folder, key), path).catch(ifAbsent);
    });
  }

  #packFolder(key: string): string {
    return join(this.#folder, key, 'objects/pack');
  }
}
