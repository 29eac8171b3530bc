import { hash, timingSafeEqual } from 'node:crypto';

/** Whether `offered` is one of `accepted`, in time that does not tell how close it came. */
export function isAccepted(offered: string, accepted: readonly string[]): boolean {
  const digest = hash('sha256', offered, 'buffer');
  return accepted.some((secret) => timingSafeEqual(digest, hash('sha256', secret, 'buffer')));
}
