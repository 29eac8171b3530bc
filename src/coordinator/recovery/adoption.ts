import type { Logger } from 'pino';
import type { Condition } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { Routines } from '../../common/routines.js';
import { newestNames } from '../../protocol/former-names.js';
import { hasProvisionalHead } from '../../protocol/provisional-head.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { ReplicaDetails } from '../../rpc/contract.js';
import { type LogEntry, type RepositoryRecord, reservation, type Store } from '../../store/store.js';
import type { Cluster } from '../cluster/cluster.js';
import type { ReplicaChecks } from '../cluster/replica-checks.js';
import { contested } from '../errors.js';
import { epochAbove } from '../write/term.js';
import { SYSTEM, type Write, type WriteResult } from '../write/write.js';

const MAX_ATTEMPTS = 10;

export interface AdoptionDeps {
  store: Store;
  cluster: Cluster;
  logger: Logger;
  routines: Routines;
  decisions: Condition;
  reconciler: ReplicaChecks;
  rollbackGuard: { check(record: RepositoryRecord): Promise<RepositoryRecord> };
  router: { submit(record: RepositoryRecord, write: Write): Promise<WriteResult> };
}

/** What every node that answers knows of the repository, whether or not it is assigned a replica. */
async function queryNodes({ cluster }: AdoptionDeps, repo: string): Promise<Map<string, ReplicaDetails>> {
  const heard = new Map<string, ReplicaDetails>();
  await Promise.allSettled(
    cluster.nodes.map(async (node) => heard.set(node.name, await node.call('testify', { repo }))),
  );
  return heard;
}

/** Brings the store up to the highest state that a replica has committed. It needs word from every replica. */
export async function adopt(
  deps: AdoptionDeps,
  id: string,
  witness: { node: string; generation: number },
): Promise<void> {
  const { store, cluster, logger } = deps;
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const heard = await queryNodes(deps, id);
    const [best] = [...heard.values()].flatMap(({ facts }) => facts ?? []).sort((a, b) => b.generation - a.generation);
    const record = await store.byId(id);
    const stored = record?.generation ?? 0;
    if (record?.purged || stored >= Math.max(witness.generation, best?.generation ?? 0)) return;
    const needed = new Set([witness.node, ...(best?.replicas ?? [])]);
    const unheard = [...needed].filter((name) => !heard.has(name) && cluster.node(name).state !== 'removed');
    if (unheard.length > 0) throw halted(unheard.sort());
    if (!best || best.generation <= stored) return;
    if (!record) {
      await reserveFor(store, id, best);
      continue;
    }

    const epoch = epochAbove(record.epoch, ...[...heard.values()].map((details) => details.epoch));
    const previous = await store.raiseEpoch(id, record.epoch, epoch, null);
    if (previous?.generation !== stored) continue;
    // A node of an older release has not kept them, so the best replica alone may not have them all.
    const formerNames = newestNames([...heard.values()].flatMap(({ facts }) => facts?.formerNames ?? []));
    const decide = (name: string): ReturnType<typeof store.decide> => {
      const entry: LogEntry = { type: 'recover', actor: SYSTEM, updates: [], name };
      const next = { ...recordOf(previous, best), name };
      return store.decide({ previous, next, entries: [entry], answers: [], formerNames });
    };
    let result = await decide(best.name);
    if (result.kind === 'name_taken') {
      const parked = `recovered/${id}`;
      result = await decide(parked);
      if (result.kind === 'decided') deps.routines.start('reclaiming a name', reclaim(deps, id, parked, best.name));
    }
    if (result.kind === 'failed') throw result.error;
    if (result.kind !== 'decided') continue;
    logger.error(
      { repo: id, name: best.name },
      `the store has adopted generation ${best.generation} from the replicas`,
    );
    deps.decisions.notify();
    // The adopted placement may leave out a node that has a copy.
    deps.reconciler.searchNodes();
    return;
  }
  throw contested();
}

/** Gives the store a row for a repository that it has never heard of. */
export function reserveFor(
  store: Store,
  id: string,
  { name, objectFormat, head, replicas }: ReplicaMetadata,
): Promise<void> {
  return store.reserve(reservation({ id, name, objectFormat, head, replicas }));
}

function recordOf(previous: RepositoryRecord, facts: ReplicaMetadata): RepositoryRecord {
  const { generation, checksum, round, head, replicas, protections, deleted } = facts;
  return {
    ...{ ...previous, generation, checksum, round, head, replicas, protections },
    provisionalHead: hasProvisionalHead(facts),
    deletedAt: deleted ? (previous.deletedAt ?? Date.now()) : null,
    logFloor: previous.generation === 0 ? generation - 1 : previous.logFloor,
    // The store may have decided rounds since it went back, unheard by this replica. A copy with those is set aside.
    forkedAt: previous.generation === 0 ? 0 : previous.generation + 1,
  };
}

/** The name's holder may have given it up in the writes that the store lost, and is then adopted without it. */
async function reclaim(deps: AdoptionDeps, id: string, parked: string, wanted: string): Promise<void> {
  const { store, rollbackGuard, logger } = deps;
  const holder = await store.byName(wanted);
  if (holder) await rollbackGuard.check(holder);
  // The replicas still have the wanted name, and a round that changes nothing for them decides nothing.
  for (const name of [parked, wanted]) {
    const record = await store.byId(id);
    if (record?.name !== parked) return;
    if (name === wanted && (await store.byName(wanted))) {
      return logger.error({ repo: id }, `another repository is named ${wanted} by now, so this one is ${parked}`);
    }
    await deps.router.submit(record, {
      type: 'rename',
      actor: SYSTEM,
      subtransactions: [{ updates: [], name }],
    });
  }
}

function halted(nodes: string[]): ComitiaError {
  const message =
    `the store has lost writes to this repository, and recovers them once it has heard from ${nodes.join(', ')}. ` +
    'If that cannot be, see comitia repo accept-data-loss';
  return new ComitiaError('unavailable', message, { reason: 'store_behind', nodes });
}
