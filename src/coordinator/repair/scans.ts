/**
 * The scans for replicas that need repair or deletion. Some go through the store's list of repositories, and others
 * through a node's.
 */

import { Condition, forEachAtOnce } from '../../common/async.js';
import type { Routines } from '../../common/routines.js';
import type { RepositoryRecord } from '../../store/store.js';
import { type InventoryDeps, inventory, listReplicas, type Reports, skipEqualPages } from '../cluster/inventory.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import { isCurrent } from '../cluster/replica-status.js';
import { GRACE_MS } from '../placement/eviction.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';

const CHECKED_AT_ONCE = 8;
/** The most replicas that a full scan collects for each number of current copies. The next scan finds the rest. */
const MAX_STALE_REPLICAS = 10_000;
const INCREMENTAL_PAGE_SIZE = 100;
const HOLDINGS_AT_ONCE = 500;

export interface ScanDeps extends InventoryDeps {
  routines: Routines;
  reconciler: ReplicaChecks;
  rollbackGuard: StoreRollbackGuard;
}

type ReplicaId = [repo: string, node: string];

/** The replicas that differ from the record, and whose nodes are able to be repaired now. */
function staleReplicasOf({ cluster }: ScanDeps, record: RepositoryRecord, reports: Reports): ReplicaId[] {
  const differs = (name: string): boolean => {
    const report = reports(record, name);
    return report !== undefined && !isCurrent(report, record) && !cluster.node(name).writeProblem;
  };
  return record.replicas.filter(differs).map((name) => [record.id, name]);
}

function checkAll({ reconciler, routines }: ScanDeps, replicas: ReplicaId[]): Promise<void> {
  return forEachAtOnce(replicas, CHECKED_AT_ONCE, (replica) => reconciler.check(...replica), routines.signal);
}

/**
 * Repairs every replica that needs it, starting with the repositories that have the fewest current copies. Returns how
 * many replicas it tried to repair.
 */
export async function fullScan(deps: ScanDeps): Promise<number> {
  const byCopies: ReplicaId[][] = [];
  for await (const [record, reports] of listReplicas(deps, true)) {
    deps.routines.signal.throwIfAborted();
    const copies = record.replicas.filter((name) => isCurrent(reports(record, name), record)).length;
    const replicas = byCopies[copies] ?? [];
    byCopies[copies] = replicas;
    if (replicas.length < MAX_STALE_REPLICAS) replicas.push(...staleReplicasOf(deps, record, reports));
  }
  if (byCopies.some((replicas) => replicas.length >= MAX_STALE_REPLICAS)) deps.reconciler.scanSoon();
  const all = byCopies.flat();
  await checkAll(deps, all);
  return all.length;
}

/**
 * Checks the next page of repositories, so its cost does not grow with the cluster. Returns the cursor for the next
 * call.
 */
export async function incrementalScan(deps: ScanDeps, after: string): Promise<string> {
  const records = await deps.store.scan(after, INCREMENTAL_PAGE_SIZE);
  const reports = await inventory(deps.cluster.nodes, records);
  await checkAll(
    deps,
    records.flatMap((record) => staleReplicasOf(deps, record, reports)),
  );
  return records[INCREMENTAL_PAGE_SIZE - 1]?.id ?? '';
}

/**
 * Checks the next page of copies on a node, and deletes those that are not assigned. A coordinator that dies in the
 * middle of a move leaves such a copy behind. Returns the cursor for the next call.
 */
export async function scanNode(deps: ScanDeps, node: NodeLink, after: string): Promise<string> {
  const { store, routines } = deps;
  const held = await node.call('holdings', { after, limit: HOLDINGS_AT_ONCE });
  const records = await store.byIds(held.map(({ repo }) => repo));
  const generations = new Map(held.map(({ repo, generation }) => [repo, generation]));
  // A purge that is cut short leaves copies too. A copy that is newer than its purged repository is kept on purpose.
  const strays = records.filter(({ id, purged, replicas, generation }) =>
    purged ? (generations.get(id) ?? 0) <= generation : !replicas.includes(node.name),
  );
  if (strays.length > 0) await new Condition().wait(GRACE_MS, routines.signal);
  await checkAll(
    deps,
    strays.map(({ id }) => [id, node.name]),
  );
  return held[HOLDINGS_AT_ONCE - 1]?.repo ?? '';
}

/**
 * Compares every copy on a node, after the ID `from`, with the store. The store adopts the writes that it has lost, and
 * copies that are no longer assigned are deleted. Returns the errors of the adoptions that failed, by repository.
 */
export async function discover(deps: ScanDeps, node: NodeLink, from = ''): Promise<Map<string, unknown>> {
  const { store, rollbackGuard, routines } = deps;
  const failures = new Map<string, unknown>();
  const strays: ReplicaId[] = [];
  for (let after: string | undefined = from; ; ) {
    after = await skipEqualPages(store, [node], after, false);
    if (after === undefined) break;
    const held: { repo: string; generation: number }[] = await node.call('holdings', {
      after,
      limit: HOLDINGS_AT_ONCE,
    });
    const records = new Map((await store.byIds(held.map(({ repo }) => repo))).map((record) => [record.id, record]));
    const compare = async ({ repo, generation }: (typeof held)[number]): Promise<void> => {
      let record = records.get(repo);
      if (
        !record?.purged &&
        (await rollbackGuard.detectRollback(record ?? { id: repo, generation: 0 }, node.name, generation))
      ) {
        record = await rollbackGuard.recover(repo).catch((error: unknown) => void failures.set(repo, error));
        if (!record) return;
      }
      if (record?.purged || !record?.replicas.includes(node.name)) strays.push([repo, node.name]);
    };
    await forEachAtOnce(held, CHECKED_AT_ONCE, compare, routines.signal);
    after = held[HOLDINGS_AT_ONCE - 1]?.repo;
  }
  routines.start('deleting copies', checkAll(deps, strays));
  return failures;
}
