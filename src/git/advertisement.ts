import { VERSION } from '../common/version.js';
import { type ObjectFormat, zeroOid } from './object-id.js';
import { FLUSH, packet } from './pkt-line.js';
import type { RefName } from './ref-name.js';

/** `peeled` is what an annotated tag finally points at. */
export type ListedRef = [name: RefName, oid: string, peeled?: string];

export type Service = 'git-upload-pack' | 'git-receive-pack';

export const AGENT = `agent=comitia/${VERSION}`;

/** What precedes an advertisement over HTTP. Protocol v2 has none. */
export function servicePreamble(service: Service): string {
  return packet(`# service=${service}\n`) + FLUSH;
}

export interface Listing {
  head: RefName;
  /** `HEAD` comes before all other refs, if it resolves. */
  refs: ListedRef[];
}

/** The pages of one listing. Any page may be empty. */
export type ListingPages = AsyncIterable<Listing> | Iterable<Listing>;

/** Returns a function that encodes a page. A page that serves many listings is encoded only once. */
export function pageEncoder(encode: (ref: ListedRef) => string): (refs: ListedRef[]) => string {
  const texts = new WeakMap<ListedRef[], string>();
  return (refs) => {
    const text = texts.get(refs) ?? refs.map(encode).join('');
    texts.set(refs, text);
    return text;
  };
}

const linesOf = pageEncoder(
  ([name, oid, peeled]) => packet(`${oid} ${name}\n`) + (peeled ? packet(`${peeled} ${name}^{}\n`) : ''),
);

/**
 * Yields the ref listing of protocol v0, for fetches and pushes alike. The capabilities may depend on the first page that
 * has a ref. Each text waits for the next page, so that a listing of one page is one text.
 */
export async function* advertiseRefs(
  pages: ListingPages,
  format: ObjectFormat,
  capabilitiesFor: (first?: Listing) => string[],
): AsyncGenerator<string> {
  const suffix = (first?: Listing): string => `\0${[...capabilitiesFor(first), AGENT].join(' ')}`;
  let text: string | undefined;
  for await (const page of pages) {
    if (page.refs.length === 0) continue;
    if (text !== undefined) yield text;
    const [name, oid] = page.refs[0] as ListedRef;
    const first = `${oid} ${name}`;
    const lines = linesOf(page.refs);
    text = text === undefined ? packet(`${first}${suffix(page)}\n`) + lines.slice(packet(`${first}\n`).length) : lines;
  }
  yield (text ?? packet(`${zeroOid(format)} capabilities^{}${suffix()}\n`)) + FLUSH;
}
