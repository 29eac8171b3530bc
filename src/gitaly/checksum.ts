import { hash } from 'node:crypto';
import type { ListingPages } from '../git/advertisement.js';
import { zeroOid } from '../git/object-id.js';

/** The refs that the checksum covers. As in Gitaly, the pattern may match anywhere in the name. */
const COUNTED = /HEAD|refs\/(heads|tags|keep-around|merge-requests|environments|notes)\//;

/** Gitaly's checksum of a listing that includes HEAD. It is SHA-1 whatever the repository's object format. */
export async function gitalyChecksum(pages: ListingPages): Promise<string> {
  let sum = 0n;
  for await (const { refs } of pages) {
    for (const [name, oid] of refs) {
      if (COUNTED.test(name)) sum ^= BigInt(`0x${hash('sha1', Buffer.from(`${oid} ${name}`, 'latin1'))}`);
    }
  }
  if (sum === 0n) return zeroOid('sha1');
  const hex = sum.toString(16);
  return hex.length % 2 === 0 ? hex : `0${hex}`;
}
