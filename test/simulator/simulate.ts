import { checkCommands } from './checks/commands.js';
import { flawOf } from './checks/convergence.js';
import { checkHistory } from './checks/history.js';
import { Violation } from './checks/violation.js';
import { FAULTS } from './faults.js';
import { Nemesis } from './nemesis.js';
import { planFor } from './plan.js';
import { pauseSlices } from './runtime/pauses.js';
import { Scheduler } from './runtime/scheduler.js';
import type { Script } from './scripts.js';
import type { Clients } from './workload/clients.js';
import { makeRequest } from './workload/mix.js';
import type { Attempt } from './workload/requests.js';
import { World } from './world.js';

export interface Result {
  error: unknown;
  counts: Map<string, number>;
  events: number;
  simulatedMs: number;
}

/** Runs one seed. `script` takes the place of its random requests and faults, and may change its plan. */
export async function simulate(
  seed: number,
  { transcript, script }: { transcript?: string[]; script?: Script },
): Promise<Result> {
  const scheduler = new Scheduler(seed);
  pauseSlices(!script && seed % 4 === 3 ? 0.2 : 0);
  const world = new World(scheduler, { ...planFor(scheduler.random), ...script?.plan }, transcript);
  world.note(`plan ${JSON.stringify(world.plan)}`);
  const error = await scheduler.run(async () => {
    const { clients } = world;
    await world.start();
    await clients.create();
    if (clients.repos.length === 0) throw new Violation('progress', 'a healthy cluster creates no repository');
    await (script ? script.run(world, clients) : storm(world));
    await demandProgress(world, clients);
    await demandConvergence(world, clients);
    checkHistory(world);
    checkCommands(world);
  });
  return { error, counts: world.counts, events: scheduler.events, simulatedMs: scheduler.now };
}

async function storm(world: World): Promise<void> {
  const { random, plan, scheduler } = world;
  const nemesis = new Nemesis(world);
  nemesis.begin();
  for (let burst = 0; burst < plan.bursts; burst++) {
    const at = random.next() * plan.stormMs;
    for (let left = 1 + random.below(4); left > 0; left--) {
      world.later(at + random.between(0.1, 30), () => void makeRequest(world));
    }
  }
  await scheduler.sleep(plan.stormMs + 50);
  nemesis.calm();
}

/** With as many nodes out as the repositories can spare, and one coordinator, writes and reads must work. */
async function demandProgress(world: World, clients: Clients): Promise<void> {
  const { random, plan, ledger, operator } = world;
  const [via, ...others] = random.shuffled(world.coordinators);
  // After a rewind the store must hear from every replica, and after a loss only one replica may be current. After
  // damage, only one may have a sound file for a replica that is behind.
  const needsAll =
    plan.quorum === 'all' ||
    ledger.rewinds.length > 0 ||
    world.counts.has('fault: damageLfsFile') ||
    clients.repos.some(({ id }) => world.recoveries.mayHaveLostData(id)) ||
    world.nodes.some(({ isGone }) => isGone);
  const nodes = random.shuffled(world.members).slice(0, needsAll ? 0 : (plan.copies - 1) / 2);
  while (ledger.losses.length > 0 && nodes.length > 0 && !ledger.canLose(nodes)) nodes.pop();
  const ends = [...nodes, ...others.filter(() => random.chance(0.5))].map((machine) => {
    const kind = random.pick(['crash', 'crash', 'powerCut', 'pause', 'isolate'] as const);
    world.note(`MAJORITY without ${machine.name}: ${kind}`);
    return FAULTS[kind](world, machine);
  });
  if (nodes.length > 0) world.count('progress demanded of a bare majority');
  for (const repo of [...clients.repos]) {
    let last: Attempt | undefined;
    const succeeds = async (request: Promise<Attempt>) => {
      last = await request;
      // No write succeeds until the replica of a node that is gone has somewhere to go.
      if (plan.quorum === 'all') await operator.makeRoom();
      await operator.rescue();
      return ledger.newest(repo.id)?.isDeleted || last.listing || last.verdicts?.[0] === 'applied';
    };
    const why = () => `${last?.name} to ${repo.name} fails with a majority up: ${last?.error?.message ?? 'no answer'}`;
    await world.until('leaderless', why, () => succeeds(clients.write(repo, { via, isBlind: true })), 250);
    await world.until('leaderless', why, () => succeeds(clients.read(repo, { via })), 250);
  }
  world.note('ALL healed');
  for (const end of ends) end();
}

/** With no help from further requests, every replica must become current, and every other copy must go. */
async function demandConvergence(world: World, clients: Clients): Promise<void> {
  await world.until(
    'self-repairing',
    () => flawOf(world) ?? '',
    () => world.operator.rescue().then(() => !flawOf(world)),
  );
  for (const repo of [...clients.repos]) {
    const reads = async () =>
      (await clients.read(repo, { isLast: true })).listing || world.ledger.newest(repo.id)?.isDeleted;
    await world.until('self-repairing', `${repo.name} cannot be read`, reads);
    world.objectChecks.checkRepository(repo.id);
    if (world.plan.mix.lfsPush && !world.ledger.newest(repo.id)?.isDeleted) {
      const flaw = () => world.lfsChecks.flawOf(repo.id);
      const isMended = async () => !flaw() || world.operator.verify(repo).then(() => !flaw());
      await world.until('self-repairing', () => flaw() ?? '', isMended, 1000);
    }
    if (!world.objectChecks.hasGaps) continue;
    const gap = () => world.objectChecks.fillableGap(repo.id);
    await world.until(
      'undoable',
      () => gap() ?? '',
      () => world.operator.verify(repo).then(() => !gap()),
      1000,
    );
  }
}
