export type ObjectFormat = 'sha1' | 'sha256';
export type ObjectType = 'commit' | 'tag' | 'tree' | 'blob';

const ZERO: Record<ObjectFormat, string> = { sha1: '0'.repeat(40), sha256: '0'.repeat(64) };

export function zeroOid(format: ObjectFormat): string {
  return ZERO[format];
}

/** Whether the text is the all-zero ID of SHA-1 or of SHA-256. */
export function isZeroOid(text: string): boolean {
  return text === ZERO.sha1 || text === ZERO.sha256;
}

/** Whether the text is a full object ID in lower case. */
export function isOid(text: string, format: ObjectFormat): boolean {
  return text.length === ZERO[format].length && /^[0-9a-f]+$/.test(text);
}
