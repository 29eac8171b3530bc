/** Serves two kinds of client on one port: those that speak HTTP/2 directly, and those that wrap it in yamux. */

import type { Socket } from 'node:net';
import { type Server, ServerCredentials } from '@grpc/grpc-js';
import type { Logger } from 'pino';
import { ignore } from '../common/async.js';
import { messageOf } from '../common/errors.js';
import { listenOn } from '../common/listener.js';
import type { Address, Listener, Tls } from '../common/network.js';
import { readBytes } from '../common/read-bytes.js';
import { credentialsFor } from './sidechannel.js';
import { YamuxSession } from './yamux.js';

/**
 * The first bytes of a yamux client. HTTP/2's preface is longer, so every client sends at least this many bytes before
 * it waits for an answer.
 */
const MULTIPLEXED = Buffer.from('backchannel');

export interface ListenerOptions {
  listen: Address;
  tls: Tls;
  /** The idle limit. It also limits the TLS handshake, and then the wait for the gRPC connection to begin. */
  idleMs: number;
  logger: Logger;
}

export async function listenForGrpc(grpc: Server, { listen, tls, idleMs, logger }: ListenerOptions): Promise<Listener> {
  const plain = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  /** The connections that have not been handed to gRPC yet, and so have no call under way. */
  const arriving = new Set<Socket>();
  const connections = new Set<Socket>();
  let isClosing = false;

  const handOver = async (socket: Socket): Promise<void> => {
    const greeting = await readBytes(socket, MULTIPLEXED.length);
    if (greeting.length < MULTIPLEXED.length || socket.destroyed) throw new Error('the client has left');
    if (!greeting.equals(MULTIPLEXED)) {
      socket.unshift(greeting);
      return plain.injectConnection(socket);
    }
    const peer = `${socket.remoteAddress}:${socket.remotePort}`;
    const session = new YamuxSession(socket, idleMs);
    const stream = await session.accept();
    if (stream.destroyed) throw stream.errored;
    const injector = grpc.createConnectionInjector(credentialsFor(session, peer));
    for (const event of ['end', 'finish', 'close']) stream.once(event, () => session.close());
    stream.once('close', () => injector.destroy());
    injector.injectConnection(stream);
  };

  const accept = (socket: Socket): void => {
    socket.on('error', ignore);
    if (isClosing) return void socket.destroy();
    arriving.add(socket);
    connections.add(socket.once('close', () => connections.delete(socket)));
    const deadline = setTimeout(() => socket.destroy(), idleMs);
    void handOver(socket)
      .catch((error: unknown) => {
        logger.debug({ peer: socket.remoteAddress, why: messageOf(error) }, 'connection ended before gRPC began');
        socket.destroySoon();
      })
      .finally(() => {
        clearTimeout(deadline);
        arriving.delete(socket);
      });
  };

  const { servers, address } = await listenOn({ listen, tls, alpn: ['h2'], handshakeMs: idleMs }, accept);
  for (const server of servers) server.on('error', (err) => logger.warn({ err }, 'cannot accept a gRPC connection'));
  const close = async (): Promise<void> => {
    isClosing = true;
    for (const server of servers) server.close();
    for (const socket of arriving) socket.destroy();
    // On newer versions of Node this calls back at once, since gRPC has no listener of its own to wait for.
    grpc.tryShutdown(ignore);
    await Promise.all([...connections].map((socket) => new Promise((resolve) => socket.once('close', resolve))));
  };
  return { address, close };
}
