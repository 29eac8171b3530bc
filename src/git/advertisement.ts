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

/** The ref listing of protocol v0, for fetches and pushes alike. */
export function advertiseRefs(refs: readonly ListedRef[], format: ObjectFormat, capabilities: string[]): string {
  const listed: readonly ListedRef[] = refs.length > 0 ? refs : [['capabilities^{}', zeroOid(format)]];
  const lines = listed.map(
    ([name, oid, peeled], index) =>
      packet(`${oid} ${name}${index === 0 ? `\0${[...capabilities, AGENT].join(' ')}` : ''}\n`) +
      (peeled ? packet(`${peeled} ${name}^{}\n`) : ''),
  );
  return lines.join('') + FLUSH;
}
