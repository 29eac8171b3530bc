import type { Exchange, StageRequest } from '../../rpc/contract.js';
import type { ScratchSpace } from '../storage/interfaces.js';
import type { Slot } from '../storage/slot.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import type { PackChecks } from './pack-checks.js';
import { Quarantine, type Quarantines } from './quarantine.js';

export interface StageDeps {
  transactions: ReplicaReader;
  scratch: ScratchSpace;
  quarantines: Quarantines;
  packChecks: PackChecks;
}

/**
 * Indexes a pushed pack in a quarantine, and keeps the quarantine until the caller ends the stream. It takes no lock.
 */
export function stage(deps: StageDeps, request: StageRequest, exchange: Exchange<'stage'>): Promise<void> {
  const { objectFormat, state } = request;
  const { signal, send } = exchange;
  const exists = state.generation > 0;
  return deps.transactions.read(request, signal, (replica) =>
    deps.scratch.withRepository({ objectFormat, borrows: exists ? [replica.path] : [] }, async (gitDir) => {
      const quarantine = new Quarantine(gitDir, replica, exists);
      const check = (slot: Slot): Promise<void> =>
        deps.packChecks.checkStaged(quarantine, request, { ...exchange, input: slot.reading(exchange.input) });
      await deps.scratch.jobs.run('write', request.repo, check, signal);
      const staged = exists ? [] : [...quarantine.kinds];
      await deps.quarantines.offer(request.quarantine, quarantine, signal, () => send({ staged }));
    }),
  );
}
