import type { Subtransaction } from '../../protocol/subtransaction.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Coordinator } from '../coordinator.js';
import { noSuchRepository, type Term } from './leadership.js';
import type { Write, WriteResult } from './write.js';
import { Batch, waitingFor } from './write-queue.js';

/**
 * Carries a write whose content depends on the repository's settings. `derive` runs on the writer, between two rounds,
 * and the next round is this write's alone. The store decides that round only on the state that `derive` has seen, so
 * no other write comes between. The nodes vote on an ordinary subtransaction.
 */
export function submitDerived(
  coordinator: Coordinator,
  record: RepositoryRecord,
  template: Omit<Write, 'subtransactions'>,
  derive: (current: RepositoryRecord) => { subtransaction: Subtransaction; known: object },
): Promise<WriteResult> {
  const write: Write = { ...template, subtransactions: [] };
  const waiting = waitingFor(write);
  /** Returns whether the write has its answer. After a few setbacks that answer is a failure. */
  const attempt = (): Promise<boolean> => {
    const writer = coordinator.writerOf(record);
    return writer.betweenRounds(async (term: Term) => {
      if (term.record.deletedAt !== null) throw noSuchRepository(record.name);
      const { subtransaction, known } = derive(term.record);
      Object.assign(write, { subtransactions: [subtransaction], known });
      const { lanes } = writer;
      const again = await writer.carry(term, new Batch([waiting]), lanes, coordinator.cluster.threshold(lanes.length));
      return again.length === 0;
    }, true);
  };
  return coordinator.track(write, async () => {
    await coordinator.writerOf(record).gatherQuorum();
    while (!(await attempt()));
    return waiting.result.promise;
  });
}
