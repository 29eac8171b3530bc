/** How Git writes refs in its files and in its output. */

import type { RefName } from './ref-name.js';

/** The path of a ref's file, or of one of its folders. It is a buffer, since a ref name need not be UTF-8. */
export function refPath(gitDir: string | Buffer, ref: RefName): Buffer {
  return Buffer.concat([Buffer.from(gitDir), Buffer.from(`/${ref}`, 'latin1')]);
}

export function headText(head: RefName): string {
  return `ref: ${head}\n`;
}

export function packedRefsText(refs: Iterable<[RefName, string]>): string {
  const sorted = [...refs].sort(([a], [b]) => (a < b ? -1 : 1));
  return `# pack-refs with: sorted \n${sorted.map(([ref, oid]) => `${oid} ${ref}\n`).join('')}`;
}

/** Parses lines of the form `OID REF`. */
export function parseRefLines(lines: string[]): Map<RefName, string> {
  return new Map(lines.map((line) => [line.slice(line.indexOf(' ') + 1), line.slice(0, line.indexOf(' '))]));
}
