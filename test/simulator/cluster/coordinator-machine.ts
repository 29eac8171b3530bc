import { ComitiaError } from '../../../dist/common/errors.js';
import { DEFAULT_LIMITS } from '../../../dist/common/limits.js';
import { Coordinator } from '../../../dist/coordinator/coordinator.js';
import { SimulatedConnection } from './connection.js';
import { Machine } from './machine.js';
import { StoreClient } from './store-client.js';

const RESTART_MS = 500;

export class CoordinatorMachine extends Machine {
  coordinator?: Coordinator;

  protected async boot(): Promise<void> {
    const { world, name } = this;
    const { plan, network, logger } = world;
    const options = {
      store: 'simulated',
      secrets: [],
      tls: {},
      nodes: world.nodes.slice(0, plan.nodes).map((node) => node.peer),
      replicationFactor: plan.copies,
      quorum: plan.quorum,
      retentionMs: plan.retentionMs,
      verifyMs: plan.verifyMs,
      nodeTimeoutMs: plan.nodeTimeoutMs,
      fsckIgnore: [],
      limits: DEFAULT_LIMITS,
      logger,
    };
    const coordinator = new Coordinator(options, {
      store: new StoreClient(world),
      connect: (peer) => new SimulatedConnection(network, peer),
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
