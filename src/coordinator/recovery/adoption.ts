import { ComitiaError } from '../../common/errors.js';
import { newestNames } from '../../protocol/former-names.js';
import { hasProvisionalHead } from '../../protocol/provisional-head.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { ReplicaDetails } from '../../rpc/contract.js';
import { type LogEntry, type RepositoryRecord, reservation } from '../../store/store.js';
import type { Coordinator } from '../coordinator.js';
import { contested, epochAbove } from '../write/leadership.js';
import { SYSTEM } from '../write/write.js';

const MAX_ATTEMPTS = 10;

/** What every node that answers knows of the repository, whether or not it is assigned a replica. */
export async function queryNodes({ cluster }: Coordinator, repo: string): Promise<Map<string, ReplicaDetails>> {
  const heard = new Map<string, ReplicaDetails>();
  await Promise.allSettled(
    cluster.nodes.map(async (node) => heard.set(node.name, await node.call('testify', { repo }))),
  );
  return heard;
}

/** Brings the store up to the highest state that a replica has committed. It needs word from every replica. */
export async function adopt(
  coordinator: Coordinator,
  id: string,
  witness: { node: string; generation: number },
): Promise<void> {
  const { store, cluster, logger } = coordinator;
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const heard = await queryNodes(coordinator, id);
    const [best] = [...heard.values()].flatMap(({ facts }) => facts ?? []).sort((a, b) => b.generation - a.generation);
    const record = await store.byId(id);
    const stored = record?.generation ?? 0;
    if (record?.purged || stored >= Math.max(witness.generation, best?.generation ?? 0)) return;
    const needed = new Set([witness.node, ...(best?.replicas ?? [])]);
    const unheard = [...needed].filter((name) => !heard.has(name) && cluster.node(name).state !== 'removed');
    if (unheard.length > 0) throw halted(unheard.sort());
    if (!best || best.generation <= stored) return;
    if (!record) {
      await reserveFor(coordinator, id, best);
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
    let { kind } = await decide(best.name);
    if (kind === 'name_taken') {
      const parked = `recovered/${id}`;
      ({ kind } = await decide(parked));
      if (kind === 'decided')
        coordinator.routines.start('reclaiming a name', reclaim(coordinator, id, parked, best.name));
    }
    if (kind !== 'decided') continue;
    logger.error(
      { repo: id, name: best.name },
      `the store has adopted generation ${best.generation} from the replicas`,
    );
    coordinator.decisions.notify();
    // The adopted placement may leave out a node that has a copy.
    coordinator.reconciler.searchNodes();
    return;
  }
  throw contested();
}

/** Gives the store a row for a repository that it has never heard of. */
export function reserveFor(
  { store }: Coordinator,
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
async function reclaim(coordinator: Coordinator, id: string, parked: string, wanted: string): Promise<void> {
  const { store, rollbackGuard, logger } = coordinator;
  const holder = await store.byName(wanted);
  if (holder) await rollbackGuard.check(holder);
  // The replicas still have the wanted name, and a round that changes nothing for them decides nothing.
  for (const name of [parked, wanted]) {
    const record = await store.byId(id);
    if (record?.name !== parked) return;
    if (name === wanted && (await store.byName(wanted))) {
      return logger.error({ repo: id }, `another repository is named ${wanted} by now, so this one is ${parked}`);
    }
    await coordinator.submit(record, { type: 'rename', actor: SYSTEM, subtransactions: [{ updates: [], name }] });
  }
}

function halted(nodes: string[]): ComitiaError {
  const message =
    `the store has lost writes to this repository, and recovers them once it has heard from ${nodes.join(', ')}. ` +
    'If that cannot be, see comitia repo accept-data-loss';
  return new ComitiaError('unavailable', message, { reason: 'store_behind', nodes });
}
