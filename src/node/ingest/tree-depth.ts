/**
 * Limits how deep folders nest. `git index-pack` does not check that, and newer Git cannot clone a tree that is too
 * deep.
 */

import { readFileSync, statSync } from 'node:fs';
import { mkdir, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { PassThrough, Readable } from 'node:stream';
import { reading } from '../../common/byte-reader.js';
import { parseCommit } from '../../git/commit-format.js';
import { IndexedPack } from '../../git/indexed-pack.js';
import { isOid, type ObjectFormat } from '../../git/object-id.js';
import { streamGit } from '../../git/run.js';
import { LOOK_UP, parseFound } from '../storage/objects.js';
import { borrowing } from '../storage/scratch.js';
import { DepthWalk, TREES_AT_ONCE, type TreeDepths } from './depth-walk.js';
import type { Quarantine } from './quarantine.js';

/** The trees of a pack within both limits are read in this process, which costs less than starting Git. */
const SMALL = { objects: 2000, bytes: 4 * 2 ** 20 };

/** The one pack of a quarantine. */
export interface NewPack {
  quarantine: Quarantine;
  name: string;
  format: ObjectFormat;
  /**
   * How many objects the client sent. Any later objects are the replica's own, which Git added to complete a thin pack.
   */
  count: number;
}

export function readIndexedPack({ quarantine, name, format }: NewPack): IndexedPack {
  // Git has just written these files, so they are in the page cache and a synchronous read is quick.
  const read = (suffix: string): Buffer => readFileSync(join(quarantine.packFolder, `${name}.${suffix}`));
  return new IndexedPack(read('pack'), read('idx'), format);
}

/**
 * Refuses the pack if any of its trees is too deep, whether or not a ref would reach it: a later write could point at
 * it without bringing a pack. The subtrees that the replica already has count too.
 */
export async function checkTreeDepth(depths: TreeDepths, pack: NewPack, signal?: AbortSignal): Promise<void> {
  const { quarantine, name, format, count } = pack;
  const isSmall = count <= SMALL.objects && statSync(join(quarantine.packFolder, `${name}.pack`)).size <= SMALL.bytes;
  const indexed = isSmall ? readIndexedPack(pack) : undefined;
  const trees = indexed?.read('tree', count, SMALL.bytes);
  const env = quarantine.borrows ? borrowing([quarantine.replica.path]) : undefined;
  const gitInput = new PassThrough();
  // Git starts only when its first answer is waited for.
  const gitOutput = streamGit({ args: ['cat-file', '--batch'], gitDir: quarantine.gitDir, env, signal }, gitInput);
  await reading(gitOutput, async (reader) => {
    const walk = new DepthWalk(depths, quarantine.replica.id, format, gitInput, reader);
    if (indexed && trees) await walk.begin(trees, () => oldParentsOf(indexed, pack));
    for await (const oids of trees ? [[...trees.keys()]] : listTrees(pack, signal)) await walk.deepest(oids);
  }).finally(() => gitInput.destroy());
}

/**
 * Lists the parents that the pack's commits have outside the pack. Git checks only the first run of `parent` lines, so
 * a later line may hold any text, or name a tree in the pack. Such lines are filtered out.
 */
function oldParentsOf(indexed: IndexedPack, { count, format }: NewPack): string[] {
  const commits = [...(indexed.read('commit', count, SMALL.bytes) ?? [])];
  const parents = new Set(commits.flatMap(([oid, body]) => parseCommit(oid, body).parents));
  return [...parents].filter((oid) => isOid(oid, format) && !indexed.typeOf(oid)).slice(0, TREES_AT_ONCE);
}

/** Lists the pack's trees in the order in which they are stored, because Git reads them fastest in that order. */
async function* listTrees({ quarantine, count }: NewPack, signal?: AbortSignal): AsyncGenerator<string[]> {
  // This object folder has no alternates, so Git lists only the quarantine's own objects.
  const own = join(quarantine.gitDir, 'own-objects');
  await mkdir(own);
  const env = { GIT_OBJECT_DIRECTORY: own };
  const args = [...LOOK_UP, '--batch-all-objects', '--unordered', '--buffer'];
  const input = Readable.from(streamGit({ args, gitDir: quarantine.gitDir, env, signal }));
  try {
    await symlink(quarantine.packFolder, join(own, 'pack'));
    const oids: string[] = [];
    let listed = 0;
    for await (const line of createInterface({ input })) {
      const found = parseFound(line);
      if (++listed <= count && found?.type === 'tree') oids.push(found.oid);
      if (oids.length === TREES_AT_ONCE) yield oids.splice(0);
    }
    if (listed < count) throw new Error(`Git lists ${listed} of the ${count} objects of a pack`);
    yield oids;
  } finally {
    input.destroy();
    await rm(own, { recursive: true, force: true });
  }
}
