import { randomUUID } from 'node:crypto';
import type { Logger } from 'pino';
import type { Actor } from '../../api/types.js';
import { type Condition, ignore } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import { checksumOf } from '../../protocol/ref-table.js';
import type { ReplicaDetails } from '../../rpc/contract.js';
import type { RepositoryRecord, Store } from '../../store/store.js';
import { type Cluster, describeProblems, type Problems } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import { holdsState, replicaStatus } from '../cluster/replica-status.js';
import { contested } from '../errors.js';
import { decide } from '../write/decision.js';
import { baseOf, epochAbove } from '../write/term.js';
import type { StoreRollbackGuard } from './rollback-guard.js';

/** A node that cannot be heard may be ahead of a store that lost writes, and must not be when it returns. */
const UNHEARD_GENERATIONS = 1_000_000_000;
const MAX_ATTEMPTS = 5;

export interface DataLossDeps {
  store: Store;
  cluster: Cluster;
  logger: Logger;
  decisions: Condition;
  reconciler: ReplicaChecks;
  rollbackGuard: StoreRollbackGuard;
}

/** A repository that no writer can change, and what its nodes have said since. */
interface Inquiry {
  record: RepositoryRecord;
  era: number;
  heard: Map<string, ReplicaDetails>;
  storeIsBehind: boolean;
}

/**
 * Makes the copy on one node the repository, as a new generation. The other copies are then set aside and replaced.
 * A repository of which no copy is left starts again without refs: until then it cannot even be deleted.
 */
export async function acceptDataLoss(
  deps: DataLossDeps,
  { id }: RepositoryRecord,
  name: string,
  actor: Actor,
): Promise<void> {
  for (let attempt = 0, highestEpoch = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const inquiry = await inquire(deps, id, name, highestEpoch);
    if (!inquiry) continue;
    refuseIfCurrent(inquiry);
    // A new writer has come, or the store has lost the epoch that the nodes follow.
    highestEpoch = Math.max(0, ...Array.from(inquiry.heard.values(), ({ epoch }) => epoch));
    if (highestEpoch <= inquiry.record.epoch && (await promote(deps, inquiry, name, actor))) return;
  }
  throw contested();
}

/** Fences first, and hears the nodes then: what they say is no older than the record. Nothing, if a writer came first. */
async function inquire(deps: DataLossDeps, id: string, name: string, above: number): Promise<Inquiry | undefined> {
  const { store, cluster, rollbackGuard } = deps;
  const { era } = store;
  const found = await store.byId(id);
  if (!found?.replicas.includes(name)) throw new ComitiaError('invalid', `${name} is not assigned a replica of it`);
  const record = await store.raiseEpoch(id, found.epoch, epochAbove(found.epoch, above), null);
  if (!record) return undefined;

  await cluster.probeAgain(record.replicas);
  const heard = new Map<string, ReplicaDetails>();
  const problems: Problems = new Map();
  const hear = (node: NodeLink): Promise<unknown> =>
    node.call('testify', { repo: id, epoch: record.epoch }).then(
      (details) => heard.set(node.name, details),
      async (error: unknown) => {
        await node.probe();
        if (node.healthy && record.replicas.includes(node.name)) problems.set(node.name, error);
      },
    );
  await Promise.all(cluster.nodes.map(hear));

  for (const [node, { facts }] of heard) await rollbackGuard.detectRollback(record, node, facts?.generation ?? 0);
  const storeIsBehind = await rollbackGuard.recover(id).then(
    () => false,
    (error: unknown) => {
      // Only a recovery that waits for nodes shows that the store is behind. A store that fails shows nothing.
      if (hasReason(error, 'store_behind')) return true;
      throw error;
    },
  );
  const inquiry = { record, era, heard, storeIsBehind };
  if (problems.size === 0) return inquiry;
  refuseIfCurrent(inquiry);
  const message = `these are running, and may have a current copy: ${describeProblems(problems)}. Try again, or stop them`;
  throw new ComitiaError('unavailable', message, { nodes: [...problems.keys()].sort() });
}

function refuseIfCurrent({ record, heard, storeIsBehind }: Inquiry): void {
  const current = record.replicas.find((node) => {
    const { report, pending } = heard.get(node) ?? {};
    return report?.condition === 'intact' && holdsState(replicaStatus(report, record, pending));
  });
  if (current && !storeIsBehind)
    throw new ComitiaError('conflict', `nothing is lost: the copy on ${current} is current`);
}

/** Returns false if nothing was decided, because the repository is no longer as the inquiry found it. */
async function promote(deps: DataLossDeps, inquiry: Inquiry, name: string, actor: Actor): Promise<boolean> {
  const { store, cluster, logger, reconciler } = deps;
  const { record, era, heard, storeIsBehind } = inquiry;
  const { id } = record;
  const chosen = heard.get(name);
  const isAllGone =
    record.replicas.every((node) => heard.has(node) || cluster.node(node).state === 'removed') &&
    [...heard.values()].every(({ report }) => report.condition === 'missing');
  const kept = chosen?.found ?? (isAllGone ? { head: record.head, checksum: checksumOf([], record.head) } : undefined);
  if (!chosen || !kept)
    throw new ComitiaError('conflict', `${name} ${chosen ? 'has no copy that Git can read' : 'does not answer'}`);

  const highest = Math.max(
    record.generation,
    ...Array.from(heard.values(), ({ facts, pending }) => (pending ?? facts)?.generation ?? 0),
  );
  const generation = highest + (storeIsBehind ? UNHEARD_GENERATIONS : 1);
  const state = { ...kept, generation, round: randomUUID() };
  const next = { ...record, ...state, forkedAt: generation, provisionalHead: false };
  const formerNames = (await store.formerNames.of([id])).get(id);
  // The store goes first: if the node then fails, there is still no current copy, and the command can be repeated.
  const entries = [{ type: 'accept-data-loss' as const, actor, updates: [], head: state.head }];
  const outcome = await decide(store, { previous: record, next, era, entries, answers: [] });
  if (outcome.kind === 'unknown') throw ComitiaError.from(outcome.error);
  if (outcome.kind === 'refused') {
    if (outcome.why.kind === 'failed') throw outcome.why.error;
    return false;
  }
  logger.error(
    { repo: id, node: name, actor },
    `data loss accepted: the copy on ${name} is now generation ${generation}`,
  );

  const { objectFormat, protections, replicas, deletedAt } = next;
  const facts = {
    ...state,
    objectFormat,
    protections,
    replicas,
    formerNames,
    name: next.name,
    deleted: deletedAt !== null,
  };
  try {
    await cluster.node(name).call('promote', { repo: id, base: baseOf(next), expected: chosen.report, facts });
  } catch (error) {
    const message = `the loss is accepted, but ${name} has not confirmed it (${messageOf(error)}): run the command again`;
    throw new ComitiaError('outcome_unknown', message);
  }
  // This only brings the next verification forward.
  await store.maintenance.noteVerification(id, 0, null).catch(ignore);
  deps.decisions.notify();
  await Promise.all(replicas.map((node) => reconciler.check(id, node)));
  return true;
}
