/** The limit on how deep folders nest. `git index-pack` does not look at that, and newer Git cannot clone past its own. */

import { readFileSync, statSync } from 'node:fs';
import { mkdir, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { PassThrough, Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ComitiaError } from '../common/errors.js';
import { IndexedPack } from '../git/indexed-pack.js';
import type { ObjectFormat } from '../git/object-id.js';
import { asLines, streamGit } from '../git/run.js';
import { type ByteReader, reading } from './content/byte-reader.js';
import { subtreesOf } from './content/formats.js';
import { badPack } from './index-pack.js';
import { LOOK_UP, parseFound } from './objects.js';
import type { Quarantine } from './quarantine.js';
import { borrowing } from './scratch.js';

/** Git stops at 2,048, and on Windows for Arm at 1,280. */
export const MAX_TREE_DEPTH = 1024;

const TREES_AT_ONCE = 500;
/** Below both, the trees of a pack are read in this process, which costs less than starting Git. */
const SMALL = { objects: 2000, bytes: 4 * 2 ** 20 };
const REMEMBERED = 65_536;

/** How many folders nest below each of the trees that were measured lately. A tree's ID fixes that in any repository. */
export class TreeDepths {
  #recent = new Map<string, number>();
  #older = new Map<string, number>();

  get(oid: string): number | undefined {
    const recent = this.#recent.get(oid);
    const older = recent === undefined ? this.#older.get(oid) : undefined;
    if (older !== undefined) this.set(oid, older);
    return recent ?? older;
  }

  set(oid: string, depth: number): void {
    if (this.#recent.size >= REMEMBERED) [this.#older, this.#recent] = [this.#recent, new Map()];
    this.#recent.set(oid, depth);
  }
}

/** The one pack of a quarantine. */
export interface NewPack {
  quarantine: Quarantine;
  name: string;
  format: ObjectFormat;
  /** How many objects it brought. Those that follow are the replica's own, which Git has added to complete it. */
  count: number;
}

export function readIndexedPack({ quarantine, name, format }: NewPack): IndexedPack {
  // Git has just written these, so they are in memory.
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
  const bodies = isSmall ? readIndexedPack(pack).trees(count, SMALL.bytes) : undefined;
  const env = quarantine.borrows ? borrowing([quarantine.replica.path]) : undefined;
  const questions = new PassThrough();
  // Git starts only when its first answer is waited for.
  const answers = streamGit({ args: ['cat-file', '--batch'], gitDir: quarantine.gitDir, env, signal }, questions);
  await reading(answers, async (reader) => {
    const walk = new Walk(depths, format, questions, reader);
    for (const [oid, body] of bodies ?? []) walk.subtrees.set(oid, subtreesOf(body, format));
    for await (const oids of bodies ? [[...bodies.keys()]] : listTrees(pack, signal)) await walk.deepest(oids);
  }).finally(() => questions.destroy());
}

/** In the order of the pack, in which Git reads them fastest. */
async function* listTrees({ quarantine, count }: NewPack, signal?: AbortSignal): AsyncGenerator<string[]> {
  // Seen from this folder, the quarantine borrows nothing.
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

/** Goes down depth first. It asks Git for a tree's subtrees together, so that it seldom waits. */
class Walk {
  /** Of the trees that have been read and not yet measured. */
  readonly subtrees = new Map<string, string[]>();
  #measured = 0;

  constructor(
    readonly known: TreeDepths,
    readonly format: ObjectFormat,
    readonly questions: PassThrough,
    readonly answers: ByteReader,
  ) {}

  /** The most folders that nest below any of these trees, which are themselves `level` folders deep. -1 for no tree. */
  async deepest(oids: string[], level = 0): Promise<number> {
    let most = -1;
    for (let at = 0; at < oids.length; at += TREES_AT_ONCE) {
      const some = new Set(oids.slice(at, at + TREES_AT_ONCE));
      await this.#read([...some].filter((oid) => this.known.get(oid) === undefined));
      for (const oid of some) most = Math.max(most, this.known.get(oid) ?? (await this.#measure(oid, level)));
    }
    return most;
  }

  async #measure(oid: string, level: number): Promise<number> {
    if (level > MAX_TREE_DEPTH) throw tooDeep();
    // Votes and health checks share this thread.
    if (++this.#measured % TREES_AT_ONCE === 0) await nextTurn();
    // It may have been known, and forgotten since.
    await this.#read([oid]);
    const depth = 1 + (await this.deepest(this.subtrees.get(oid) as string[], level + 1));
    if (depth > MAX_TREE_DEPTH) throw tooDeep();
    this.known.set(oid, depth);
    this.subtrees.delete(oid);
    return depth;
  }

  async #read(wanted: string[]): Promise<void> {
    const oids = wanted.filter((oid) => !this.subtrees.has(oid));
    if (oids.length > 0) this.questions.write(asLines(oids));
    for (const oid of oids) {
      const [, type, size] = (await this.answers.until('\n')).split(' ');
      if (type !== 'tree') throw new ComitiaError('unavailable', `it cannot read the tree ${oid}`);
      const chunks: Buffer[] = [];
      for await (const chunk of this.answers.run(Number(size) + 1)) chunks.push(chunk);
      this.subtrees.set(oid, subtreesOf(Buffer.concat(chunks, Number(size)), this.format));
    }
  }
}

function tooDeep(): ComitiaError {
  return badPack(`it has a tree whose folders nest deeper than the limit of ${MAX_TREE_DEPTH}`);
}
