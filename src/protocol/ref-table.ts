import { hash } from 'node:crypto';
import { foldersOf, type RefName } from '../git/ref-name.js';

/** A ref's new value, or null for a deletion. */
export type RefChange = [ref: RefName, oid: string | null];

/** One ref's term of the checksum, which is the XOR of all terms. HEAD's value is the name of its branch. */
export function checksumTerm(ref: RefName, value: string | undefined): bigint {
  return value === undefined ? 0n : BigInt(`0x${hash('sha256', `${ref}\0${value}`)}`);
}

export function formatChecksum(checksum: bigint): string {
  return checksum.toString(16).padStart(64, '0');
}

/** The checksum of a repository that has not been created. */
export const NO_CHECKSUM = formatChecksum(0n);

export function checksumOf(refs: Iterable<[RefName, string]>, head: RefName): string {
  let checksum = checksumTerm('HEAD', head);
  for (const [ref, oid] of refs) checksum ^= checksumTerm(ref, oid);
  return formatChecksum(checksum);
}

/** The changes that turn `from` into `to`, sorted by ref name. */
export function changesBetween(from: ReadonlyMap<RefName, string>, to: ReadonlyMap<RefName, string>): RefChange[] {
  const changes: RefChange[] = [];
  for (const ref of from.keys()) if (!to.has(ref)) changes.push([ref, null]);
  for (const [ref, oid] of to) if (from.get(ref) !== oid) changes.push([ref, oid]);
  return changes.sort(([a], [b]) => (a < b ? -1 : 1));
}

export function applyChanges(refs: Map<RefName, string>, changes: Iterable<RefChange>): Map<RefName, string> {
  for (const [ref, oid] of changes) {
    if (oid === null) refs.delete(ref);
    else refs.set(ref, oid);
  }
  return refs;
}

/** Adds `step` to the count of every folder that holds `ref`. */
export function countInFolders(counts: Map<string, number>, ref: RefName, step: number): void {
  for (const folder of foldersOf(ref)) {
    const count = (counts.get(folder) ?? 0) + step;
    if (count === 0) counts.delete(folder);
    else counts.set(folder, count);
  }
}

/** A repository's refs in memory. A change is applied in one synchronous step, so no reader sees half of it. */
export class RefTable {
  readonly #values = new Map<RefName, string>();
  readonly #folders = new Map<string, number>();
  #sorted?: RefName[];

  constructor(refs: Iterable<RefChange> = []) {
    this.apply(refs);
  }

  /** The live values. Copy them to keep a snapshot. */
  get values(): ReadonlyMap<RefName, string> {
    return this.#values;
  }

  countBelow(folder: string): number {
    return this.#folders.get(folder) ?? 0;
  }

  apply(changes: Iterable<RefChange>): void {
    for (const [ref, oid] of changes) {
      const step = Number(oid !== null) - Number(this.#values.has(ref));
      if (oid === null) this.#values.delete(ref);
      else this.#values.set(ref, oid);
      if (step === 0) continue;
      countInFolders(this.#folders, ref, step);
      this.#sorted = undefined;
    }
  }

  /** Lists, in byte order, the refs that have one of the prefixes and sort after `after`. */
  list(prefixes: readonly string[] = [''], after = '', limit = Number.POSITIVE_INFINITY): [RefName, string][] {
    this.#sorted ??= [...this.#values.keys()].sort();
    const names = this.#sorted;
    const found: [RefName, string][] = [];
    let index = 0;
    for (const prefix of prefixes.toSorted()) {
      for (let end = names.length; index < end; ) {
        const middle = (index + end) >>> 1;
        const name = names[middle] as RefName;
        if (name < prefix || name <= after) index = middle + 1;
        else end = middle;
      }
      for (let name = names[index]; name?.startsWith(prefix) && found.length < limit; name = names[++index]) {
        found.push([name, this.#values.get(name) as string]);
      }
    }
    return found;
  }
}
