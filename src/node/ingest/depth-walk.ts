import type { PassThrough } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ByteReader } from '../../common/byte-reader.js';
import { ComitiaError } from '../../common/errors.js';
import { entriesOf, FOLDER_MODE } from '../../git/object-formats.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { asLines } from '../../git/run.js';
import { badPack } from './index-pack.js';

/** Git refuses trees that nest deeper than 2,048 levels, or 1,280 on Windows for Arm. */
const MAX_TREE_DEPTH = 1024;
export const TREES_AT_ONCE = 500;
const REMEMBERED = 65_536;
/** A long walk yields to the event loop after this many steps, since votes and health checks share the thread. */
const STEPS_PER_TURN = 5000;

/**
 * A cache of recently seen trees, keyed by repository and tree ID. Each value is an upper bound on the tree's depth.
 */
export class TreeDepths {
  #recent = new Map<string, number>();
  #older = new Map<string, number>();

  get(key: string): number | undefined {
    const recent = this.#recent.get(key);
    const older = recent === undefined ? this.#older.get(key) : undefined;
    if (older !== undefined) this.set(key, older);
    return recent ?? older;
  }

  set(key: string, depth: number): void {
    if (this.#recent.size >= REMEMBERED) [this.#older, this.#recent] = [this.#recent, new Map()];
    this.#recent.set(key, depth);
  }
}

/** Goes down a repository's trees, depth first, through one `git cat-file --batch`. A root is at level 0. */
export class DepthWalk {
  /** The subtrees of each tree that has been read but not yet measured. */
  readonly #subtrees = new Map<string, string[]>();
  #steps = 0;

  constructor(
    readonly depths: TreeDepths,
    readonly repo: string,
    readonly format: ObjectFormat,
    readonly gitInput: PassThrough,
    readonly gitOutput: ByteReader,
  ) {}

  /**
   * Starts from new trees that are already in memory, and saves the walk from reading the old subtrees that they keep.
   * `parents` lists the existing commits that the new commits follow. Those commits are within the limit, so a subtree
   * is known to fit at the level that it has in a parent.
   */
  async begin(trees: Map<string, Buffer>, parents: () => string[]): Promise<void> {
    const kept = new Set<string>();
    for (const [oid, body] of trees) for (const subtree of await this.#parse(oid, body)) kept.add(subtree);
    if ([...kept].every((oid) => trees.has(oid) || this.#depthAt(oid, 0) !== undefined)) return;
    let replaced = await this.#readTrees(parents().map((oid) => `${oid}^{tree}`));
    for (let level = 1, room = TREES_AT_ONCE; replaced.length > 0 && level <= MAX_TREE_DEPTH; level++) {
      const below = [...new Set(replaced.flatMap((oid) => this.#subtrees.get(oid) ?? []))];
      for (const oid of below) {
        if (kept.has(oid) && this.#depthAt(oid, level) === undefined)
          this.depths.set(this.repo + oid, MAX_TREE_DEPTH - level);
      }
      replaced = below.filter((oid) => !kept.has(oid)).slice(0, room);
      room -= replaced.length;
      await this.#read(replaced);
    }
  }

  /** Throws unless these trees fit at `level`. Returns an upper bound on their depth, or -1 if there are no trees. */
  async deepest(oids: string[], level = 0): Promise<number> {
    const unknownAt = (at: number) => (oid: string) => this.#depthAt(oid, at) === undefined;
    let most = -1;
    for (let at = 0; at < oids.length; at += TREES_AT_ONCE) {
      const some = [...new Set(oids.slice(at, at + TREES_AT_ONCE))];
      // Siblings and their subtrees are requested together, which saves round trips to Git.
      const unknown = some.filter(unknownAt(level));
      await this.#read(unknown);
      const next = unknown.flatMap((oid) => this.#subtrees.get(oid)?.slice(0, TREES_AT_ONCE) ?? []);
      await this.#read([...new Set(next.slice(0, 4 * TREES_AT_ONCE))].filter(unknownAt(level + 1)));
      for (const oid of some) {
        if (++this.#steps % STEPS_PER_TURN === 0) await nextTurn();
        most = Math.max(most, this.#depthAt(oid, level) ?? (await this.#measure(oid, level)));
      }
    }
    return most;
  }

  /** Returns the tree's depth if it is known to fit at this level, and otherwise undefined. */
  #depthAt(oid: string, level: number): number | undefined {
    const depth = this.depths.get(this.repo + oid);
    return depth !== undefined && level + depth <= MAX_TREE_DEPTH ? depth : undefined;
  }

  async #measure(oid: string, level: number): Promise<number> {
    if (level > MAX_TREE_DEPTH)
      throw badPack(`it has a tree whose folders nest deeper than the limit of ${MAX_TREE_DEPTH}`);
    // The tree may not have been read yet, if its depth was in the cache earlier and has been evicted since.
    await this.#read([oid]);
    const depth = 1 + (await this.deepest(this.#subtrees.get(oid) as string[], level + 1));
    this.depths.set(this.repo + oid, depth);
    this.#subtrees.delete(oid);
    return depth;
  }

  async #read(wanted: string[]): Promise<void> {
    const oids = wanted.filter((oid) => !this.#subtrees.has(oid));
    if ((await this.#readTrees(oids)).length < oids.length)
      throw new ComitiaError('unavailable', 'it cannot read a tree');
  }

  /** Reads the trees that these revisions name, and returns the IDs of those that exist. */
  async #readTrees(revisions: string[]): Promise<string[]> {
    if (revisions.length > 0) this.gitInput.write(asLines(revisions));
    const found: string[] = [];
    for (const _ of revisions) {
      const [oid = '', , size] = (await this.gitOutput.until('\n')).split(' ');
      if (size === undefined) continue;
      const chunks: Buffer[] = [];
      for await (const chunk of this.gitOutput.run(Number(size) + 1)) chunks.push(chunk);
      await this.#parse(oid, Buffer.concat(chunks, Number(size)));
      found.push(oid);
    }
    return found;
  }

  async #parse(oid: string, body: Buffer): Promise<string[]> {
    const subtrees: string[] = [];
    for (const { mode, nul, end } of entriesOf(body, this.format)) {
      if (++this.#steps % STEPS_PER_TURN === 0) await nextTurn();
      if (mode === FOLDER_MODE) subtrees.push(body.toString('hex', nul + 1, end));
    }
    this.#subtrees.set(oid, subtrees);
    return subtrees;
  }
}
