import { Slices } from '../../common/slices.js';
import type { Exchange } from '../../rpc/contract.js';
import type { StageFork } from '../../rpc/forks.js';
import { Quarantine } from '../ingest/quarantine.js';
import type { StageDeps } from '../ingest/stage.js';
import { asLackOfSpace } from '../repair/room.js';
import type { Slot } from '../storage/slot.js';
import type { Sharing } from './sharing.js';

/** Like `stage`, for the objects that a fork begins with. The cluster has accepted them before, so fsck is not run. */
export function stageFork(
  deps: Omit<StageDeps, 'packChecks'> & { sharing: Sharing },
  request: StageFork,
  { signal, send }: Exchange<'stageFork'>,
): Promise<void> {
  const { scratch, sharing } = deps;
  const { objectFormat, source } = request;
  return deps.transactions.read(request, signal, (replica) =>
    scratch.withRepository({ objectFormat, borrows: [] }, async (gitDir) => {
      const quarantine = new Quarantine(gitDir, replica, false);
      const slices = new Slices(signal);
      // The source has named the types, which saves starting Git. The precommit checks that the objects are there.
      await slices.forEach(request.tips, ([oid, type]) => quarantine.kinds.set(oid, type));
      const contents = { ...request, tips: [...quarantine.kinds.keys()] };
      const fill = (slot: Slot): Promise<number> =>
        sharing.stageFork({ quarantine, objectFormat, source, slot, signal }, contents);
      // The job counts as the source's, so that many forks of one template together get one repository's share.
      const bytes = await sharing
        .inTurn(source.repo, () => scratch.jobs.run('write', source.repo, fill, signal), signal)
        .catch((error: unknown) => Promise.reject(asLackOfSpace(error)));
      quarantine.content = 'closed';
      await deps.quarantines.offer(request.quarantine, quarantine, signal, () => send({ staged: [], bytes }));
    }),
  );
}
