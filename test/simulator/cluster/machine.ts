import { Process } from '../runtime/scheduler.js';
import type { World } from '../world.js';
import type { Socket } from './network.js';
import type { StreamMessage } from './streams.js';

/** A machine that runs one program, which can be killed and started again. */
export abstract class Machine {
  /** Serves a new connection, once the program listens. */
  accept?: (socket: Socket) => void;
  /** Serves a new streaming call. Only a node has any. */
  acceptStream?: (socket: Socket<StreamMessage>) => void;
  process: Process;
  /** It will never start again. */
  isGone = false;

  constructor(
    readonly world: World,
    readonly name: string,
  ) {
    this.process = Object.assign(new Process(name), { alive: false });
    world.machines.set(name, this);
  }

  protected abstract boot(): Promise<void>;

  start(): void {
    const { scheduler, random, plan } = this.world;
    if (this.process.alive || this.isGone) return;
    this.process = new Process(this.name, Math.round((random.next() - 0.5) * plan.clockSkewMs));
    scheduler.after(0, this.process, () => void this.boot());
  }

  kill(): void {
    this.process.alive = false;
    this.accept = this.acceptStream = undefined;
    for (const socket of this.process.sockets) socket.close();
  }
}
