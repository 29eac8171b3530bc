/**
 * A cursor of the feed. Beside its position, it says since when its holder has had its scopes, under a signature. A
 * program that replaces its token or JWT thus still gets the events of a repository that was deleted just before.
 */

import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import type { Grant } from '../../access/grant.js';
import type { FeedPosition } from '../../store/feed.js';
import type { Store } from '../../store/store.js';
import { fromCursor, toCursor } from '../paging.js';

const SIGNATURE_LENGTH = 32;
const SHAPE = /^\d{1,15} [0-9a-f]{12} \d{1,16} [0-9a-f]{32}$/;

export interface Opened {
  position?: FeedPosition;
  /** The caller's grant, which is as old as the oldest grant with the same scopes that has read from this cursor. */
  grant: Grant;
  cursorAt(position: FeedPosition): string;
}

export async function openCursor({ hostKeys }: Store, cursor: string | undefined, grant: Grant): Promise<Opened> {
  const [seq, stamp, claimed, signature] = cursor === undefined ? [] : fromCursor(cursor, SHAPE).split(' ');
  const key = await hostKeys.obtain('feed-cursors', async () => randomBytes(32).toString('hex'));
  const reach = grant.scopes.map(({ repos, bounds = {} }) => [repos, bounds]);
  const sign = (time: number): string =>
    createHmac('sha256', key)
      .update(JSON.stringify([time, reach]))
      .digest('hex')
      .slice(0, SIGNATURE_LENGTH);
  const isSigned = signature && timingSafeEqual(Buffer.from(signature), Buffer.from(sign(Number(claimed))));
  const since = Math.min(grant.since ?? Date.now(), isSigned ? Number(claimed) : Number.POSITIVE_INFINITY);
  return {
    position: stamp === undefined ? undefined : { seq: Number(seq), stamp },
    grant: { ...grant, since },
    cursorAt: (position) => toCursor(`${position.seq} ${position.stamp} ${since} ${sign(since)}`),
  };
}
