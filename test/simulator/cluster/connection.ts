import type { ComitiaError } from '../../../dist/common/errors.js';
import { Channel, type Frame, type Serve } from '../../../dist/rpc/channel.js';
import type { Connection, StreamInput } from '../../../dist/rpc/client.js';
import type { Calls, Peer, Streams } from '../../../dist/rpc/contract.js';
import { type Network, type Socket, unreachable } from './network.js';

export function channelOn(socket: Socket, serve?: Serve): Channel<Calls> {
  const channel = new Channel<Calls>((frames) => socket.send(frames), serve);
  socket.listen(
    (frames) => channel.receive(frames),
    () => channel.close(unreachable('it has hung up')),
  );
  return channel;
}

/** Stands in for `RpcClient`: the production channels, with one for health checks and one for the rest. */
export class SimulatedConnection implements Connection {
  readonly #lines: Partial<Record<string, { socket: Socket<Frame[]>; channel: Channel<Calls> }>> = {};
  #closedBecause?: ComitiaError;

  constructor(
    readonly network: Network,
    readonly peer: Peer,
  ) {}

  call<M extends keyof Calls>(
    method: M,
    request: Calls[M]['request'],
    signal?: AbortSignal,
  ): Promise<Calls[M]['response']> {
    if (this.#closedBecause) return Promise.reject(signal?.reason ?? this.#closedBecause);
    const kind = method === 'ping' ? 'health' : 'work';
    let line = this.#lines[kind];
    if (!line || line.channel.failure) {
      const { host } = this.peer.address;
      const socket = this.network.open(host, this.network.world.machines.get(host)?.accept);
      line = this.#lines[kind] = { socket, channel: channelOn(socket) };
    }
    return line.channel.call(method, request, signal);
  }

  /** Only `stage` is simulated. Its quarantine lasts as long as a call that is never answered. */
  async *stream<M extends keyof Streams>(
    method: M,
    request: Streams[M]['request'],
    _input: StreamInput<M>,
    signal?: AbortSignal,
  ): AsyncGenerator<Streams[M]['output']> {
    if (method !== 'stage') return;
    const open = this.call('holdQuarantine' as never, request as never, signal);
    open.catch(() => {});
    yield await this.call(method as never, request as never, signal);
    await open;
  }

  close(because: string): void {
    this.#closedBecause ??= unreachable(because);
    for (const line of Object.values(this.#lines)) {
      line?.channel.close(this.#closedBecause);
      line?.socket.close();
    }
  }
}
