import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import ssh2, { type Algorithms } from 'ssh2';
import { hostKeyOf } from '../access/host-key.js';
import { messageOf } from '../common/errors.js';
import { type Address, formatAddress, type Listener } from '../common/network.js';
import { VERSION } from '../common/version.js';
import type { Monitor } from '../monitor/monitor.js';
import { SshConnection } from './connection.js';

const MAX_CONNECTIONS = 4096;

/** Only what is sound and that Node does natively and cheaply. Packs are compressed already. */
const ALGORITHMS: Algorithms = {
  kex: ['curve25519-sha256', 'curve25519-sha256@libssh.org', 'ecdh-sha2-nistp256'],
  cipher: ['aes128-gcm@openssh.com', 'aes256-gcm@openssh.com', 'aes128-ctr', 'aes256-ctr'],
  hmac: ['hmac-sha2-256-etm@openssh.com', 'hmac-sha2-512-etm@openssh.com', 'hmac-sha2-256', 'hmac-sha2-512'],
  compress: ['none'],
};

export async function startSsh(monitor: Monitor, listen: Address): Promise<Listener> {
  const { coordinator } = monitor;
  const config = {
    hostKeys: [await hostKeyOf(coordinator.store)],
    ident: `Comitia_${VERSION.replaceAll('-', '_')}`,
    algorithms: ALGORITHMS,
  };
  const connections = new Set<SshConnection>();
  const server = createServer({ noDelay: true }, (socket) => {
    const connection = new SshConnection(monitor, socket);
    connections.add(connection);
    socket.once('close', () => connections.delete(connection));
    // A server for each socket, since the library does not tell which socket a client came on.
    new ssh2.Server(config, (client) => connection.greet(client)).injectSocket(socket);
  });
  server.maxConnections = MAX_CONNECTIONS;
  try {
    await once(server.listen(listen), 'listening');
  } catch (error) {
    throw new Error(`cannot listen on ${formatAddress(listen)}: ${messageOf(error)}`);
  }
  server.on('error', (error) => coordinator.logger.warn({ err: error }, 'cannot accept an SSH connection'));
  const close = (): Promise<void> => {
    for (const connection of connections) connection.drain();
    return new Promise((resolve) => server.close(() => resolve()));
  };
  return { address: { host: listen.host, port: (server.address() as AddressInfo).port }, close };
}
