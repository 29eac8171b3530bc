/** A node's port, which serves both gRPC and tunnels. */

import { createServer, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { type Server, ServerCredentials } from '@grpc/grpc-js';
import { atMost, ignore } from '../common/async.js';
import { listenOn } from '../common/listener.js';
import type { Address, Listener, Tls } from '../common/network.js';
import { readBytes } from '../common/read-bytes.js';

const CONNECT = Buffer.from('CONNECT ');
/** How long a caller may take over the TLS handshake, and then over its first bytes or its CONNECT request. */
const HANDSHAKE_MS = 60_000;
/** How long a port that closes waits for the last answers to be sent. */
const HANG_UP_MS = 500;

export async function openPort(
  listen: Address,
  tls: Tls,
  grpc: Server,
  onConnect: (request: IncomingMessage, socket: Socket, head: Buffer) => void,
): Promise<Listener> {
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  const sockets = new Set<Socket>();
  /** The connections that have not said yet what they want, each with its deadline. */
  const arriving = new Map<Socket, NodeJS.Timeout>();
  const arrived = (socket: Socket): void => {
    clearTimeout(arriving.get(socket));
    arriving.delete(socket);
  };
  const http = createServer().on('connect', (request, socket: Socket, head) => {
    arrived(socket);
    onConnect(request, socket, head);
  });
  const accept = async (socket: Socket): Promise<void> => {
    const deadline = setTimeout(() => socket.destroy(), HANDSHAKE_MS);
    arriving.set(socket, deadline);
    sockets.add(socket.on('error', ignore));
    socket.once('close', () => {
      arrived(socket);
      sockets.delete(socket);
    });
    const first = await readBytes(socket, CONNECT.length);
    if (first.length < CONNECT.length || socket.destroyed) return void socket.destroy();
    socket.unshift(first);
    if (first.equals(CONNECT)) return void http.emit('connection', socket);
    arrived(socket);
    injector.injectConnection(socket);
  };

  const options = { listen, tls, alpn: ['h2', 'http/1.1'], handshakeMs: HANDSHAKE_MS };
  const { servers, address } = await listenOn(options, (socket) => void accept(socket));
  // A connection that could not be accepted fails at its caller, and the server goes on listening.
  for (const server of servers) server.on('error', ignore);
  const close = async (): Promise<void> => {
    for (const server of servers) server.close();
    for (const socket of arriving.keys()) socket.destroy();
    grpc.tryShutdown(ignore);
    await atMost(
      HANG_UP_MS,
      Promise.all([...sockets].map((socket) => new Promise((done) => socket.on('close', done)))),
    );
    grpc.forceShutdown();
    for (const socket of sockets) socket.destroy();
  };
  return { address, close };
}
