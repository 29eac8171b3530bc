import { PassThrough } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import {
  type Metadata,
  Server,
  type ServerDuplexStream,
  ServerInterceptingCall,
  type ServerInterceptor,
  status,
} from '@grpc/grpc-js';
import { atMost, Condition, ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { isAccepted } from '../common/secrets.js';
import { sendOn } from '../common/streams.js';
import { CALLER_LEFT, Channel, type Frame, serving } from './channel.js';
import { type CallHandlers, type Calls, type StreamHandlers, WHILE_STOPPING } from './contract.js';
import { needsParts, PartJoiner, sendInParts } from './message-parts.js';
import {
  CALLS,
  credentialOf,
  decode,
  END_OF_INPUT,
  encode,
  Header,
  methodPath,
  protocolRefusal,
  TRANSPORT_OPTIONS,
} from './wire.js';

export interface RpcServerOptions {
  calls: CallHandlers;
  streams: StreamHandlers;
  secrets: readonly string[];
  /** Throws unless this is the node, and the cluster, that the caller means. */
  admit(cluster: string, node: string): Promise<void>;
  /** Called whenever a handler has ended, for logs and metrics. */
  onEnd(call: EndedCall): void;
  /** Returns the error that the caller gets in place of one that no handler expected. */
  explain?(error: unknown): Promise<unknown>;
}

export interface EndedCall {
  method: string;
  request?: unknown;
  answer?: unknown;
  /** Undefined after a success, and also if the caller has left. */
  error?: unknown;
  /** The error is not a `ComitiaError`, so no handler expected it. */
  isUnforeseen?: boolean;
  ms: number;
}

export interface RpcServer {
  grpc: Server;
  /** Takes no new work, lets the rounds and transfers under way end, and then hangs up. */
  close(holdsRound?: () => boolean): Promise<void>;
}

type Box = { message: unknown };
type Duplex = ServerDuplexStream<Box, Box>;

const STOPPING = new ComitiaError('unavailable', 'it is stopping', { reason: 'unreachable' });
const WRONG_SECRET = 'it has another cluster secret';
/** How long a stopping server waits for its last answers to be sent. */
const HANG_UP_MS = 500;
/** How long a stopping node waits for a round to end. A slower round is resolved after the restart. */
const LAST_ROUND_MS = 10_000;

export function createRpcServer({ calls, streams, secrets, admit, onEnd, explain }: RpcServerOptions): RpcServer {
  const grpc = new Server({ ...TRANSPORT_OPTIONS, interceptors: [authenticate(secrets)] });
  const register = (method: string, handler: (call: Duplex) => void): void => {
    grpc.register(methodPath(method), handler, ({ message }: Box) => encode(message), decode, 'bidi');
  };
  const dispatch = serving<Calls>(calls);
  const channels = new Set<Duplex>();
  const ended = new Condition();
  let underWay = 0;
  let stopping = false;

  async function serve<T>(
    method: string,
    { metadata }: Duplex,
    signal: AbortSignal,
    handle: (ended: EndedCall) => Promise<T>,
  ): Promise<T> {
    if (stopping && !WHILE_STOPPING.has(method)) throw STOPPING;
    underWay++;
    const began = performance.now();
    const call: EndedCall = { method, ms: 0 };
    try {
      // The secret is checked on every call, since it may have been withdrawn after the channel was opened.
      if (!isMember(metadata, secrets)) throw new ComitiaError('unavailable', WRONG_SECRET);
      const refusal = protocolRefusal(header(metadata, Header.protocol));
      if (refusal) throw refusal;
      const cluster = header(metadata, Header.cluster);
      if (cluster === '' && method !== 'ping') throw new ComitiaError('invalid', 'the call names no cluster');
      await admit(cluster, header(metadata, Header.node));
      const answer = await handle(call);
      call.answer = answer;
      return answer;
    } catch (error) {
      if (!signal.aborted) Object.assign(call, { error, isUnforeseen: !(error instanceof ComitiaError) });
      throw call.isUnforeseen && explain ? await explain(error) : error;
    } finally {
      underWay--;
      ended.notify();
      call.ms = performance.now() - began;
      if (call.request !== undefined || call.isUnforeseen) onEnd(call);
    }
  }

  register(CALLS, (call) => {
    const channel = new Channel<object>(
      (frames) => call.writable && call.write({ message: frames }),
      (method, request, signal) =>
        serve(method, call, signal, (ended) => {
          ended.request = request;
          return dispatch(method, request, signal);
        }),
    );
    const close = (): void => {
      channel.close(CALLER_LEFT);
      channels.delete(call);
      ended.notify();
      call.end();
    };
    channels.add(call);
    call.on('data', ({ message }: Box) => channel.receive(message as Frame[]));
    call.on('error', close).on('end', close).on('cancelled', close);
  });

  for (const [method, handler] of Object.entries(streams)) {
    register(method, (call) => {
      const caller = new AbortController();
      const { signal } = caller;
      call.on('error', ignore).on('cancelled', () => caller.abort(CALLER_LEFT));
      const input = inputOf(call, caller);
      const write = (message: unknown): Promise<void> => sendOn(call, { message }, signal);
      const takesParts = header(call.metadata, Header.parts) !== '';
      const send = (message: unknown): Promise<void> =>
        takesParts && needsParts(message) ? sendInParts(message, write) : write(message);
      const handle = async (ended: EndedCall): Promise<void> => {
        const request = await input.next();
        if (request.done) return;
        ended.request = request.value;
        await handler(request.value, { input, signal, send });
      };
      void serve(method, call, signal, handle)
        .catch((error: unknown) => call.write({ message: ComitiaError.from(error) }))
        .finally(() => {
          caller.abort(CALLER_LEFT);
          call.end();
        });
    });
  }

  const close: RpcServer['close'] = async (holdsRound) => {
    const callsEnded = (): Promise<boolean> => ended.until(() => underWay === 0, Number.POSITIVE_INFINITY);
    stopping = true;
    await callsEnded();
    // Between two phases of a round no call is under way, but the quorum may still depend on this node.
    await ended.until(() => channels.size === 0 || !holdsRound?.(), LAST_ROUND_MS);
    await callsEnded();
    await setImmediate();
    for (const call of channels) call.end();
    await atMost(HANG_UP_MS, new Promise((done) => grpc.tryShutdown(done)));
    grpc.forceShutdown();
  };
  return { grpc, close };
}

/** Reads a little ahead of the handler, so that it sees the caller leave even when the handler reads no input. */
function inputOf(call: Duplex, caller: AbortController): AsyncIterableIterator<never> {
  const inbox = new PassThrough({ objectMode: true, highWaterMark: 2 }).on('error', ignore);
  const pump = async (): Promise<void> => {
    const joiner = new PartJoiner();
    for await (const received of call.iterator({ destroyOnReturn: false })) {
      const whole = joiner.take(received);
      if (whole?.message === END_OF_INPUT) inbox.end();
      else if (whole) await sendOn(inbox, whole.message, caller.signal);
    }
  };
  const leave = (): void => {
    caller.abort(CALLER_LEFT);
    inbox.destroy(CALLER_LEFT);
  };
  pump().then(leave, leave);
  return inbox.iterator({ destroyOnReturn: false }) as AsyncIterableIterator<never>;
}

function header(metadata: Metadata, name: string): string {
  return String(metadata.get(name)[0] ?? '');
}

function isMember(metadata: Metadata, secrets: readonly string[]): boolean {
  return isAccepted(header(metadata, Header.credential), secrets.map(credentialOf));
}

/** Refuses a caller without the cluster secret before any of its messages is read. */
function authenticate(secrets: readonly string[]): ServerInterceptor {
  return (_method, call) =>
    new ServerInterceptingCall(call, {
      start: (listen) =>
        listen({
          onReceiveMetadata: (metadata, next) => {
            if (isMember(metadata, secrets)) next(metadata);
            else call.sendStatus({ code: status.UNAUTHENTICATED, details: WRONG_SECRET });
          },
        }),
    });
}
