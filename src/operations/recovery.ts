/** What an operator can ask for when replicas are in doubt. Each goes on if the client leaves. */

import type { CheckedRepository, ReplicaView, RepositoryView } from '../api/types.js';
import { messageOf } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { acceptDataLoss } from '../coordinator/recovery/data-loss.js';
import { verifyRepository } from '../coordinator/repair/verification.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import { noSuchRepository } from '../coordinator/write/leadership.js';
import { lookUpRepository, notFound, type Repo, type Target } from './names.js';
import { describeAfterWrite, showRepository } from './repository-views.js';

type Faults = Map<string, string>;

function describe({ state, generation }: ReplicaView): string {
  return state === 'behind' ? `it is behind, at generation ${generation}` : `it is ${state}`;
}

/** Has every replica read its refs from disk, and waits for the repair of those that are not current. */
async function repairAll(coordinator: Coordinator, repo: Repo): Promise<{ id: string; faults: Faults }> {
  const { id, replicas } = await showRepository(coordinator, repo);
  const faulty = replicas.filter(({ state }) => state !== 'current');
  await Promise.all(faulty.map(({ node }) => coordinator.reconciler.check(id, node)));
  return { id, faults: new Map(faulty.map((replica) => [replica.node, describe(replica)])) };
}

/** `unrepaired` are the nodes whose replica looks current, and is not sound. */
async function report(
  coordinator: Coordinator,
  id: string,
  faults: Faults,
  unrepaired: string[] = [],
): Promise<CheckedRepository> {
  const view = await showRepository(coordinator, `id:${id}`);
  const writer = coordinator.writers.get(id);
  const findings = view.replicas.flatMap((replica) => {
    const { node } = replica;
    const repaired = replica.state === 'current' && !unrepaired.includes(node);
    const fault = faults.get(node);
    if (fault === undefined) return [];
    const obstacle =
      coordinator.cluster.node(node).writeProblem ?? writer?.repairScheduler.failures.get(writer.laneTo(node))?.error;
    return { node, fault: obstacle && !repaired ? `${fault}: ${messageOf(obstacle)}` : fault, repaired };
  });
  return { ...view, findings };
}

export function repairReplicas(coordinator: Coordinator, repo: Repo, caller: Caller): Promise<CheckedRepository> {
  const run = async (): Promise<CheckedRepository> => {
    const { id, faults } = await repairAll(coordinator, repo);
    return report(coordinator, id, faults);
  };
  return coordinator.idempotency.once(caller, run, (answer) => answer);
}

/** Repairs, and then has every replica check its objects too. */
export function verifyReplicas(coordinator: Coordinator, repo: Repo, caller: Caller): Promise<CheckedRepository> {
  const run = async (): Promise<CheckedRepository> => {
    const { id, faults } = await repairAll(coordinator, repo);
    const record = await lookUpRepository(coordinator, `id:${id}`);
    if (!record) throw notFound(repo);
    const verification = await verifyRepository(coordinator, record);
    return report(coordinator, id, new Map([...verification.faults, ...faults]), verification.unrepaired);
  };
  return coordinator.idempotency.once(caller, run, (answer) => answer);
}

/** It takes the record unvetted: a recovery of the store that cannot finish is one of the reasons to be here. */
export function adoptCopy(
  coordinator: Coordinator,
  { asked, record }: Target,
  node: string,
  caller: Caller,
): Promise<RepositoryView> {
  const run = async (): Promise<string> => {
    if (!record) throw noSuchRepository(asked);
    await acceptDataLoss(coordinator, record, node, caller.actor);
    return record.id;
  };
  return coordinator.idempotency.once(caller, run, (id) => describeAfterWrite(coordinator, id));
}
