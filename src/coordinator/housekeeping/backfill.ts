/** Makes sure that every replica has the objects that the log refers to, so that any replica can undo a write. */

import type { Logger } from 'pino';
import { messageOf } from '../../common/errors.js';
import type { Routines } from '../../common/routines.js';
import { stateOf } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import { type DropDeps, finishDrop } from './drops.js';
import { loggedValues } from './logged-values.js';

const CATCH_UP_MS = 2000;

export interface BackfillDeps extends DropDeps {
  logger: Logger;
  routines: Routines;
}

export interface Gap {
  fault: string;
  isFilled: boolean;
}

/**
 * Has each of these replicas fetch from the others any objects that the log refers to and that the replica lacks.
 * Returns what was missing, by node.
 */
export async function backfill(
  deps: BackfillDeps,
  record: RepositoryRecord,
  nodes: string[],
): Promise<Map<string, Gap>> {
  const { cluster, store, routines, logger } = deps;
  const gaps = new Map<string, Gap>();
  const dropMark = await finishDrop(deps, record);
  if (dropMark === undefined) return gaps;

  const read = { repo: record.id, state: stateOf(record), waitMs: CATCH_UP_MS };
  const lacking = (node: string, oids: string[]): Promise<string[]> =>
    cluster.node(node).call('lacking', { ...read, oids }, routines.signal);
  const fill = async (node: string, missing: string[]): Promise<string[]> => {
    let left = missing;
    for (const { name, peer } of nodes.filter((other) => other !== node).map((other) => cluster.node(other))) {
      if ((await lacking(name, left)).length === left.length) continue;
      await cluster.node(node).call('backfill', { ...read, oids: left, peer }, routines.signal);
      left = await lacking(node, left);
    }
    return left;
  };
  // Earlier log entries refer to objects that were given up on purpose, by a drop or by a recovery.
  const after = Math.max(dropMark, record.forkedAt);
  for (const node of nodes) {
    try {
      for await (const oids of loggedValues(store, record.id, after, record.generation)) {
        const missing = await lacking(node, oids);
        if (missing.length === 0) continue;
        const [lost] = await fill(node, missing);
        if (gaps.get(node)?.isFilled === false) continue;
        const fault = `it lacks objects that the log names, such as ${lost ?? missing[0]}`;
        gaps.set(node, {
          fault: lost ? `${fault}, and so does every replica that was checked` : fault,
          isFilled: !lost,
        });
      }
    } catch (error) {
      const fault = `it could not be checked for the objects that the log names: ${messageOf(error)}`;
      gaps.set(node, { fault, isFilled: false });
    }
  }
  // If objects were dropped during the check, their absence is not a fault.
  if (gaps.size > 0 && (await finishDrop(deps, record)) !== dropMark) gaps.clear();
  for (const [node, { fault, isFilled }] of gaps) {
    logger.warn({ repo: record.id, node, why: fault, isFilled }, 'a replica may have been unable to undo a write');
  }
  return gaps;
}
