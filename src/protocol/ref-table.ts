import { hash } from 'node:crypto';
import { Slices } from '../common/slices.js';
import type { RefName } from '../git/ref-name.js';
import { type RefChange, RefMap } from './ref-map.js';

export type { RefChange };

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

export async function checksumInSlices(refs: Iterable<[RefName, string]>, head: RefName): Promise<string> {
  let checksum = checksumTerm('HEAD', head);
  await new Slices().forEach(refs, ([ref, oid]) => {
    checksum ^= checksumTerm(ref, oid);
  });
  return formatChecksum(checksum);
}

/** The changes that turn `from` into `to`, sorted by ref name. */
export function changesBetween(from: ReadonlyMap<RefName, string>, to: ReadonlyMap<RefName, string>): RefChange[] {
  const changes: RefChange[] = [];
  for (const ref of from.keys()) if (!to.has(ref)) changes.push([ref, null]);
  for (const [ref, oid] of to) if (from.get(ref) !== oid) changes.push([ref, oid]);
  return changes.sort(([a], [b]) => (a < b ? -1 : 1));
}

/** The changes that turn `from` into `to`, the deletions first. */
export async function changesInSlices(from: RefMap, to: RefMap): Promise<RefChange[]> {
  const slices = new Slices();
  const changes: RefChange[] = [];
  await slices.forEach(from.keys(), (ref) => to.has(ref) || changes.push([ref, null]));
  await slices.forEach(to, ([ref, oid]) => from.get(ref) === oid || changes.push([ref, oid]));
  return changes;
}

export function applyChanges(refs: Map<RefName, string>, changes: Iterable<RefChange>): Map<RefName, string> {
  for (const [ref, oid] of changes) {
    if (oid === null) refs.delete(ref);
    else refs.set(ref, oid);
  }
  return refs;
}

/** A repository's refs at one generation. A table never changes, so no reader sees half of a change. */
export class RefTable {
  constructor(readonly values = RefMap.EMPTY) {}

  async with(changes: Iterable<RefChange>): Promise<RefTable> {
    return new RefTable(await this.values.with(changes));
  }

  countBelow(folder: string): number {
    // In byte order, the digit 0 comes right after the slash.
    return this.values.countBetween(`${folder}/`, `${folder}0`);
  }

  /**
   * Yields, in byte order, the refs that have one of the sorted prefixes and sort after `after`. It yields undefined at
   * the end of each prefix, so that the caller can pause even if there are many prefixes and few refs.
   */
  *under(
    prefixes: readonly string[],
    after = '',
    limit = Number.POSITIVE_INFINITY,
  ): Generator<[RefName, string] | undefined> {
    let [last, left] = [after, limit];
    for (const prefix of prefixes) {
      for (const entry of this.values.entries(prefix > last ? prefix : `${last}\0`)) {
        if (!entry[0].startsWith(prefix)) break;
        if (left-- <= 0) return;
        last = entry[0];
        yield entry;
      }
      yield undefined;
    }
  }
}
