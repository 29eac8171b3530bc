import { mkdir, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent, replaceFile } from '../../common/files.js';
import { Slices } from '../../common/slices.js';
import type { LfsPointer } from '../../git/lfs-pointer.js';
import { lfsPointersIn } from '../../git/lfs-scan.js';
import { lineChunks } from '../../git/line-chunks.js';
import type { ObjectType } from '../../git/object-id.js';
import { asLines, isGitRefusal, runGit, streamGit } from '../../git/run.js';
import { COMMIT_GRAPH, LOOK_UP, type Objects, parseFound } from './objects.js';
import { borrowing } from './scratch.js';

const SEND_PACK = ['pack-objects', '--stdout', '--delta-base-offset', '-q'];
const PACK_OWN = ['pack-objects', '--revs', '--local', '--non-empty', '--delta-base-offset', '-q'];
const REPACK = ['pack-objects', '--non-empty', '--delta-base-offset', '--threads=1', '--window-memory=128m', '-q'];
/** This file holds the last generation at which the replica was known to have no unreachable objects. */
const PRUNED = 'comitia-pruned';

/**
 * The Git commands and file operations behind one replica's quarantines, transfers and repacks. It makes no decisions,
 * so the simulator can replace it and still run the code that does. Each `gitDir` is a scratch repository. A revision
 * is an object ID, which a leading `^` excludes together with everything that it reaches.
 */
export class Packer {
  readonly #path: string;
  readonly #objects: Objects;

  constructor(path: string, objects: Objects) {
    this.#path = path;
    this.#objects = objects;
  }

  /** The types of those objects that `gitDir` has or borrows. */
  async typesIn(gitDir: string, oids: string[], signal: AbortSignal): Promise<Map<string, ObjectType>> {
    const types = new Map<string, ObjectType>();
    const lines = await runGit({ args: LOOK_UP, gitDir, signal }, lineChunks(oids));
    await new Slices(signal).forEach(lines, (line) => {
      const found = parseFound(line);
      if (found) types.set(found.oid, found.type);
    });
    return types;
  }

  /** Whether `gitDir` has or borrows every object that the revisions reach. */
  async isConnected(gitDir: string, revisions: string[]): Promise<boolean> {
    const args = ['rev-list', '--objects', '--quiet', '--stdin'];
    try {
      await runGit({ args, gitDir, walksTrees: true }, lineChunks(revisions));
      return true;
    } catch (error) {
      if (!isGitRefusal(error)) throw error;
      return false;
    }
  }

  /** Packs the objects of `gitDir` itself that the revisions reach. Returns the folder that holds the new pack. */
  async packOwn(gitDir: string, revisions: string[]): Promise<string> {
    const folder = join(gitDir, 'accepted');
    await mkdir(folder, { recursive: true });
    const args = [...PACK_OWN, join(folder, 'pack')];
    await runGit({ args, gitDir, env: borrowing([this.#path]), walksTrees: true }, lineChunks(revisions));
    return folder;
  }

  lfsPointers(revisions: string[], signal: AbortSignal): AsyncIterable<LfsPointer> {
    return lfsPointersIn({ gitDir: this.#path, signal }, revisions);
  }

  /** A thin pack of the replica's objects that the revisions reach. */
  streamRevisions(revisions: Iterable<string>, signal: AbortSignal): AsyncGenerator<Buffer> {
    const args = [...SEND_PACK, '--revs', '--thin'];
    return streamGit({ args, gitDir: this.#path, signal, walksTrees: true }, lineChunks(revisions));
  }

  /**
   * A pack of every object of the replica but those in the packs `except`. It reuses the stored deltas. It comes from a listing rather than a walk,
   * because with a bitmap Git would leave out unreachable objects even if told to keep them.
   */
  async *streamEveryObject(signal: AbortSignal, except: string[] = []): AsyncGenerator<Buffer> {
    const gitDir = this.#path;
    const args = ['cat-file', '--batch-all-objects', '--unordered', '--buffer', '--batch-check=%(objectname)'];
    let isComplete = false;
    const listing = async function* (): AsyncGenerator<Buffer> {
      yield* streamGit({ args, gitDir, signal });
      isComplete = true;
    };
    for await (const chunk of streamGit(
      { args: [...SEND_PACK, '--window=0', ...except.map((name) => `--keep-pack=${name}.pack`)], gitDir, signal },
      listing(),
    )) {
      if (!isComplete) throw new Error('Git could not list the objects');
      yield chunk;
    }
  }

  /** Checks the links between objects but not their format: the cluster has accepted them, perhaps under laxer rules. */
  async indexPeerPack(gitDir: string, pack: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
    const args = ['index-pack', '--stdin', '--fix-thin', '--check-self-contained-and-connected'];
    await runGit({ args, gitDir, signal }, pack).catch((error: unknown) => {
      const buildsOnTheReplica = isGitRefusal(error) && error.exit.code === 1;
      if (!buildsOnTheReplica) throw error;
    });
  }

  /** Moves every pack of one scratch repository into another. */
  async movePacks(from: string, to: string): Promise<void> {
    for (const file of await readdir(join(from, 'objects/pack')))
      await rename(join(from, 'objects/pack', file), join(to, 'objects/pack', file));
  }

  /** Packs all that the refs of `gitDir` reach, with a bitmap and a commit graph. Returns the names of the new packs. */
  async packReachable(gitDir: string, signal: AbortSignal): Promise<string[]> {
    const packs = await packWithBitmap(gitDir, signal);
    await runGit({ args: ['commit-graph', 'write', '--reachable', '--no-progress'], gitDir, signal });
    return packs;
  }

  /** Packs the objects that the revisions reach. Returns the names of the new packs. */
  packRevisions(gitDir: string, revisions: string[], signal: AbortSignal): Promise<string[]> {
    return repackIn(gitDir, ['--revs'], revisions, signal);
  }

  /** Packs the objects that are in `packs` and not in `except`. Returns the names of the new packs. */
  packDifference(gitDir: string, packs: string[], except: string[], signal: AbortSignal): Promise<string[]> {
    const listing = [...packs, ...except.map((name) => `^${name}`)].map((name) => `${name}.pack`);
    return repackIn(gitDir, ['--stdin-packs'], listing, signal);
  }

  /** Replaces the replica's bitmap and commit graph with those that `packReachable` has made for these packs. A shared pack keeps its bitmap. */
  async replaceIndexes(gitDir: string, packs: string[], shared: string[]): Promise<void> {
    const objects = this.#objects;
    // Git uses only one bitmap, and warns if it finds a second.
    for (const name of await objects.bitmapped())
      if (!shared.includes(name)) await rm(join(objects.packFolder, `${name}.bitmap`));
    await rm(join(this.#path, COMMIT_GRAPH), { force: true });
    for (const file of [COMMIT_GRAPH, ...packs.map((name) => `objects/pack/${name}.bitmap`)]) {
      await rename(join(gitDir, file), join(this.#path, file)).catch(ifAbsent);
    }
  }

  /** The size of the index of one of the replica's packs, or 0 if the pack has gone. */
  async indexBytes(pack: string): Promise<number> {
    return (await stat(join(this.#objects.packFolder, `${pack}.idx`)).catch(ifAbsent))?.size ?? 0;
  }

  /** The size of each of these packs, or 0 if it has gone. They are the replica's, or else those of `gitDir`. */
  packSizes(packs: string[], gitDir = this.#path): Promise<number[]> {
    const sizeOf = async (name: string): Promise<number> =>
      (await stat(join(gitDir, `objects/pack/${name}.pack`)).catch(ifAbsent))?.size ?? 0;
    return Promise.all(packs.map(sizeOf));
  }

  async packBytes(packs: string[], gitDir?: string): Promise<number> {
    return (await this.packSizes(packs, gitDir)).reduce((sum, size) => sum + size, 0);
  }

  /** Whether `tips` reach all that `others` reach. The replica must have them all. In doubt the answer is no. */
  async reaches(tips: Iterable<string>, others: string[], signal: AbortSignal): Promise<boolean> {
    const revisions = others.concat(await new Slices(signal).map(tips, (oid) => `^${oid}`));
    const args = ['rev-list', '--objects', '--max-count=1', '--stdin'];
    for await (const _ of streamGit({ args, gitDir: this.#path, signal, walksTrees: true }, lineChunks(revisions)))
      return false;
    return true;
  }

  /** Whether the replica is known to have had no unreachable objects at this generation. */
  async isPrunedAt(generation: number): Promise<boolean> {
    return (
      (await readFile(join(this.#path, PRUNED), 'latin1').catch(ifAbsent)) ===
      `${generation}
`
    );
  }

  /** Records the generation for `isPrunedAt`, or forgets it. */
  setPrunedAt(generation: number | undefined): Promise<void> {
    const marker = join(this.#path, PRUNED);
    return generation === undefined
      ? rm(marker, { force: true })
      : replaceFile(
          marker,
          `${generation}
`,
        );
  }
}

/** Packs all that the refs of a scratch repository reach. Returns the names of the new packs. */
export function packWithBitmap(gitDir: string, signal: AbortSignal): Promise<string[]> {
  return repackIn(gitDir, ['--all', '--write-bitmap-index'], [], signal);
}

async function repackIn(gitDir: string, options: string[], input: string[], signal: AbortSignal): Promise<string[]> {
  const args = [...REPACK, ...options, join(gitDir, 'objects/pack/pack')];
  return (await runGit({ args, gitDir, signal, walksTrees: true }, asLines(input))).map((id) => `pack-${id}`);
}
