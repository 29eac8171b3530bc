import { ComitiaError, hasReason, messageOf } from '../../dist/common/errors.js';
import { NodeLink } from '../../dist/coordinator/cluster/node-link.js';
import { RetainedObjects } from '../../dist/coordinator/lfs/retained.js';
import { RefCache } from '../../dist/coordinator/read/ref-cache.js';
import { StoreRollbackGuard } from '../../dist/coordinator/recovery/rollback-guard.js';
import { Round } from '../../dist/coordinator/write/round.js';
import { Quarantine } from '../../dist/node/ingest/quarantine.js';
import { Replica } from '../../dist/node/transaction/replica.js';
import { TransactionManager } from '../../dist/node/transaction/transaction-manager.js';
import type { ReplicaDetails } from '../../dist/rpc/contract.js';
import type { RepositoryRecord } from '../../dist/store/store.js';
import { MemoryStore } from './cluster/memory-store.js';
import { SimulatedJournal } from './disk/journal.js';
import { SimulatedLfsFiles, SimulatedLfsIndex } from './disk/lfs.js';
import { SimulatedLfsInbox } from './disk/lfs-inbox.js';
import { SimulatedPacker } from './disk/packer.js';
import { SimulatedPending } from './disk/pending.js';
import { Operator } from './workload/operator.js';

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

/** Each function takes one safeguard out of this process's copy of the code. The simulator must then report a violation. */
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
      if (replica.uncheckpointed && replica.metadata)
        await replica.journal.checkpoint(replica.id, replica.metadata.generation);
      replica.uncheckpointed = undefined;
    }),

  'acknowledge-before-quorum': () =>
    patch(Round, 'commit', async (round, commit) => {
      void commit();
      // The product asserts that a majority has committed, so it is told that one has.
      round.committedOn.push(...round.precommittedOn);
      return true;
    }),

  'read-any-replica': () =>
    patch(TransactionManager, 'readRefs', (_, read, request, ...rest) =>
      read({ ...request, state: { ...request.state, ...(request.waitMs === 0 && { generation: 0 }) } }, ...rest),
    ),

  // A copy that has missed a round, such as another coordinator's, is served as if it were the newest.
  'list-any-copy': () => {
    const served = new WeakMap<RefCache, RepositoryRecord>();
    patch(RefCache, 'list', async (cache, list, record, query) => {
      const pages = await list(record, query);
      if (pages) served.set(cache, record);
      const earlier = served.get(cache);
      return pages ?? (earlier?.id === record.id ? list(earlier, query) : undefined);
    });
  },

  'trust-the-store': () => patch(StoreRollbackGuard, 'detectRollback', async () => false),

  // This is what `git pack-objects --keep-unreachable` does once the replica has a bitmap.
  'copy-only-reachable': () =>
    patch(SimulatedPacker, 'streamEveryObject', (packer, streamEveryObject, signal) => {
      const { bitmap, refs } = packer.disk.folder(packer.repo);
      return bitmap ? packer.streamRevisions([...refs.values()], signal) : streamEveryObject(signal);
    }),

  'hear-before-fencing': () => {
    const heard = new WeakMap<NodeLink, ReplicaDetails>();
    patch(Operator, 'adoptCopy', async (_, adoptCopy, coordinator, repo, ...rest) => {
      const hear = async (node: NodeLink) => heard.set(node, await node.call('testify', { repo }));
      await Promise.allSettled(coordinator.cluster.nodes.map(hear));
      return adoptCopy(coordinator, repo, ...rest);
    });
    patch(NodeLink, 'call', async (node, call, method, request, signal) => {
      const earlier = method === 'testify' && 'epoch' in request && heard.get(node);
      if (!earlier) return call(method, request, signal);
      heard.delete(node);
      return earlier;
    });
  },

  'failed-read-lifts-guard': () =>
    patch(StoreRollbackGuard, 'recover', (_, recover, id) =>
      recover(id).catch((error: unknown) => {
        if (hasReason(error, 'store_behind')) throw error;
        throw new ComitiaError('unavailable', messageOf(error), { reason: 'store_behind', nodes: [] });
      }),
    ),

  'quarantine-gives-pack-away': () => {
    patch(Quarantine, 'moveIn', (quarantine, moveIn, ...args) => {
      quarantine.isForOneRound = true;
      return moveIn(...args);
    });
    patch(Replica, 'requireObjects', async () => {});
  },

  'journal-without-objects': () =>
    patch(SimulatedJournal, 'precommit', (_, precommit, repo, record) =>
      precommit(repo, { ...record, pack: undefined }),
    ),

  'no-lfs-file-sync': () => patch(SimulatedLfsFiles, 'syncFolders', async () => {}),

  'no-lfs-index': () => patch(SimulatedLfsIndex, 'update', async () => {}),

  // The peer is not told the state that is copied, so it cannot say that it has dropped the object since.
  'wait-for-dropped-lfs': () =>
    patch(SimulatedLfsInbox, 'pullInto', (_, pullInto, folder, peer, repo, object, signal) =>
      pullInto(folder, peer, repo, object, signal),
    ),
  'lfs-drop-ignores-new-commits': () => patch(RetainedObjects, 'advanceTo', async () => {}),

  // A fork builds on any earlier pack of its source, and keeps a shared pack whatever is to be dropped.
  'share-any-pack': () => patch(SimulatedPacker, 'reaches', async () => true),
  'no-pack-flush': () => patch(SimulatedPending, 'flush', async () => {}),

  // Only a drop that is under way still reads the marks, to confirm its own work on the assigned replicas.
  'ignore-drop-marks': () =>
    patch(NodeLink, 'call', async (_, call, method, request, signal) =>
      method === 'dropMark' && !('epoch' in request && request.epoch) ? 0 : call(method, request, signal),
    ),
};
