import { untilAborted } from '../../dist/common/async.js';
import { ComitiaError } from '../../dist/common/errors.js';
import { DEFAULT_LIMITS } from '../../dist/common/limits.js';
import { Routines } from '../../dist/common/routines.js';
import { Coordinator } from '../../dist/coordinator/coordinator.js';
import { Maintenance } from '../../dist/node/housekeeping/maintenance.js';
import { protocolCalls } from '../../dist/node/protocol-calls.js';
import { listRefs } from '../../dist/node/read/reads.js';
import { Replacements } from '../../dist/node/repair/replacements.js';
import { Replicas } from '../../dist/node/transaction/replicas.js';
import { TransactionManager } from '../../dist/node/transaction/transaction-manager.js';
import { serving } from '../../dist/rpc/channel.js';
import { INLINE } from '../../dist/rpc/contract.js';
import { Disk, SimulatedFolder } from './disk.js';
import { SimulatedJournal } from './journal.js';
import { Connection, channelOn } from './network.js';
import { Process } from './scheduler.js';
import { StoreClient } from './store.js';

const UPKEEP_MS = 1000;
const RESTART_MS = 500;

class Machine {
  /** Serves a new connection, once the program listens. */
  accept;
  /** It will never start again. */
  isGone = false;

  constructor(world, name) {
    this.world = world;
    this.name = name;
    this.process = Object.assign(new Process(name), { alive: false });
    world.machines.set(name, this);
  }

  start() {
    const { scheduler, random, plan } = this.world;
    if (this.process.alive || this.isGone) return;
    this.process = new Process(this.name, Math.round((random.next() - 0.5) * plan.clockSkewMs));
    scheduler.after(0, this.process, () => void this.boot());
  }

  kill() {
    this.process.alive = false;
    this.accept = undefined;
    for (const socket of this.process.sockets) socket.close();
  }
}

export class CoordinatorMachine extends Machine {
  coordinator;

  async boot() {
    const { world, name } = this;
    const { plan, network, logger } = world;
    const options = {
      ...{ nodes: world.nodes.map((node) => node.peer), replicationFactor: plan.copies, quorum: plan.quorum },
      ...{ retentionMs: plan.retentionMs, verifyMs: plan.verifyMs, nodeTimeoutMs: plan.nodeTimeoutMs },
      ...{ fsckIgnore: [], limits: DEFAULT_LIMITS, logger },
    };
    const coordinator = new Coordinator(options, {
      store: new StoreClient(world),
      connect: (peer) => new Connection(network, peer),
      dial: (address) => network.dial(address),
    });
    try {
      await coordinator.begin();
    } catch (error) {
      if (!(error instanceof ComitiaError)) throw error;
      // It exits when the store is away, and its supervisor starts it again.
      this.kill();
      return world.later(RESTART_MS, () => this.start());
    }
    this.coordinator = coordinator;
    this.accept = (socket) => {
      socket.send([]);
      coordinator.peers.serve(socket);
    };
    await coordinator.advertise(name);
  }
}

/** An object is only its ID here, and a pack is a list of IDs. */
export class NodeMachine extends Machine {
  /** Earlier states of its disk. */
  snapshots = [];

  constructor(world, name) {
    super(world, name);
    this.peer = { name, address: { host: name, port: 1 } };
    this.disk = new Disk(world);
  }

  async boot() {
    const { world, disk } = this;
    const { logger } = world;
    const journal = new SimulatedJournal(disk, (metadata) => world.ledger.committed(this.name, metadata));
    const replicas = new Replicas((repo) => new SimulatedFolder(disk, repo), journal, logger);
    const quarantines = new Set();
    const incomingObjectsOf = (replica, proposal) => incoming(quarantines, replica, proposal);
    const transactions = new TransactionManager(replicas, journal, incomingObjectsOf, await journal.unresolved());
    const transfers = { fetch: (...args) => this.#fetch(...args) };
    const status = { disk: { freeBytes: 1, totalBytes: 1 }, incarnation: world.random.hex(8) };
    const serve = serving({
      ...protocolCalls(transactions, new Replacements(transactions, transfers, logger)),
      listRefs: (request, signal) => listRefs({ transactions }, request, signal),
      verify: (request, signal) => transactions.read(request, signal, async ({ folderId }) => ({ stamp: folderId })),
      stage: (request, signal) => transactions.read(request, signal, () => disk.wait().then(() => ({ staged: [] }))),
      holdQuarantine: async (request, signal) => {
        quarantines.add(request);
        await untilAborted(signal);
        quarantines.delete(request);
      },
      snapshot: (request, signal) =>
        transactions.read(request, signal, async (replica) => {
          const [metadata, refs] = [replica.intactMetadata(), [...replica.refs.values]];
          const kept = request.keep ?? [...(disk.folders.get(replica.id)?.objects ?? [])];
          await disk.wait();
          const objects = [...refs.map(([, oid]) => oid), ...kept];
          return { facts: metadata, refs, objects: objects.filter((oid) => replica.folder.has(oid)) };
        }),
    });
    const ping = () => ({ ...status, unresolved: transactions.unresolved() });
    this.accept = (socket) =>
      channelOn(socket, (method, request, signal) =>
        method === 'ping' ? ping() : this.#watch(method, socket.other.owner.name, serve(method, request, signal)),
      );

    const maintenance = new Maintenance(replicas, async () => {}, logger);
    const chores = () => Promise.all([maintenance.checkpoint(), replicas.trim(), transactions.expireVotes()]);
    new Routines(logger).repeat('upkeep', () => UPKEEP_MS, chores);
  }

  async #watch(method, caller, answer) {
    const { world } = this;
    try {
      const response = await answer;
      world.reach(method, caller);
      return response;
    } catch (error) {
      world.checkError(error);
      if (error.details?.reason) world.count(`${method} refused: ${error.details.reason}`);
      throw error;
    }
  }

  async #fetch(replica, { repo, base, peer, keep, expected }, signal, install) {
    const { folderId, folder } = replica;
    const connection = new Connection(this.world.network, peer);
    try {
      const request = { repo, state: base, waitMs: 5000, keep };
      const { facts: metadata, refs, objects } = await connection.call('snapshot', request, signal);
      if (refs.some(([, oid]) => !objects.includes(oid))) throw new Error('it sent refs without their objects');
      await this.disk.wait();
      const isValid = () => expected.condition !== 'intact' || replica.folderId === folderId;
      return await install({ metadata, refs, isValid, admitObjects: () => folder.admit(objects) });
    } finally {
      connection.close('the copy has ended');
    }
  }
}

/** Stands in for `IncomingObjects`. */
function incoming(quarantines, { folder }, { subtransactions, inline }) {
  const inlined = inline?.packs.join(' ').split(' ');
  const objectsIn = (id) => {
    if (id === undefined) return [];
    if (id === INLINE) return inlined;
    const held = [...quarantines].find(({ quarantine }) => quarantine === id);
    if (!held) throw new ComitiaError('unavailable', 'it no longer has the pack');
    return held.tips;
  };
  return {
    mustBeStaged: false,
    async lookUp() {
      await folder.disk.wait();
      return (oid, id) => (folder.has(oid) || objectsIn(id).includes(oid) ? 'commit' : undefined);
    },
    moveIn(verdicts) {
      const accepted = subtransactions.flatMap(({ quarantine }, index) =>
        objectsIn(quarantine).filter((oid) => verdicts[index].effect?.updates.some((update) => update.new === oid)),
      );
      return folder.admit(accepted);
    },
    release() {},
  };
}
