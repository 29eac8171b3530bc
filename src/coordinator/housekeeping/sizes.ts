/** A decision adds its packs to a repository's size. Measuring a replica corrects that figure. */

import { forEachAtOnce, ignore } from '../../common/async.js';
import type { Routines } from '../../common/routines.js';
import { stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';

const CATCH_UP_MS = 2000;
const PAGE_SIZE = 100;
const AT_ONCE = 2;
const [BUSY_PAUSE_MS, IDLE_PAUSE_MS] = [100, 5000];

export interface SizeDeps {
  store: Store;
  cluster: Cluster;
  routines: Routines;
}

/** Stores the size that the first of these nodes to answer gives. Returns whether any has answered. */
export async function measure(
  { store, cluster, routines }: SizeDeps,
  record: RepositoryRecord,
  nodes = record.replicas,
): Promise<boolean> {
  const read = { repo: record.id, state: stateOf(record), waitMs: CATCH_UP_MS };
  for (const node of nodes.map((name) => cluster.node(name)).filter(({ healthy }) => healthy)) {
    const bytes = await node.call('measure', read, routines.signal).catch(ignore);
    if (bytes === undefined) continue;
    await store.usage.note(record, bytes);
    return true;
  }
  return false;
}

/** Measures the repositories whose size the store does not know, because it was upgraded, rebuilt or corrected. */
export function startMeasuring(deps: SizeDeps): void {
  let after = '';
  let pauseMs = BUSY_PAUSE_MS;
  const measurePage = async (): Promise<void> => {
    pauseMs = IDLE_PAUSE_MS;
    const records = await deps.store.usage.unmeasured(after, PAGE_SIZE);
    after = records[PAGE_SIZE - 1]?.id ?? '';
    await forEachAtOnce(records, AT_ONCE, async (record) => {
      if (record.generation > 0 && (await measure(deps, record))) pauseMs = BUSY_PAUSE_MS;
    });
  };
  // An outage of the store is logged elsewhere.
  deps.routines.repeat(
    'measuring repositories',
    () => pauseMs,
    () => measurePage().catch(ignore),
  );
}
