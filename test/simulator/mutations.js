import { StoreRollbackGuard } from '../../dist/coordinator/recovery/rollback-guard.js';
import { Round } from '../../dist/coordinator/write/round.js';
import { Replica } from '../../dist/node/transaction/replica.js';
import { TransactionManager } from '../../dist/node/transaction/transaction-manager.js';
import { SimulatedJournal } from './journal.js';
import { MemoryStore } from './memory-store.js';

function patch({ prototype }, method, replacement) {
  const original = prototype[method];
  if (!original) throw new Error(`there is no method ${method} to patch`);
  prototype[method] = function (...args) {
    return replacement(this, (...changed) => original.apply(this, changed), ...args);
  };
}

/** Each takes one safeguard out of this process's copy of the code. The simulator must then report a violation. */
export const MUTATIONS = {
  'no-epoch-check': () =>
    patch(MemoryStore, 'decide', (store, decide, decision) => {
      const { epoch } = store.byId(decision.next.id) ?? decision.previous;
      return decide({ ...decision, previous: { ...decision.previous, epoch }, next: { ...decision.next, epoch } });
    }),

  'no-fence-on-nodes': () => patch(TransactionManager, 'fence', async () => {}),

  'no-journal-sync': () => patch(SimulatedJournal, 'sync', async () => {}),

  'no-ref-sync': () =>
    patch(Replica, 'checkpoint', async (replica) => {
      if (replica.hasUnsyncedRefs) await replica.journal.checkpoint(replica.id, replica.metadata.generation);
      replica.hasUnsyncedRefs = false;
    }),

  'acknowledge-before-quorum': () =>
    patch(Round, 'commit', async (_, commit) => {
      void commit();
      return true;
    }),

  'read-any-replica': () =>
    patch(TransactionManager, 'read', (_, read, request, ...rest) =>
      read({ ...request, state: { ...request.state, ...(request.waitMs === 0 && { generation: 0 }) } }, ...rest),
    ),

  'trust-the-store': () => patch(StoreRollbackGuard, 'detectRollback', async () => false),
};
