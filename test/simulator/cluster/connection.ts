import type { ComitiaError } from '../../../dist/common/errors.js';
import { Channel, type Frame, type Serve } from '../../../dist/rpc/channel.js';
import type { Connection, StreamInput } from '../../../dist/rpc/client.js';
import type { Calls, Peer, Streams } from '../../../dist/rpc/contract.js';
import { type Network, type Socket, unreachable } from './network.js';
import { callStream } from './streams.js';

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
  readonly #closed = new AbortController();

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
    const answer = line.channel.call(method, request, signal);
    if (method === 'testify') this.network.world.recoveries.watchReport(this.peer.name, request, answer);
    return answer;
  }

  stream<M extends keyof Streams>(
    method: M,
    request: Streams[M]['request'],
    input: StreamInput<M>,
    signal?: AbortSignal,
  ): AsyncGenerator<Streams[M]['output']> {
    const { host } = this.peer.address;
    const socket = this.network.open(host, this.network.world.machines.get(host)?.acceptStream);
    return callStream(socket, method, request, input, [signal, this.#closed.signal]) as AsyncGenerator<
      Streams[M]['output']
    >;
  }

  close(because: string): void {
    this.#closedBecause ??= unreachable(because);
    this.#closed.abort(this.#closedBecause);
    for (const line of Object.values(this.#lines)) {
      line?.channel.close(this.#closedBecause);
      line?.socket.close();
    }
  }
}
