import { PassThrough } from 'node:stream';
import {
  type Metadata,
  Server,
  type ServerDuplexStream,
  ServerInterceptingCall,
  type ServerInterceptor,
  type ServerUnaryCall,
  type sendUnaryData,
  status,
} from '@grpc/grpc-js';
import type { Logger } from 'pino';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { isAccepted } from '../common/secrets.js';
import { sendOn } from '../common/streams.js';
import type { CallHandlers, StreamHandlers } from './contract.js';
import { credentialOf, decode, END_OF_INPUT, encode, Header, methodPath, TRANSPORT_OPTIONS } from './wire.js';

export interface RpcServerOptions {
  calls: CallHandlers;
  streams: StreamHandlers;
  secrets: readonly string[];
  /** Throws unless this is the node, and the cluster, that the caller means. */
  admit(cluster: string, node: string): Promise<void>;
  logger: Logger;
}

type Box = { message: unknown };

const CALLER_LEFT = new ComitiaError('unavailable', 'the caller has left');

export function createRpcServer({ calls, streams, secrets, admit, logger }: RpcServerOptions): Server {
  const server = new Server({ ...TRANSPORT_OPTIONS, interceptors: [authenticate(secrets)] });
  const serialize = ({ message }: Box): Buffer => encode(message);

  /** Runs a handler for as long as its caller is there, and turns what it throws into a message. */
  async function serve(
    method: string,
    call: ServerUnaryCall<Box, Box> | ServerDuplexStream<Box, Box>,
    handle: (signal: AbortSignal) => Promise<unknown>,
    caller = new AbortController(),
  ): Promise<unknown> {
    const leave = (): void => caller.abort(CALLER_LEFT);
    call.on('cancelled', leave);
    try {
      await admit(header(call.metadata, Header.cluster), header(call.metadata, Header.node));
      return await handle(caller.signal);
    } catch (error) {
      if (!(error instanceof ComitiaError) && !caller.signal.aborted)
        logger.error({ err: error, method }, 'call failed');
      return ComitiaError.from(error);
    } finally {
      call.off('cancelled', leave);
    }
  }

  for (const [method, handler] of Object.entries(calls)) {
    const unary = (call: ServerUnaryCall<Box, Box>, reply: sendUnaryData<Box>): void => {
      const handle = (signal: AbortSignal): Promise<unknown> => handler(call.request.message as never, signal);
      void serve(method, call, handle).then((message) => reply(null, { message }));
    };
    server.register(methodPath(method), unary, serialize, decode, 'unary');
  }

  for (const [method, handler] of Object.entries(streams)) {
    const duplex = (call: ServerDuplexStream<Box, Box>): void => {
      call.on('error', ignore);
      const caller = new AbortController();
      const input = inputOf(call, caller);
      const handle = async (signal: AbortSignal): Promise<void> => {
        const request = await input.next();
        if (request.done) return;
        await handler(request.value, { input, signal, send: (message) => sendOn(call, { message }, signal) });
      };
      void serve(method, call, handle, caller).then((error) => {
        caller.abort(CALLER_LEFT);
        if (error) call.write({ message: error });
        call.end();
      });
    };
    server.register(methodPath(method), duplex, serialize, decode, 'bidi');
  }
  return server;
}

/** It reads a little ahead of the handler, and so sees the caller leave even when the handler wants no input. */
function inputOf(call: ServerDuplexStream<Box, Box>, caller: AbortController): AsyncIterableIterator<never> {
  const inbox = new PassThrough({ objectMode: true, highWaterMark: 2 }).on('error', ignore);
  const pump = async (): Promise<void> => {
    for await (const { message } of call.iterator({ destroyOnReturn: false })) {
      if (message === END_OF_INPUT) inbox.end();
      else await sendOn(inbox, message, caller.signal);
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

/** Refuses a stranger before any of its messages is read. */
function authenticate(secrets: readonly string[]): ServerInterceptor {
  return (_method, call) =>
    new ServerInterceptingCall(call, {
      start: (listen) =>
        listen({
          onReceiveMetadata: (metadata, next) => {
            if (isAccepted(header(metadata, Header.credential), secrets.map(credentialOf))) next(metadata);
            else call.sendStatus({ code: status.UNAUTHENTICATED, details: 'it has another cluster secret' });
          },
        }),
    });
}
