import { setTimeout as sleep } from 'node:timers/promises';
import type { RepositoryRecord } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';
import { inventory, type Reports, SCAN_PAGE_SIZE } from '../cluster/inventory.js';
import type { WriterControls } from '../write/writer-controls.js';

/** The pauses before each further check of a replica that is behind, but may only be lagging by a few rounds. */
const RECHECK_PAUSES_MS = [10, 40, 150, 300, 500, 1000];

export interface TrailingDeps {
  cluster: Cluster;
  writers: WriterControls;
}

type Reported = [RepositoryRecord, Reports];

/**
 * Passes repositories on with their replicas' reports, in any order. Where a replica may only be finishing a round, it
 * first asks again for a while, so that a busy repository does not look unhealthy.
 */
export async function* recheckTrailing(
  deps: TrailingDeps,
  reported: AsyncIterable<Reported> | Reported[],
): AsyncGenerator<Reported> {
  let lagging: RepositoryRecord[] = [];
  for await (const [record, reports] of reported) {
    if (mayTrail(deps, record, reports)) lagging.push(record);
    else yield [record, reports];
  }
  // The records are not read again, so a replica that keeps up reaches them however busy the repository is.
  for (const pauseMs of RECHECK_PAUSES_MS) {
    if (lagging.length === 0) break;
    await sleep(pauseMs);
    const again = lagging;
    lagging = [];
    while (again.length > 0) {
      const records = again.splice(-SCAN_PAGE_SIZE);
      const reports = await inventory(deps.cluster.nodes, records);
      const isLast = pauseMs === RECHECK_PAUSES_MS.at(-1) || lagging.length >= SCAN_PAGE_SIZE;
      for (const record of records) {
        if (!isLast && mayTrail(deps, record, reports)) lagging.push(record);
        else yield [record, reports];
      }
    }
  }
}

function mayTrail({ cluster, writers }: TrailingDeps, record: RepositoryRecord, reports: Reports): boolean {
  return record.replicas.some((node) => {
    const report = reports(record, node);
    if (!report || report.condition === 'damaged' || report.generation >= record.generation) return false;
    const hasDroppedOut = writers.get(record.id)?.lanes.some((lane) => lane.node.name === node && !lane.isOpen);
    return record.deletedAt === null && !hasDroppedOut && !cluster.node(node).writeProblem;
  });
}
