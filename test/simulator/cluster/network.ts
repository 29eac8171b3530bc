import { ComitiaError } from '../../../dist/common/errors.js';
import type { Frame } from '../../../dist/rpc/channel.js';
import type { Wire } from '../../../dist/rpc/tunnel.js';
import { type OpenSocket, Process } from '../runtime/scheduler.js';
import type { World } from '../world.js';

/** Messages that the transcript leaves out. */
const HEARTBEAT = /^\[]$|"ping"|"incarnation"/;

export const unreachable = (why: string): ComitiaError =>
  new ComitiaError('unavailable', why, { reason: 'unreachable' });

/** What `JSON.parse(JSON.stringify(value))` makes of plain data, but quicker. */
function throughJson(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value ?? null;
  if (Buffer.isBuffer(value)) return value;
  if (Array.isArray(value)) return value.map(throughJson);
  const copy: Record<string, unknown> = {};
  const fields = value as Record<string, unknown>;
  for (const key in fields) if (fields[key] !== undefined) copy[key] = throughJson(fields[key]);
  return copy;
}

/** One direction of a connection. As with TCP, it keeps the order, and a partition only holds messages back. */
class Pipe {
  readonly #queue: (() => void)[] = [];
  #lastAt = 0;
  #stalled = 0;

  constructor(
    readonly network: Network,
    readonly from: Process,
    readonly to: Process,
  ) {}

  send(arrive: () => void): void {
    this.#queue.push(arrive);
    this.#schedule();
  }

  /** Loses the messages that are on their way. */
  lose(): void {
    this.#queue.fill(() => {});
  }

  retry(): void {
    for (; this.#stalled > 0; this.#stalled--) this.#schedule();
  }

  #schedule(): void {
    const { world } = this.network;
    const { scheduler } = world;
    this.#lastAt = Math.max(this.#lastAt, scheduler.now + world.delay(world.plan.networkMs));
    scheduler.after(this.#lastAt - scheduler.now, this.to, this.#pump);
  }

  readonly #pump = (): void => {
    if (this.network.isCut(this.from.name, this.to.name)) {
      this.#stalled++;
      this.network.stalled.add(this);
    } else {
      this.#queue.shift()?.();
    }
  };
}

/** One end of a connection. */
export class Socket<Message = Frame[]> implements OpenSocket {
  other: Socket<Message> = this;
  readonly #pipe: Pipe;
  #receive?: (message: Message) => void;
  #closed?: () => void;
  #wasReset = false;

  constructor(
    network: Network,
    readonly owner: Process,
    far: Process,
  ) {
    this.#pipe = new Pipe(network, owner, far);
    owner.sockets.add(this);
  }

  get isOpen(): boolean {
    return this.owner.sockets.has(this);
  }

  send(message: Message): void {
    if (!this.isOpen) return;
    const copy = throughJson(message) as Message;
    this.post(() => this.other.#deliver(copy));
  }

  /** Runs `arrive` in the other process, after all that was sent before. */
  post(arrive: () => void): void {
    if (!this.#wasReset) this.#pipe.send(arrive);
  }

  listen(receive: (message: Message) => void, closed: () => void): void {
    this.#receive = receive;
    this.#closed = closed;
    if (!this.isOpen) closed();
  }

  /** What was sent before still arrives, perhaps long after its sender has given up on it. */
  close(): void {
    if (this.owner.sockets.delete(this)) this.post(() => this.other.#end());
  }

  /** Breaks the connection, and loses what is on its way in both directions. */
  reset(): void {
    if (this.#wasReset) return;
    for (const socket of [this, this.other]) {
      socket.#pipe.lose();
      socket.post(() => socket.other.#end());
      socket.#wasReset = true;
    }
  }

  #deliver(message: Message): void {
    if (!this.isOpen) return;
    const { world } = this.#pipe.network;
    const text =
      world.transcript &&
      JSON.stringify(message, (_, part) => (part?.type === 'Buffer' ? Buffer.from(part.data).toString() : part));
    if (text && !HEARTBEAT.test(text)) world.note(`<- ${this.other.owner.name} ${text}`);
    this.#receive?.(message);
  }

  #end(): void {
    if (this.owner.sockets.delete(this)) this.#closed?.();
  }
}

/** Tells whether messages from one machine to another are held back. */
type Cut = (from: string, to: string) => boolean;

export class Network {
  readonly stalled = new Set<Pipe>();
  readonly #cuts = new Set<Cut>();

  constructor(readonly world: World) {}

  isCut(from: string, to: string): boolean {
    for (const stops of this.#cuts) if (stops(from, to)) return true;
    return false;
  }

  /** Returns a function that heals the cut. */
  cut(stops: Cut): () => void {
    this.#cuts.add(stops);
    return () => {
      this.#cuts.delete(stops);
      for (const pipe of this.stalled) pipe.retry();
      this.stalled.clear();
    };
  }

  isolate(name: string): () => void {
    return this.cut((from, to) => from === name || to === name);
  }

  /** A message on a connection of its own. */
  post(from: Process, to: Process, arrive: () => void): void {
    new Pipe(this, from, to).send(arrive);
  }

  /** Connects the running process to a machine. `accept` gets the other end. Without it, the connection is refused. */
  open<Message>(name: string, accept: ((socket: Socket<Message>) => void) | undefined): Socket<Message> {
    const { scheduler, machines } = this.world;
    const process = machines.get(name)?.process ?? new Process(name);
    const near = new Socket<Message>(this, scheduler.current, process);
    const far = new Socket<Message>(this, process, scheduler.current);
    near.other = far;
    far.other = near;
    if (process.alive && accept) near.post(() => accept(far));
    else far.close();
    return near;
  }

  /** Connects one coordinator to another. */
  dial(name: string): Promise<Wire> {
    const socket = this.open(name, this.world.machines.get(name)?.accept);
    return new Promise((resolve, reject) => {
      socket.listen(
        () => resolve(socket),
        () => reject(unreachable('connection refused')),
      );
    });
  }
}
