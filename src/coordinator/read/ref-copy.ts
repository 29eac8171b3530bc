/** A repository's refs in a coordinator's memory. */

import type { ListedRef } from '../../git/advertisement.js';
import { BRANCH_PREFIX, type RefName } from '../../git/ref-name.js';
import type { RefChange } from '../../protocol/ref-map.js';
import { checksumInSlices, checksumTerm, formatChecksum } from '../../protocol/ref-table.js';
import type { RefQuery, RefSnapshot } from '../../rpc/contract.js';

/** A change copies and encodes one page, so pages are short. */
const PAGE_REFS = 128;

/** Neighbouring refs, in byte order. A page is never empty and never changes, so what is made from it can be kept. */
type Page = ListedRef[];

/** For an object that a ref names: what it finally points at. That is the object itself, unless it is a tag. */
export type PeeledValues = ReadonlyMap<string, string>;

const peeledPages = new WeakMap<Page, Page>();

/** An upper estimate of a ref's memory: its strings and arrays, and its lines in each kind of listing. */
export function bytesOf([ref, oid]: ListedRef | RefChange): number {
  return 4 * (ref.length + (oid?.length ?? 0)) + 200;
}

/** Only a commit can be on a branch, so a node peels every other ref. */
export function mayBeTag(ref: RefName): boolean {
  return ref !== 'HEAD' && !ref.startsWith(BRANCH_PREFIX);
}

/** The refs and HEAD of one generation. A copy never changes, and shares its pages with the copies made from it. */
export class RefCopy {
  private constructor(
    readonly generation: number,
    readonly head: RefName,
    readonly pages: readonly Page[],
    readonly bytes: number,
  ) {}

  /** `listing` is the pages of a node's answer to a query for every ref. */
  static of(listing: RefSnapshot[]): RefCopy {
    const { generation, head } = listing[0] as RefSnapshot;
    const pages: Page[] = [];
    let bytes = 0;
    for (const { refs } of listing) {
      for (const listed of refs) {
        if (listed[0] === 'HEAD') continue;
        if ((pages.at(-1)?.length ?? PAGE_REFS) === PAGE_REFS) pages.push([]);
        pages.at(-1)?.push(listed.length > 2 ? [listed[0], listed[1]] : listed);
        bytes += bytesOf(listed);
      }
    }
    return new RefCopy(generation, head, pages, bytes);
  }

  checksum(): Promise<string> {
    return checksumInSlices(this.pages.flat() as [RefName, string][], this.head);
  }

  /** Returns the next generation, with the checksum that follows from this copy's `checksum` and its own values. */
  next(changes: RefChange[], head: RefName, checksum: string): { copy: RefCopy; checksum: string } {
    const pages = [...this.pages];
    let { bytes } = this;
    let sum = BigInt(`0x${checksum}`);
    if (head !== this.head) sum ^= checksumTerm('HEAD', this.head) ^ checksumTerm('HEAD', head);
    for (const [ref, oid] of changes) {
      const [at, index, old] = find(pages, ref);
      const added: Page = oid === null ? [] : [[ref, oid]];
      const page = (pages[at] ?? []).toSpliced(index, old ? 1 : 0, ...added);
      const parts = page.length > 2 * PAGE_REFS ? [page.slice(0, PAGE_REFS), page.slice(PAGE_REFS)] : [page];
      pages.splice(at, 1, ...(page.length > 0 ? parts : []));
      bytes += (added[0] ? bytesOf(added[0]) : 0) - (old ? bytesOf(old) : 0);
      sum ^= checksumTerm(ref, old?.[1]) ^ checksumTerm(ref, oid ?? undefined);
    }
    return { copy: new RefCopy(this.generation + 1, head, pages, bytes), checksum: formatChecksum(sum) };
  }

  /** Answers as a node would. Returns undefined if the query needs a peeled value that is not among `peeled`. */
  list(query: RefQuery, peeled: PeeledValues): RefSnapshot[] | undefined {
    const { generation, head } = this;
    const { prefixes = [''], after = '' } = query;
    const withHead = query.withHead && prefixes.some((prefix) => 'HEAD'.startsWith(prefix));
    const target = withHead && find(this.pages, head)[2];
    const answer: Page[] = target ? [[['HEAD', target[1]]]] : [];
    let left = query.limit ?? Number.POSITIVE_INFINITY;
    for (const page of this.pages) {
      if (left <= 0) break;
      const matching = matchesIn(page, prefixes, after);
      const wanted = matching.length > left ? matching.slice(0, left) : matching;
      if (wanted.length === 0) continue;
      const refs = query.peel ? withPeeled(wanted, peeled) : wanted;
      if (!refs) return undefined;
      answer.push(refs);
      left -= refs.length;
    }
    return (answer.length > 0 ? answer : [[]]).map((refs) => ({ generation, head, refs }));
  }
}

/** The page that has the ref or would get it, the ref's index in that page, and the ref if it exists. */
function find(pages: readonly Page[], name: RefName): [at: number, index: number, found: ListedRef | undefined] {
  const at = Math.max(
    pages.findLastIndex((page) => (page[0] as ListedRef)[0] <= name),
    0,
  );
  const page = pages[at] ?? [];
  const index = page.findLastIndex(([ref]) => ref < name) + 1;
  return [at, index, page[index]?.[0] === name ? page[index] : undefined];
}

/** Returns the page itself if all of it matches. */
function matchesIn(page: Page, prefixes: string[], after: RefName): Page {
  const [[first], [last]] = [page[0] as ListedRef, page.at(-1) as ListedRef];
  const inRange = prefixes.filter((prefix) => prefix <= last && (first < prefix || first.startsWith(prefix)));
  if (inRange.length === 0 || last <= after) return [];
  if (first > after && inRange.some((prefix) => first.startsWith(prefix) && last.startsWith(prefix))) return page;
  const matching = page.filter(([ref]) => ref > after && inRange.some((prefix) => ref.startsWith(prefix)));
  return matching.length === page.length ? page : matching;
}

function withPeeled(page: Page, peeled: PeeledValues): Page | undefined {
  const known = peeledPages.get(page);
  if (known) return known;
  const refs: Page = [];
  for (const listed of page) {
    const [ref, oid] = listed;
    const target = mayBeTag(ref) ? peeled.get(oid) : oid;
    if (target === undefined) return undefined;
    refs.push(target === oid ? listed : [ref, oid, target]);
  }
  const result = refs.some((listed) => listed.length > 2) ? refs : page;
  peeledPages.set(page, result);
  return result;
}
