import { randomUUID } from 'node:crypto';
import type { Actor } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import { checksumOf } from '../refs/ref-table.js';
import type { RepositoryRecord } from '../store/store.js';
import { hearNodes } from './adoption.js';
import type { Coordinator } from './coordinator.js';
import { baseOf, contested, epochAbove } from './leadership.js';
import { matches } from './replica-state.js';

/** A node that cannot be heard may be ahead of a store that lost writes, and must not be when it returns. */
const UNHEARD_GENERATIONS = 1_000_000_000;

/**
 * Makes the copy on one node the repository, as a new generation. The other copies are then set aside and replaced.
 * A repository of which no copy is left starts again without refs: until then it cannot even be deleted.
 */
export async function acceptDataLoss(
  coordinator: Coordinator,
  { id }: RepositoryRecord,
  name: string,
  actor: Actor,
): Promise<void> {
  const { store, cluster, vetting, logger, upkeep } = coordinator;
  const heard = await hearNodes(coordinator, id);
  const record = await store.byId(id);
  if (!record?.replicas.includes(name)) throw new ComitiaError('invalid', `${name} is not assigned a replica of it`);
  const storeIsBehind = await vetting.recover(id).then(
    () => false,
    () => true,
  );
  const current = record.replicas.find((node) => {
    const { report, pending } = heard.get(node) ?? {};
    return (
      matches(report, record) ||
      (report?.condition === 'intact' && pending?.round === record.round) ||
      (report?.condition === 'intact' && report.generation > record.generation)
    );
  });
  if (current && !storeIsBehind)
    throw new ComitiaError('conflict', `nothing is lost: the copy on ${current} is current`);
  const chosen = heard.get(name);
  const isAllGone =
    record.replicas.every((node) => heard.has(node) || cluster.node(node).state === 'removed') &&
    [...heard.values()].every(({ report }) => report.condition === 'missing');
  const kept = chosen?.found ?? (isAllGone ? { head: record.head, checksum: checksumOf([], record.head) } : undefined);
  if (!chosen || !kept)
    throw new ComitiaError('conflict', `${name} ${chosen ? 'has no copy that Git can read' : 'does not answer'}`);

  const testimonies = [...heard.values()];
  const epoch = epochAbove(record.epoch, ...testimonies.map((testimony) => testimony.epoch));
  const previous = await store.raiseEpoch(id, record.epoch, epoch, null);
  if (previous?.generation !== record.generation) throw contested();
  const highest = Math.max(
    record.generation,
    ...testimonies.map(({ facts, pending }) => (pending ?? facts)?.generation ?? 0),
  );
  const generation = highest + (storeIsBehind ? UNHEARD_GENERATIONS : 1);
  const state = { ...kept, generation, round: randomUUID() };
  const next = { ...previous, ...state, forkedAt: generation };
  // The store goes first: if the node then fails, there is still no current copy, and the command can be repeated.
  const entries = [{ type: 'accept-data-loss' as const, actor, updates: [], head: state.head }];
  if ((await store.decide({ previous, next, entries, answers: [] })).kind !== 'decided') throw contested();
  logger.error(
    { repo: id, node: name, actor },
    `data loss accepted: the copy on ${name} is now generation ${generation}`,
  );

  const { objectFormat, protections, replicas, deletedAt } = next;
  const facts = { ...state, objectFormat, protections, replicas, name: next.name, deleted: deletedAt !== null };
  await cluster.node(name).call('promote', { repo: id, base: baseOf(next), expected: chosen.report, facts });
  await store.chores.noteVerification(id, 0, null);
  coordinator.decisions.notify();
  await Promise.all(replicas.map((node) => upkeep.check(id, node)));
}
