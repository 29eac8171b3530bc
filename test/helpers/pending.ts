/** Keeps a node's writes pending: in its journal and its memory, and not in Git's files. */

import type { Cluster } from './cluster.js';
import { POINTS } from './fault-points.js';
import type { Server } from './server.js';

/** Stops the checkpoints that these nodes make by the clock, until each hold is released or its node restarts. */
export async function holdCheckpoints(nodes: Server[]) {
  const holds = await Promise.all(nodes.map((node) => node.trap('before', POINTS.Maintenance.checkpoint, 'hold')));
  await Promise.all(holds.map(({ sprung }) => sprung));
  return holds;
}

/** Stops the background packing, which has the nodes write Git's files, until the coordinator restarts. */
export function holdPacking({ coordinator }: Cluster) {
  return coordinator.trap('before', POINTS.Housekeeping.optimize, 'hold', { matching: '"force":false' });
}

/** Stops the checks that a scan begins when it meets a replica in the middle of a round. They too write Git's files. */
export function holdRepairs({ coordinator }: Cluster) {
  return coordinator.trap('before', POINTS.Reconciler.check, 'hold', { repeats: true });
}
