import { StoreRollbackGuard } from '../../dist/coordinator/recovery/rollback-guard.js';
import { Round } from '../../dist/coordinator/write/round.js';
import { Replica } from '../../dist/node/transaction/replica.js';
import { TransactionManager } from '../../dist/node/transaction/transaction-manager.js';
import { MemoryStore } from './cluster/memory-store.js';
import { SimulatedJournal } from './disk/journal.js';

type Method = (...args: never[]) => unknown;

/** Replaces a method of a class. A method that has been renamed, or has other parameters, does not compile. */
function patch<Name extends string, Instance extends Record<Name, Method>>(
  { prototype }: { prototype: Instance },
  name: Name,
  replacement: (
    self: Instance,
    original: (...args: Parameters<Instance[Name]>) => ReturnType<Instance[Name]>,
    ...args: Parameters<Instance[Name]>
  ) => ReturnType<Instance[Name]>,
): void {
  const original = prototype[name];
  Object.assign(prototype, {
    [name](this: Instance, ...args: Parameters<Instance[Name]>) {
      return replacement(this, (...changed) => Reflect.apply(original, this, changed), ...args);
    },
  });
}

/** Each takes one safeguard out of this process's copy of the code. The simulator must then report a violation. */
export const MUTATIONS: Record<string, () => void> = {
  'no-epoch-check': () =>
    patch(MemoryStore, 'decide', (store, decide, decision) => {
      const { epoch } = store.byId(decision.next.id) ?? decision.previous;
      return decide({ ...decision, previous: { ...decision.previous, epoch }, next: { ...decision.next, epoch } });
    }),

  'no-fence-on-nodes': () => patch(TransactionManager, 'fence', async () => {}),

  'no-journal-sync': () => patch(SimulatedJournal, 'sync', async () => {}),

  'no-ref-sync': () =>
    patch(Replica, 'checkpoint', async (replica) => {
      if (replica.hasUnsyncedRefs && replica.metadata)
        await replica.journal.checkpoint(replica.id, replica.metadata.generation);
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
