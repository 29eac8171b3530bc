/** Streaming calls. Each has a connection of its own, and what the node keeps for it lasts until that closes. */

import { Condition, onAbort } from '../../../dist/common/async.js';
import { ComitiaError, type ErrorBody } from '../../../dist/common/errors.js';
import { CALLER_LEFT } from '../../../dist/rpc/channel.js';
import { type Socket, unreachable } from './network.js';

export type StreamMessage =
  | { kind: 'open'; method: string; request: unknown }
  | { kind: 'data'; data: unknown }
  | { kind: 'end' }
  | { kind: 'error'; error: ErrorBody };

export interface StreamExchange {
  input: AsyncIterableIterator<unknown>;
  send(output: unknown): Promise<void>;
  signal: AbortSignal;
}

/** The messages that have arrived at one end of a stream, and have not been read. */
class Inbox {
  readonly #data: unknown[] = [];
  readonly #changed = new Condition();
  #end?: { error?: unknown };

  receive(message: StreamMessage): void {
    if (message.kind === 'data') this.#data.push(message.data);
    else this.end(message.kind === 'error' ? ComitiaError.fromBody(message.error) : undefined);
    this.#changed.notify();
  }

  end(error?: unknown): void {
    this.#end ??= { error };
    this.#changed.notify();
  }

  async *read(): AsyncGenerator<unknown> {
    for (;;) {
      await this.#changed.until(() => this.#data.length > 0 || this.#end !== undefined, Infinity);
      if (this.#data.length > 0) yield this.#data.shift();
      else if (this.#end?.error) throw this.#end.error;
      else return;
    }
  }
}

/** The caller's side. The stream also fails when one of `signals` aborts. */
export async function* callStream(
  socket: Socket<StreamMessage>,
  method: string,
  request: unknown,
  input: AsyncIterable<unknown> | Iterable<unknown>,
  signals: (AbortSignal | undefined)[],
): AsyncGenerator<unknown> {
  const inbox = new Inbox();
  const leave = (why: unknown): void => {
    inbox.end(why);
    socket.close();
  };
  socket.listen(
    (message) => inbox.receive(message),
    () => inbox.end(unreachable('it has hung up')),
  );
  const listeners = signals.map((signal) => onAbort(signal, () => leave(signal?.reason)));
  const pump = async (): Promise<void> => {
    socket.send({ kind: 'open', method, request });
    for await (const data of input) socket.send({ kind: 'data', data });
    socket.send({ kind: 'end' });
  };
  pump().catch(leave);
  try {
    yield* inbox.read();
  } finally {
    for (const forget of listeners) forget();
    socket.close();
  }
}

/** The node's side. */
export function serveStream(
  socket: Socket<StreamMessage>,
  serve: (method: string, request: unknown, exchange: StreamExchange) => Promise<unknown>,
): void {
  const inbox = new Inbox();
  const caller = new AbortController();
  const send = async (data: unknown): Promise<void> => {
    caller.signal.throwIfAborted();
    socket.send({ kind: 'data', data });
  };
  const receive = (message: StreamMessage): void => {
    if (message.kind === 'open') {
      serve(message.method, message.request, { input: inbox.read(), send, signal: caller.signal }).then(
        () => socket.send({ kind: 'end' }),
        (error: unknown) => socket.send({ kind: 'error', error: ComitiaError.from(error).toBody() }),
      );
    } else {
      inbox.receive(message);
    }
  };
  socket.listen(receive, () => {
    inbox.end(CALLER_LEFT);
    caller.abort(CALLER_LEFT);
  });
}
