import { ComitiaError } from '../../dist/common/errors.js';
import { Channel } from '../../dist/rpc/channel.js';

const HEARTBEAT = /^\[]$|"ping"|"incarnation"/;

const unreachable = (why) => new ComitiaError('unavailable', why, { reason: 'unreachable' });

/** What `JSON.parse(JSON.stringify(value))` makes of plain data, but quicker. */
function throughJson(value) {
  if (typeof value !== 'object' || value === null) return value ?? null;
  if (Array.isArray(value)) return value.map(throughJson);
  const copy = {};
  for (const key in value) if (value[key] !== undefined) copy[key] = throughJson(value[key]);
  return copy;
}

/** One direction of a connection. As with TCP, it keeps the order, and a partition only holds messages back. */
class Pipe {
  #queue = [];
  #lastAt = 0;
  #stalled = 0;

  constructor(network, from, to) {
    this.network = network;
    this.from = from;
    this.to = to;
  }

  send(arrive) {
    this.#queue.push(arrive);
    this.#schedule();
  }

  /** What is on its way never arrives. */
  lose() {
    this.#queue.fill(() => {});
  }

  retry() {
    for (; this.#stalled > 0; this.#stalled--) this.#schedule();
  }

  #schedule() {
    const { world } = this.network;
    const { scheduler } = world;
    this.#lastAt = Math.max(this.#lastAt, scheduler.now + world.delay(world.plan.networkMs));
    scheduler.after(this.#lastAt - scheduler.now, this.to, this.#pump);
  }

  #pump = () => {
    if (!this.network.isCut(this.from.name, this.to.name)) return this.#queue.shift()();
    this.#stalled++;
    this.network.stalled.add(this);
  };
}

/** One end of a connection, in the form of a `Wire`. */
class Socket {
  #receive;
  #closed;

  constructor(network, owner, far) {
    this.owner = owner;
    this.pipe = new Pipe(network, owner, far);
    owner.sockets.add(this);
  }

  get isOpen() {
    return this.owner.sockets.has(this);
  }

  send(frames) {
    if (!this.isOpen) return;
    const copy = throughJson(frames);
    this.pipe.send(() => this.other.#deliver(copy));
  }

  listen(receive, closed) {
    this.#receive = receive;
    this.#closed = closed;
    if (!this.isOpen) closed();
  }

  /** What was sent before still arrives, perhaps long after its sender has given up on it. */
  close() {
    if (this.owner.sockets.delete(this)) this.pipe.send(() => this.other.#end());
  }

  /** Breaks the connection, and loses what is on its way in both directions. */
  reset() {
    if (this.wasReset) return;
    this.wasReset = this.other.wasReset = true;
    for (const { pipe, other } of [this, this.other]) {
      pipe.lose();
      pipe.send(() => other.#end());
      pipe.send = () => {};
    }
  }

  #deliver(frames) {
    if (!this.isOpen) return;
    const { world } = this.pipe.network;
    const text = world.transcript && JSON.stringify(frames);
    if (text && !HEARTBEAT.test(text)) world.note(`<- ${this.other.owner.name} ${text}`);
    this.#receive(frames);
  }

  #end() {
    if (this.owner.sockets.delete(this)) this.#closed?.();
  }
}

export class Network {
  stalled = new Set();
  /** Each tells whether it stops messages from one machine to another. */
  #cuts = new Set();

  constructor(world) {
    this.world = world;
  }

  isCut(from, to) {
    for (const stops of this.#cuts) if (stops(from, to)) return true;
    return false;
  }

  /** Returns the way to heal it. */
  cut(stops) {
    this.#cuts.add(stops);
    return () => {
      this.#cuts.delete(stops);
      for (const pipe of this.stalled) pipe.retry();
      this.stalled.clear();
    };
  }

  isolate(name) {
    return this.cut((from, to) => from === name || to === name);
  }

  /** A message on a connection of its own. */
  post(from, to, arrive) {
    new Pipe(this, from, to).send(arrive);
  }

  /** Connects the running process to a machine, whose `accept` gets the other end. */
  open(name) {
    const { scheduler, machines } = this.world;
    const { process, accept } = machines.get(name) ?? { process: { name, sockets: new Set() } };
    const [near, far] = [new Socket(this, scheduler.current, process), new Socket(this, process, scheduler.current)];
    near.other = far;
    far.other = near;
    if (process.alive && accept) near.pipe.send(() => accept(far));
    else far.close();
    return near;
  }

  /** What a coordinator's `World.dial` gives. */
  dial(name) {
    const socket = this.open(name);
    return new Promise((resolve, reject) => {
      socket.listen(
        () => resolve(socket),
        () => reject(unreachable('connection refused')),
      );
    });
  }
}

export function channelOn(socket, serve) {
  const channel = new Channel((frames) => socket.send(frames), serve);
  socket.listen(
    (frames) => channel.receive(frames),
    () => channel.close(unreachable('it has hung up')),
  );
  return channel;
}

/** Stands in for `RpcClient`: the production channels, with one for health checks and one for the rest. */
export class Connection {
  #lines = {};
  #closedBecause;

  constructor(network, peer) {
    this.network = network;
    this.peer = peer;
  }

  call(method, request, signal) {
    if (this.#closedBecause) return Promise.reject(signal?.reason ?? this.#closedBecause);
    const kind = method === 'ping' ? 'health' : 'work';
    if (!this.#lines[kind] || this.#lines[kind].channel.failure) {
      const socket = this.network.open(this.peer.address.host);
      this.#lines[kind] = { socket, channel: channelOn(socket) };
    }
    return this.#lines[kind].channel.call(method, request, signal);
  }

  /** Only `stage` is simulated. Its quarantine lasts as long as a call that is never answered. */
  async *stream(method, request, _input, signal) {
    if (method !== 'stage') return;
    const open = this.call('holdQuarantine', request, signal);
    open.catch(() => {});
    yield await this.call(method, request, signal);
    await open;
  }

  close(because) {
    this.#closedBecause ??= unreachable(because);
    for (const { socket, channel } of Object.values(this.#lines)) {
      channel.close(this.#closedBecause);
      socket.close();
    }
  }
}
