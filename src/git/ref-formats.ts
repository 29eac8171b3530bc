/** How Git writes refs in its files and in its output. */

import { Slices } from '../common/slices.js';
import type { RefName } from './ref-name.js';

/** The path of a ref's file, or of one of its folders. It is a buffer, since a ref name need not be UTF-8. */
export function refPath(gitDir: string | Buffer, ref: RefName): Buffer {
  return Buffer.concat([Buffer.from(gitDir), Buffer.from(`/${ref}`, 'latin1')]);
}

export function headText(head: RefName): string {
  return `ref: ${head}\n`;
}

export const PACKED_REFS_HEADER = '# pack-refs with: sorted \n';

export function refLine([ref, oid]: [RefName, string]): string {
  return `${oid} ${ref}\n`;
}

export function packedRefsText(refs: Iterable<[RefName, string]>): string {
  const sorted = [...refs].sort(([a], [b]) => (a < b ? -1 : 1));
  return PACKED_REFS_HEADER + sorted.map(refLine).join('');
}

/** Parses lines of the form `OID REF`. */
export function parseRefLines(lines: string[]): Map<RefName, string> {
  return new Map(lines.map((line) => [line.slice(line.indexOf(' ') + 1), line.slice(0, line.indexOf(' '))]));
}

/** Parses such lines as they arrive. Each name is a string of its own, which keeps no part of the output alive. */
export async function* readRefLines(output: AsyncIterable<Buffer>): AsyncGenerator<[RefName, string][]> {
  const slices = new Slices();
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of output) {
    const bytes = Buffer.concat([rest, chunk]);
    const refs: [RefName, string][] = [];
    let start = 0;
    for (let end = bytes.indexOf(0x0a); end >= 0; start = end + 1, end = bytes.indexOf(0x0a, start)) {
      const space = bytes.indexOf(0x20, start);
      refs.push([bytes.toString('latin1', space + 1, end), bytes.toString('latin1', start, space)]);
    }
    rest = bytes.subarray(start);
    yield refs;
    if (slices.due) await slices.pause();
  }
}
