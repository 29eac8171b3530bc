import type { RefField } from '../../api/types.js';

/**
 * Formats a ref's name, with `\xNN` escapes if it is not UTF-8. Git allows no backslash in a ref name, so the escapes
 * are unambiguous.
 */
export function refName(field: RefField): string {
  if ('ref' in field) return field.ref;
  return Buffer.from(field.refBase64, 'base64')
    .toString('latin1')
    .replace(/[\x80-\xff]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16)}`);
}

/** The reverse of `refName`, so that every name that is listed can also be written and deleted. */
export function refField(name: string): RefField {
  const parts = name.split(/\\x([89a-f][0-9a-f])/i);
  if (parts.length === 1) return { ref: name };
  const bytes = parts.map((part, index) => Buffer.from(part, index % 2 ? 'hex' : 'utf8'));
  return { refBase64: Buffer.concat(bytes).toString('base64') };
}
