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
    const capabilities = text === undefined ? suffix(page) : '';
    if (text !== undefined) yield text;
    const lines = page.refs.map(
      ([name, oid, peeled], index) =>
        packet(`${oid} ${name}${index === 0 ? capabilities : ''}\n`) + (peeled ? packet(`${peeled} ${name}^{}\n`) : ''),
    );
    text = lines.join('');
  }
  yield (text ?? packet(`${zeroOid(format)} capabilities^{}${suffix()}\n`)) + FLUSH;
}
