import type { Logger } from 'pino';
import { ignore, Semaphore } from '../../common/async.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import type { Routines } from '../../common/routines.js';
import type { Report } from '../../rpc/contract.js';
import type { Store } from '../../store/store.js';
import { describeProblems, type NodeProblems } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import { type DropDeps, finishDrop } from '../housekeeping/drops.js';
import { loggedValues } from '../housekeeping/logged-values.js';
import type { Lane } from '../write/lane.js';
import type { Term } from '../write/term.js';
import type { Writer } from '../write/writer.js';
import { type ClassifyDeps, classify } from './classify.js';

/**
 * Copying is repeated outside the lane until a pass takes less than this, so that few rounds pile up behind the last
 * copy, which runs in the lane.
 */
const QUICK_COPY_MS = 1000;
const MAX_PASSES = 5;
/** If the log refers to more objects than this, a repair copies every object instead of listing them. */
const MAX_KEPT_OBJECTS = 200_000;
const COPIES_AT_ONCE = 4;

export interface RepairDeps extends ClassifyDeps, DropDeps {
  logger: Logger;
  routines: Routines;
  repairs: RepairLoad;
}

/** Counts the repairs of all repositories on this coordinator, and limits how many copy at the same time. */
export class RepairLoad {
  running = 0;
  completed = 0;
  failed = 0;
  readonly slots = new Semaphore(COPIES_AT_ONCE);
}

/**
 * Brings the replica of a closed lane up to date, and reopens the lane. The last copy is the reopened lane's first
 * step, so new rounds wait behind it. `andThen` runs before the writer starts any of those rounds.
 */
export async function repair(
  deps: RepairDeps,
  writer: Writer,
  lane: Lane,
  andThen?: (term: Term) => Promise<void>,
): Promise<void> {
  const { repairs, logger, rollbackGuard } = deps;
  const { node } = lane;
  const force = andThen !== undefined;
  let copied = false;
  const catchUp = async (term: Term, inLane?: AbortSignal): Promise<number> => {
    const report = await node.call('settle', { repo: writer.id, base: term.base }, inLane);
    const state = await classify(deps, term.record, node.name, report);
    if (state === 'current') return report.generation;
    // A replica that is ahead of the store must never be rolled back.
    if (rollbackGuard.isStoreBehind(writer.id)) {
      writer.leadership.observe((await rollbackGuard.check(term.record)).epoch);
      throw new ComitiaError('unavailable', 'the store was behind the replicas');
    }
    if (!copied) repairs.running++;
    copied = true;
    const replace = (): Promise<Report> => copyFromPeer(deps, term, node, report, state === 'diverged', inLane);
    return (await (inLane ? replace() : repairs.slots.run(replace))).generation;
  };

  try {
    let reached = 0;
    for (let pass = 0, took = QUICK_COPY_MS; pass < MAX_PASSES && took >= QUICK_COPY_MS; pass++) {
      const started = performance.now();
      reached = await catchUp(await writer.betweenRounds((term) => term, force));
      took = performance.now() - started;
    }
    const { last, record } = await writer.betweenRounds(async (term) => {
      lane.reopen();
      const last = lane.run(async (signal) => {
        if (reached !== term.base.generation) lane.reached = await catchUp(term, signal);
      });
      await andThen?.(term);
      return { last, record: term.record };
    }, force);
    writer.changed.notify();
    await last;
    if (!copied) return;
    repairs.completed++;
    deps.housekeeping.note(writer.id);
    // If this fails, the next verification repeats the drop.
    deps.routines.start('finishing a drop', finishDrop(deps, record).catch(ignore));
    logger.info({ repo: writer.id, node: node.name }, 'repaired a replica');
  } catch (error) {
    if (copied) repairs.failed++;
    throw error;
  } finally {
    if (copied) repairs.running--;
  }
}

async function copyFromPeer(
  { cluster, store }: RepairDeps,
  { record, base }: Term,
  node: NodeLink,
  report: Report,
  diverged: boolean,
  signal: AbortSignal | undefined,
): Promise<Report> {
  const repo = record.id;
  const problems: NodeProblems = new Map();
  let expected = report;
  for (const peer of record.replicas.filter((name) => name !== node.name).map((name) => cluster.node(name))) {
    try {
      // The peer is checked first, because a copy is set aside only when there is a good copy to replace it with.
      await peer.call('listRefs', { repo, state: base, waitMs: QUICK_COPY_MS, limit: 0 }, signal);
      if (diverged && expected === report) expected = await node.call('setAside', { repo, base, expected });
      const keep = expected.condition === 'intact' ? await loggedObjects(store, repo, expected.generation) : undefined;
      const request = { repo, base, expected, peer: peer.peer, keep };
      // The node itself would wait a minute for a frozen peer, which is too long when a quorum depends on this copy.
      return await peer.whileHealthy((stop) => node.call('copy', request, stop), signal);
    } catch (error) {
      if (!node.healthy || signal?.aborted || hasReason(error, 'fenced')) throw error;
      problems.set(peer.name, error);
    }
  }
  throw new ComitiaError('unavailable', `there is no current replica to copy from: ${describeProblems(problems)}`);
}

/**
 * The objects that the log refers to after a generation, or undefined if there are too many. A repair copies them too,
 * so that a force-push can be undone on every replica.
 */
async function loggedObjects(store: Store, repo: string, generation: number): Promise<string[] | undefined> {
  const oids = new Set<string>();
  for await (const page of loggedValues(store, repo, generation)) {
    for (const oid of page) oids.add(oid);
    if (oids.size > MAX_KEPT_OBJECTS) return undefined;
  }
  return [...oids];
}
