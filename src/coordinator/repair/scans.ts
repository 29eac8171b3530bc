/** The searches for replicas that need attention, from the store's side and from the nodes'. */

import { Condition, forEachAtOnce } from '../../common/async.js';
import type { Routines } from '../../common/routines.js';
import type { RepositoryRecord } from '../../store/store.js';
import { type InventoryDeps, inventory, listReplicas, type Reports } from '../cluster/inventory.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import { isCurrent } from '../cluster/replica-status.js';
import { GRACE_MS } from '../placement/eviction.js';
import type { StoreRollbackGuard } from '../recovery/rollback-guard.js';

const CHECKED_AT_ONCE = 8;
/** For each number of current copies. The next scan finds the rest. */
const MAX_SUSPECTS = 10_000;
const PATROLLED_AT_ONCE = 100;
const HOLDINGS_AT_ONCE = 500;

export interface ScanDeps extends InventoryDeps {
  routines: Routines;
  reconciler: ReplicaChecks;
  rollbackGuard: StoreRollbackGuard;
}

type Suspect = [repo: string, node: string];

/** The replicas that differ from the record, on nodes that could be repaired now. */
function suspectsOf({ cluster }: ScanDeps, record: RepositoryRecord, reports: Reports): Suspect[] {
  const differs = (name: string): boolean => {
    const report = reports(record, name);
    return report !== undefined && !isCurrent(report, record) && !cluster.node(name).writeProblem;
  };
  return record.replicas.filter(differs).map((name) => [record.id, name]);
}

function checkAll({ reconciler, routines }: ScanDeps, suspects: Suspect[]): Promise<void> {
  return forEachAtOnce(suspects, CHECKED_AT_ONCE, (suspect) => reconciler.check(...suspect), routines.signal);
}

/** Repairs every replica that needs it, those of the repositories with fewest copies first. Returns how many it tried. */
export async function fullScan(deps: ScanDeps): Promise<number> {
  const byCopies: Suspect[][] = [];
  for await (const [record, reports] of listReplicas(deps)) {
    deps.routines.signal.throwIfAborted();
    const copies = record.replicas.filter((name) => isCurrent(reports(record, name), record)).length;
    const suspects = byCopies[copies] ?? [];
    byCopies[copies] = suspects;
    if (suspects.length < MAX_SUSPECTS) suspects.push(...suspectsOf(deps, record, reports));
  }
  if (byCopies.some((suspects) => suspects.length >= MAX_SUSPECTS)) deps.reconciler.scanSoon();
  const all = byCopies.flat();
  await checkAll(deps, all);
  return all.length;
}

/** Looks at the next few repositories, at a cost that does not grow with their number. Returns where to go on. */
export async function incrementalScan(deps: ScanDeps, after: string): Promise<string> {
  const records = await deps.store.scan(after, PATROLLED_AT_ONCE);
  const reports = await inventory(deps.cluster.nodes, records);
  await checkAll(
    deps,
    records.flatMap((record) => suspectsOf(deps, record, reports)),
  );
  return records[PATROLLED_AT_ONCE - 1]?.id ?? '';
}

/**
 * Looks at the next few copies on a node, and deletes those that are not assigned: a coordinator that dies in the
 * middle of a move leaves one behind. Returns where to go on.
 */
export async function scanNode(deps: ScanDeps, node: NodeLink, after: string): Promise<string> {
  const { store, routines } = deps;
  const held = await node.call('holdings', { after, limit: HOLDINGS_AT_ONCE });
  const records = await store.byIds(held.map(({ repo }) => repo));
  const strays = records.filter(({ purged, replicas }) => !purged && !replicas.includes(node.name));
  if (strays.length > 0) await new Condition().wait(GRACE_MS, routines.signal);
  await checkAll(
    deps,
    strays.map(({ id }) => [id, node.name]),
  );
  return held[HOLDINGS_AT_ONCE - 1]?.repo ?? '';
}

/**
 * Goes through what a node holds. The store adopts what it has lost, and copies that are no longer assigned are
 * deleted. Returns why some could not be adopted, by repository.
 */
export async function discover(deps: ScanDeps, node: NodeLink): Promise<Map<string, unknown>> {
  const { store, rollbackGuard, routines } = deps;
  const failures = new Map<string, unknown>();
  const strays: Suspect[] = [];
  for (let after: string | undefined = ''; after !== undefined; ) {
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
