import { hash, timingSafeEqual } from 'node:crypto';

/** Whether `offered` is among `accepted`. The time that it takes does not reveal how much of a secret matched. */
export function isAccepted(offered: string, accepted: readonly string[]): boolean {
  const digest = hash('sha256', offered, 'buffer');
  return accepted.some((secret) => timingSafeEqual(digest, hash('sha256', secret, 'buffer')));
}
