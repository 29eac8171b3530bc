/** The calls about unreachable objects: the objects that undo needs, and the objects that were dropped on request. */

import { ComitiaError } from '../../common/errors.js';
import type { CallHandlers } from '../../rpc/contract.js';
import type { TransactionManager } from '../transaction/transaction-manager.js';
import type { PeerFetcher } from './transfers.js';

export function retentionCalls(
  transactions: TransactionManager,
  transfers: PeerFetcher,
): Pick<CallHandlers, 'dropMark' | 'measure' | 'lacking' | 'backfill'> {
  return {
    dropMark: ({ repo, epoch = 0 }) =>
      transactions.replicas.locked(repo, async (replica) => {
        if (epoch > replica.epoch) await transactions.fence(replica, epoch);
        return replica.condition === 'intact' ? replica.objects.dropMark() : null;
      }),

    measure: (read, signal) =>
      transactions.read(read, signal, ({ objects, packer }) =>
        objects.merging.run(async () => packer.packBytes(await objects.packs()), signal),
      ),

    lacking: ({ oids, ...read }, signal) =>
      transactions.read(read, signal, async ({ objects }) => {
        const found = await objects.find(oids);
        return oids.filter((_, index) => !found[index]);
      }),

    backfill: ({ oids, peer, ...read }, signal) =>
      transactions.read(read, signal, (replica) => {
        const request = { repo: read.repo, base: read.state, peer, keep: oids, expected: replica.report() };
        return transfers.fetch(replica, request, signal, ({ dropMark, isValid, admitObjects }) =>
          replica.locked(async () => {
            if (!isValid() || dropMark < (await replica.objects.dropMark()))
              throw new ComitiaError('unavailable', 'it has dropped objects that its peer still has');
            await admitObjects();
            return null;
          }),
        );
      }),
  };
}
