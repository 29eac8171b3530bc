const STEPS = ['vote', 'precommit', 'precommit', 'decide', 'commit', 'raiseEpoch', 'settle', 'snapshot', 'copy'];

export function rewindTo({ store, ledger }, backup) {
  store.started++;
  store.tables.restore(backup);
  ledger.rewinds.push(++ledger.ticks);
}

/** Each begins a fault on a machine or near it, and returns the way to end it, if it lasts. */
export const FAULTS = {
  crash(_, machine) {
    machine.kill();
    return () => machine.start();
  },

  /** Nobody is told that the connections have ended. */
  powerCut({ network }, machine) {
    const reconnect = network.isolate(machine.name);
    machine.kill();
    machine.disk?.cutPower();
    return () => {
      reconnect();
      machine.start();
    };
  },

  blackout(world) {
    const ends = [...world.machines.values()].map((machine) => FAULTS.powerCut(world, machine));
    return () => {
      for (const end of ends) end();
    };
  },

  pause({ scheduler }, { process }) {
    scheduler.pause(process);
    return () => scheduler.resume(process);
  },

  isolate: ({ network }, { name }) => network.isolate(name),

  /** The machine loses some of the others, perhaps in one direction only. */
  partition({ network, random, machines }, { name }) {
    const others = [...machines.keys(), 'store'].filter(() => random.chance(0.5));
    const [out, back] = random.pick([
      [true, true],
      [true, false],
      [false, true],
    ]);
    return network.cut(
      (from, to) => (out && from === name && others.includes(to)) || (back && to === name && others.includes(from)),
    );
  },

  /** Two sides that both reach the store. */
  split({ network, random, machines }) {
    const side = [...machines.keys()].filter(() => random.chance(0.5));
    return network.cut((from, to) => from !== 'store' && to !== 'store' && side.includes(from) !== side.includes(to));
  },

  drop({ random }, { process }) {
    for (const socket of [...process.sockets]) if (random.chance(0.6)) socket.reset();
  },

  lostAnswers({ store, random }) {
    store.lossRate = random.between(0.05, 0.5);
    return () => {
      store.lossRate = 0;
    };
  },

  storeRestart({ store }) {
    store.outages++;
    store.started++;
    return () => store.outages--;
  },

  rewind(world) {
    const { store, random } = world;
    const [backup] = store.backups.splice(-Math.floor(random.between(1, store.backups.length + 1)));
    if (backup) rewindTo(world, backup);
  },

  diskErrors(world, machine) {
    const { disk } = nodeNear(world, machine);
    disk.failing++;
    return () => disk.failing--;
  },

  wipe: (world, machine) =>
    loseData(world, machine, ({ disk }) => {
      const journal = world.random.chance(0.7) ? { written: [], synced: [] } : undefined;
      disk.restore({ journal, folders: [] });
    }),

  /** The node never returns, and an operator removes it. */
  destroy(world, machine) {
    const { nodes, plan, clients, store } = world;
    if (nodes.length === plan.copies || nodes.some(({ isGone }) => isGone)) return;
    loseData(world, machine, (node) => {
      node.isGone = true;
      node.disk.restore({ journal: { written: [], synced: [] }, folders: [] });
      const isRemoved = () => clients.remove(node).then(() => store.stateOf(node.name) === 'removed');
      void world
        .until('leaderless', `${node.name} cannot be removed`, isRemoved, 300)
        .then(() => world.count('node removed'));
    });
  },

  restoreSnapshot: (world, machine) =>
    loseData(world, machine, ({ disk, snapshots }) => {
      disk.restore(world.random.pick(snapshots));
      disk.cutPower();
    }),

  editRefs: (world, machine) =>
    loseData(world, machine, ({ disk }) => {
      for (const { refs, synced, objects } of disk.folders.values()) {
        for (const table of [refs, synced]) table.set('refs/heads/edited', [...objects][0] ?? 'nothing');
      }
    }),
};

export const DATA_LOSSES = ['wipe', 'destroy', 'restoreSnapshot', 'editRefs'];

function nodeNear({ nodes, random }, machine) {
  return machine.disk ? machine : random.pick(nodes);
}

/** Never takes the last good copy: no design survives that. */
function loseData(world, machine, change) {
  const node = nodeNear(world, machine);
  if (node.isGone || !world.ledger.canLose([node])) return undefined;
  world.count('disk lost data');
  world.ledger.noteLoss(node);
  world.note(`${node.name} loses data`);
  node.kill();
  change(node);
  return () => node.start();
}

/** Strikes at random times, and in the middle of the protocol's steps. */
export class Nemesis {
  #ends = new Set();

  constructor(world) {
    this.world = world;
  }

  begin() {
    const { world } = this;
    const { plan, random } = world;
    world.isStormy = true;
    const takeSnapshots = () => {
      for (const { disk, snapshots } of world.nodes) snapshots.push(disk.snapshot());
    };
    if (plan.faults.includes('restoreSnapshot')) {
      for (const share of [0, 0.2, 0.4, 0.6]) world.later(share * plan.stormMs, takeSnapshots);
    }
    for (let count = 0; count < plan.strikes; count++) {
      world.later(random.next() * plan.stormMs, () => (random.chance(0.6) ? this.#lieInWait() : this.#strike()));
    }
  }

  /** Ends every fault. */
  calm() {
    this.world.isStormy = false;
    this.world.watchers.clear();
    for (const end of this.#ends) this.#end(end);
  }

  #lieInWait() {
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

  #strike(near) {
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

  #end(end) {
    if (this.#ends.delete(end)) end();
  }
}
