import { DATA_LOSSES, FAULTS, Nemesis } from './faults.js';
import { checkHistory } from './history.js';
import { Violation } from './ledger.js';
import { Scheduler } from './scheduler.js';
import { World } from './world.js';

const DAY_MS = 24 * 3600_000;

/** Each seed has a cluster of its own and only some kinds of faults, so that no kind hides what another would show. */
export function planFor(random) {
  const nodes = random.pick([3, 3, 4, 4, 5]);
  // A store and a disk that both forget a write leave no majority that knows of it.
  const spared = random.pick([['rewind'], ['rewind'], DATA_LOSSES, ['rewind', ...DATA_LOSSES]]);
  const kinds = random.shuffled(Object.keys(FAULTS).filter((kind) => !spared.includes(kind)));
  const faults = kinds.slice(0, 2 + random.below(5));
  if (spared === DATA_LOSSES) faults.push('rewind');
  return {
    ...{ nodes, coordinators: random.pick([1, 2, 2, 2, 3]), copies: nodes === 5 && random.chance(0.3) ? 5 : 3 },
    ...{ quorum: random.chance(0.05) ? 'all' : 'majority', nodeTimeoutMs: random.pick([500, 1000, 3000]) },
    ...{ retentionMs: random.chance(0.1) ? 1500 : DAY_MS, clockSkewMs: random.pick([0, 0, 4000]) },
    verifyMs: faults.includes('editRefs') || random.chance(0.1) ? 2000 : DAY_MS,
    ...{ networkMs: random.between(0.1, 5), diskMs: random.between(0.05, 3) },
    ...{ slowShare: random.pick([0, 0.002, 0.02]), slowestMs: random.between(50, 2000) },
    ...{ faults, strikes: 3 + random.below(10), stormMs: random.between(300, 4000), bursts: 6 + random.below(10) },
    ...{ creationShare: random.pick([0, 0.05]), stagedShare: random.pick([0, 0.3]) },
    moveShare: nodes > 3 ? random.pick([0.05, 0.3]) : 0,
  };
}

/** Runs one seed. `script` takes the place of its random requests and faults, and may change its plan. */
export async function simulate(seed, { transcript, script } = {}) {
  const scheduler = new Scheduler(seed);
  const world = new World(scheduler, { ...planFor(scheduler.random), ...script?.plan }, transcript);
  world.note(`plan ${JSON.stringify(world.plan)}`);
  const error = await scheduler.run(async () => {
    const { clients } = world;
    await world.start();
    await clients.create();
    if (clients.repos.length === 0) throw new Violation('progress', 'a healthy cluster creates no repository');
    await (script?.run ?? storm)(world, clients);
    await demandProgress(world, clients);
    await demandConvergence(world, clients);
    checkHistory(world);
  });
  return { error, counts: world.counts, events: scheduler.events, simulatedMs: scheduler.now };
}

async function storm(world, clients) {
  const { random, plan, scheduler } = world;
  const nemesis = new Nemesis(world);
  nemesis.begin();
  for (let burst = 0; burst < plan.bursts; burst++) {
    const at = random.next() * plan.stormMs;
    for (let left = 1 + random.below(4); left > 0; left--) {
      world.later(at + random.between(0.1, 30), () => void clients.any());
    }
  }
  await scheduler.sleep(plan.stormMs + 50);
  nemesis.calm();
}

/** With as many nodes out as the repositories can spare, and one coordinator, writes and reads must work. */
async function demandProgress(world, clients) {
  const { random, plan, ledger } = world;
  const [via, ...others] = random.shuffled(world.coordinators);
  // After a rewind, the store must hear from every replica.
  const needsAll = plan.quorum === 'all' || ledger.rewinds.length > 0 || world.nodes.some(({ isGone }) => isGone);
  const nodes = random.shuffled(world.nodes).slice(0, needsAll ? 0 : (plan.copies - 1) / 2);
  while (ledger.losses.length > 0 && nodes.length > 0 && !ledger.canLose(nodes)) nodes.pop();
  const ends = [...nodes, ...others.filter(() => random.chance(0.5))].map((machine) => {
    const kind = random.pick(['crash', 'crash', 'powerCut', 'pause', 'isolate']);
    world.note(`MAJORITY without ${machine.name}: ${kind}`);
    return FAULTS[kind](world, machine);
  });
  if (nodes.length > 0) world.count('progress demanded of a bare majority');
  for (const repo of [...clients.repos]) {
    let last;
    const succeeds = async (request) => {
      last = await request;
      // No write succeeds until the replica of a node that is gone has somewhere to go.
      if (plan.quorum === 'all') await clients.makeRoom();
      return last.listing || last.verdicts?.[0] === 'applied';
    };
    const why = () => `${last.name} to ${repo.name} fails with a majority up: ${last.error ?? 'no answer'}`;
    await world.until('leaderless', why, () => succeeds(clients.write(repo, { via, isBlind: true })), 250);
    await world.until('leaderless', why, () => succeeds(clients.read(repo, { via })), 250);
  }
  world.note('ALL healed');
  for (const end of ends) end();
}

/** With no help from further requests, every replica must become current, and every other copy must go. */
async function demandConvergence(world, clients) {
  await world.until(
    'self-repairing',
    () => flawOf(world),
    () => !flawOf(world),
  );
  for (const repo of [...clients.repos]) {
    const reads = async () => (await clients.read(repo, { isLast: true })).listing;
    await world.until('self-repairing', `${repo.name} cannot be read`, reads);
  }
}

function flawOf({ nodes, store }) {
  const records = store.tables.scan('', Infinity);
  const active = nodes.map(({ name }) => name).filter((name) => store.stateOf(name) === 'active');
  for (const { id, replicas, copies } of records) {
    const isSettled = replicas.length === copies && replicas.every((name) => active.includes(name));
    if (!isSettled && active.length >= copies) return `${id} stays on [${replicas}], with [${active}] active`;
  }
  for (const { name, disk, isGone } of nodes) {
    if (isGone && active.includes(name)) return `${name} is not removed`;
    if (isGone) continue;
    const assigned = records.filter(({ replicas }) => replicas.includes(name));
    for (const [repo, { rows }] of disk.journal.written) {
      if (rows.some((row) => !row.committed)) return `${name} keeps a round of ${repo} in doubt`;
      if (rows.length > 0 && !assigned.some(({ id }) => id === repo)) return `${name} keeps a stray copy of ${repo}`;
    }
    const stale = assigned.find(({ id, round }) => disk.survivors(id).committed?.round !== round);
    if (stale) return `${name} lacks generation ${stale.generation} of ${stale.id}`;
  }
  return undefined;
}
