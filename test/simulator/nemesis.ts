import type { Machine } from './cluster/machine.js';
import { FAULTS } from './faults.js';
import type { World } from './world.js';

const STEPS = [
  'vote',
  'precommit',
  'precommit',
  'decide',
  'commit',
  'raiseEpoch',
  'settle',
  'snapshot',
  'copy',
  'testify',
];

/** Strikes at random times, and in the middle of the protocol's steps. */
export class Nemesis {
  readonly #ends = new Set<() => void>();

  constructor(readonly world: World) {}

  begin(): void {
    const { world } = this;
    const { plan, random } = world;
    world.isStormy = true;
    const takeSnapshots = () => {
      for (const { disk, snapshots } of world.nodes) snapshots.push(disk.snapshot());
    };
    if (plan.faults.includes('restoreSnapshot') || plan.faults.includes('loseEveryCopy')) {
      for (const share of [0, 0.2, 0.4, 0.6]) world.later(share * plan.stormMs, takeSnapshots);
    }
    for (let count = 0; count < plan.strikes; count++) {
      world.later(random.next() * plan.stormMs, () => (random.chance(0.6) ? this.#lieInWait() : this.#strike()));
    }
  }

  /** Ends every fault. */
  calm(): void {
    this.world.isStormy = false;
    this.world.watchers.clear();
    for (const end of this.#ends) this.#end(end);
  }

  /** Strikes right after some step of the protocol, at a machine that took part in it. */
  #lieInWait(): void {
    const { world } = this;
    const { random } = world;
    const awaited = random.pick(STEPS);
    world.watchers.add((step, caller, server) => {
      if (step !== awaited || random.chance(0.3)) return false;
      const machine = world.machines.get(random.chance(0.5) ? caller : server) ?? world.machines.get(caller);
      world.later(random.chance(0.5) ? 0 : random.between(0.1, 10), () => this.#strike(machine));
      return true;
    });
  }

  #strike(near?: Machine): void {
    const { world } = this;
    const { random, plan } = world;
    if (!world.isStormy) return;
    const [kind, machine] = [random.pick(plan.faults), near ?? random.pick([...world.machines.values()])];
    world.note(`FAULT ${kind} ${machine.name}`);
    world.count(`fault: ${kind}`);
    const undo = FAULTS[kind](world, machine);
    if (!undo) return;
    const end = () => {
      world.note(`END ${kind} ${machine.name}`);
      undo();
    };
    this.#ends.add(end);
    world.later(random.chance(0.5) ? random.between(5, 500) : random.between(500, 4000), () => this.#end(end));
  }

  #end(end: () => void): void {
    if (this.#ends.delete(end)) end();
  }
}
