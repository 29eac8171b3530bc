/** Deletes a node's copy of a repository once the copy is no longer assigned to the node. */

import type { Logger } from 'pino';
import type { RepositoryRecord } from '../../store/store.js';
import { confirmCommitted, type ReadDeps } from '../read/routing.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';
import { baseOf } from '../write/term.js';
import type { Writer } from '../write/writer.js';

/** How long an unassigned copy is kept, if requests that are under way may still depend on it. */
export const GRACE_MS = 5000;

export interface EvictionDeps extends ReadDeps {
  logger: Logger;
  rollbackGuard: StoreRollbackGuard;
}

/**
 * Deletes a node's copy if the copy is not assigned, and a majority of the assigned replicas have committed everything
 * that the copy could hold.
 */
export async function evict(deps: EvictionDeps, writer: Writer, name: string): Promise<void> {
  const { id: repo } = writer;
  const node = deps.cluster.node(name);
  const term = await writer.betweenRounds((current) => current);
  if (term.record.replicas.includes(name) || writer.learners.has(name)) return;
  const { report: expected, facts, pending } = await node.call('testify', { repo });
  if (expected.condition === 'missing' && !facts && !pending) return;
  if (await deps.rollbackGuard.detectRollback(term.record, name, expected.generation)) return;
  if (expected.generation > term.record.generation || writer.learners.has(name)) return;
  await confirmCommitted(deps, term.record);
  await node.call('remove', { repo, base: term.base, expected });
}

/** Deletes a node's copy of a purged repository. A copy with a later generation than the store's is kept. */
export async function evictPurged(
  { cluster, logger }: EvictionDeps,
  record: RepositoryRecord,
  name: string,
): Promise<void> {
  const node = cluster.node(name);
  const { report: expected, epoch } = await node.call('testify', { repo: record.id });
  if (expected.generation > record.generation) {
    return logger.error({ repo: record.id, node: name }, 'a purged repository has a newer copy, which is kept');
  }
  const base = baseOf({ ...record, epoch: Math.max(record.epoch, epoch + 1) });
  await node.call('remove', { repo: record.id, base, expected, purged: true });
}
