import type { Http2Server } from 'node:http2';
import { Server, type ServerOptions } from '@grpc/grpc-js';

/**
 * How much of a stream may be on its way unread. A stream moves at most this much in a round trip, and a stream that
 * nobody reads holds this much memory.
 */
export const STREAM_WINDOW_BYTES = 2 ** 20;
/** The window that the streams of a connection share. It holds no memory, because it reopens as the bytes arrive. */
const CONNECTION_WINDOW_BYTES = 16 * 2 ** 20;

/**
 * grpc-js applies its option `grpc-node.flow_control_window` only to clients, and leaves a server with HTTP/2's
 * windows of 64 KiB. It has no public way to reach its HTTP/2 servers, so this wraps the method that creates them.
 */
export function createGrpcServer(options: ServerOptions): Server {
  const server = new Server(options);
  const inside = server as unknown as { createHttp2Server(...args: unknown[]): Http2Server };
  const create = inside.createHttp2Server;
  inside.createHttp2Server = (...args) => {
    const http2 = create.apply(server, args);
    http2.updateSettings({ initialWindowSize: STREAM_WINDOW_BYTES });
    return http2.on('session', (session) => session.setLocalWindowSize(CONNECTION_WINDOW_BYTES));
  };
  return server;
}
