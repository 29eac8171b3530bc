/** A port whose connections are told apart by their first bytes, so that it can serve several protocols. */

import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import { messageOf } from './errors.js';
import { type Address, formatAddress, type Tls } from './network.js';

export interface PortOptions {
  listen: Address;
  tls: Tls;
  /** The protocols that TLS offers. */
  alpn: string[];
  handshakeMs: number;
}

/** As gRPC's own servers do, this listens on every address of the host that can be bound, and needs at least one. */
export async function listenOn(
  options: PortOptions,
  accept: (socket: Socket) => void,
): Promise<{ servers: Server[]; address: Address }> {
  const { listen } = options;
  const servers: Server[] = [];
  let { port } = listen;
  let failure: unknown;
  const note = (error: unknown): never[] => {
    failure ??= error;
    return [];
  };
  for (const { address: host } of await lookup(listen.host, { all: true }).catch(note)) {
    const server = serverFor(options, accept).listen({ host, port });
    await once(server, 'listening').then(() => {
      servers.push(server);
      ({ port } = server.address() as AddressInfo);
    }, note);
  }
  if (servers.length === 0) throw new Error(`cannot listen on ${formatAddress(listen)}: ${messageOf(failure)}`);
  return { servers, address: { host: listen.host, port } };
}

function serverFor({ tls, alpn, handshakeMs }: PortOptions, accept: (socket: Socket) => void): Server {
  if (!tls.identity) return createServer({ noDelay: true }, accept);
  const options = { ...tls.identity, noDelay: true, ALPNProtocols: alpn, handshakeTimeout: handshakeMs };
  const server = createTlsServer(options, accept).on('tlsClientError', (_error, socket) => socket.destroy());
  tls.onRenewal?.((renewed) => server.setSecureContext(renewed));
  return server;
}
