/** A file that many forks share is damaged in all of them at once. It must leave the pool before it is linked again. */

import type { CallHandlers, Read } from '../../rpc/contract.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import type { Pool } from './pool.js';

type Verifications = Pick<CallHandlers, 'verify' | 'verifyLfs'>;

/** Extends the verification of a fork to what the pool has of it. */
export function withPoolChecks(
  { transactions, pool }: { transactions: ReplicaReader; pool: Pool },
  { verify, verifyLfs }: Verifications,
): Verifications {
  const forEachShared = (read: Read, signal: AbortSignal, check: (key: string, replica: Replica) => Promise<unknown>) =>
    transactions.read(read, signal, async (replica) => {
      for (const { key } of await replica.objects.shared()) await check(key, replica);
    });
  return {
    async verify(request, signal) {
      const inspection = await verify(request, signal);
      const isSuspect = inspection.fault !== undefined;
      await forEachShared(request, signal, (key, { written }) =>
        pool.isSound(key, written.metadata.objectFormat, { isSuspect }),
      );
      return inspection;
    },
    async verifyLfs(request, signal) {
      const findings = await verifyLfs(request, signal);
      if (findings.healed + findings.left === 0) return findings;
      await forEachShared(request, signal, (key, { lfs }) => {
        const objects = request.only?.flatMap((oid) => lfs.object(oid) ?? []) ?? [...lfs.objects()];
        return pool.lfsFiles(key, objects, { verify: true });
      });
      return findings;
    },
  };
}
