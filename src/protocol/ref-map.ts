import { Slices } from '../common/slices.js';
import type { RefName } from '../git/ref-name.js';

/** A ref's new value, or null for a deletion. */
export type RefChange = [ref: RefName, oid: string | null];

const LEAF_REFS = 512;

/** Neighbouring refs, in byte order. A leaf is never empty. */
interface Leaf {
  names: RefName[];
  oids: string[];
}

/**
 * Refs and their values, in byte order. A map never changes, so it is a snapshot for as long as anyone holds it. A
 * changed copy shares every leaf that the changes do not touch.
 */
export class RefMap implements ReadonlyMap<RefName, string> {
  static readonly EMPTY = new RefMap([], 0);
  readonly #leaves: readonly Leaf[];

  private constructor(
    leaves: readonly Leaf[],
    readonly size: number,
  ) {
    this.#leaves = leaves;
  }

  static async of(refs: Iterable<RefChange>): Promise<RefMap> {
    return refs instanceof RefMap ? refs : RefMap.EMPTY.with(refs);
  }

  /** A copy with these changes, which may come in any order. */
  async with(changes: Iterable<RefChange>, slices = new Slices()): Promise<RefMap> {
    const leaves = [...this.#leaves];
    const copies = new Set<Leaf>();
    let { size } = this;
    await slices.forEach(changes, ([ref, oid]) => {
      const [at, index] = positionOf(leaves, ref);
      let leaf = leaves[at] ?? { names: [], oids: [] };
      const exists = leaf.names[index] === ref;
      if (!exists && oid === null) return;
      if (!copies.has(leaf)) {
        leaf = leaves[at] = { names: [...leaf.names], oids: [...leaf.oids] };
        copies.add(leaf);
      }
      const { names, oids } = leaf;
      if (oid === null) {
        for (const list of [names, oids]) list.splice(index, 1);
        size--;
      } else if (exists) {
        oids[index] = oid;
      } else {
        names.splice(index, 0, ref);
        oids.splice(index, 0, oid);
        size++;
      }
      if (names.length === 0) leaves.splice(at, 1);
      if (names.length > LEAF_REFS) {
        leaves.splice(at + 1, 0, { names: names.splice(LEAF_REFS / 2), oids: oids.splice(LEAF_REFS / 2) });
      }
    });
    return new RefMap(leaves, size);
  }

  get(ref: RefName): string | undefined {
    const [at, index] = positionOf(this.#leaves, ref);
    const leaf = this.#leaves[at];
    return leaf?.names[index] === ref ? leaf.oids[index] : undefined;
  }

  has(ref: RefName): boolean {
    return this.get(ref) !== undefined;
  }

  /** How many names there are from `first` up to, but not including, `end`. */
  countBetween(first: string, end: string): number {
    const [[firstAt, firstIndex], [endAt, endIndex]] = [positionOf(this.#leaves, first), positionOf(this.#leaves, end)];
    let count = endIndex - firstIndex;
    for (let at = firstAt; at < endAt; at++) count += (this.#leaves[at] as Leaf).names.length;
    return count;
  }

  /** Yields the refs whose names do not sort before `first`. */
  *entries(first = ''): Generator<[RefName, string], undefined> {
    for (let [at, index] = positionOf(this.#leaves, first); at < this.#leaves.length; at++, index = 0) {
      const { names, oids } = this.#leaves[at] as Leaf;
      for (; index < names.length; index++) yield [names[index] as RefName, oids[index] as string];
    }
  }

  *keys(): Generator<RefName, undefined> {
    for (const { names } of this.#leaves) yield* names;
  }

  *values(): Generator<string, undefined> {
    for (const { oids } of this.#leaves) yield* oids;
  }

  [Symbol.iterator](): Generator<[RefName, string], undefined> {
    return this.entries();
  }

  forEach(visit: (oid: string, ref: RefName, map: this) => void): void {
    for (const [ref, oid] of this) visit(oid, ref, this);
  }
}

/** The leaf that has the name or would get it, and the name's index in that leaf. */
function positionOf(leaves: readonly Leaf[], name: string): [at: number, index: number] {
  // Refs are often added in order.
  const last = leaves.at(-1)?.names;
  if (!last) return [0, 0];
  if ((last.at(-1) as RefName) < name) return [leaves.length - 1, last.length];
  let at = 0;
  for (let end = leaves.length - 1; at < end; ) {
    const middle = (at + end + 1) >>> 1;
    if (((leaves[middle] as Leaf).names[0] as RefName) <= name) at = middle;
    else end = middle - 1;
  }
  const { names } = leaves[at] as Leaf;
  let index = 0;
  for (let end = names.length; index < end; ) {
    const middle = (index + end) >>> 1;
    if ((names[middle] as RefName) < name) index = middle + 1;
    else end = middle;
  }
  return [at, index];
}
