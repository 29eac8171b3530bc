import type { Routines } from '../../common/routines.js';
import type { RepositoryRecord, Store } from '../../store/store.js';

/** A failed read brings a verification forward, unless the last began within this time. */
const SUSPICION_MS = 10_000;
const SIGNS_OF_DAMAGE = /corrupt|inflate|packfile|bad packed|unable to (read|unpack)|index file|CRC mismatch/i;

export interface DamageDeps {
  store: Store;
  routines: Routines;
}

/** Verifies the repository soon, if Git's message from a read sounds like a damaged file. */
export function suspectDamage({ store, routines }: DamageDeps, record: RepositoryRecord, message: string): void {
  // Git quotes what a client has sent.
  if (!SIGNS_OF_DAMAGE.test(message.replace(/'.*'/s, '')) || record.verifiedAt === 0 || record.fault !== null) return;
  if (Date.now() - record.verifiedAt < SUSPICION_MS && record.verifiedAt !== record.createdAt) return;
  routines.start('scheduling a verification', store.maintenance.noteVerification(record.id, 0, null));
}
