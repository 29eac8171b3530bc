import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import ssh2, { type Algorithms } from 'ssh2';
import { hostKeyOf, hostKeysOf, storedHostKeys } from '../access/host-key.js';
import { ignore } from '../common/async.js';
import { messageOf } from '../common/errors.js';
import { type Address, formatAddress, type Listener } from '../common/network.js';
import { VERSION } from '../common/version.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { Monitor } from '../monitor/monitor.js';
import { SshConnection } from './connection.js';

const MAX_CONNECTIONS = 4096;

/** Only what is sound and that Node does natively and cheaply. Packs are compressed already. */
const ALGORITHMS: Algorithms = {
  // What remains is Curve25519 and P-256, and before them the post-quantum ML-KEM if this Node has it.
  // The library takes patterns here, although its types do not say so.
  kex: { remove: [/^diffie-hellman-/, /-nistp(384|521)$/] } as unknown as Algorithms['kex'],
  cipher: ['aes128-gcm@openssh.com', 'aes256-gcm@openssh.com', 'aes128-ctr', 'aes256-ctr'],
  hmac: ['hmac-sha2-256-etm@openssh.com', 'hmac-sha2-512-etm@openssh.com', 'hmac-sha2-256', 'hmac-sha2-512'],
  compress: ['none'],
};

/**
 * Returns what gives a connection its host keys. In a new cluster the first connection has the ECDSA and RSA keys made,
 * so that start-up does not wait for them.
 */
async function loadHostKeys({ store, logger }: Coordinator): Promise<() => Promise<string[]>> {
  const ed25519 = await hostKeyOf(store);
  let all = await storedHostKeys(store);
  return async () => {
    try {
      all ??= await hostKeysOf(store);
      return all;
    } catch (error) {
      // Most clients can connect with this key alone, and are then told what is wrong with the store.
      logger.warn({ why: messageOf(error) }, 'cannot make the ECDSA and RSA host keys');
      return [ed25519];
    }
  };
}

export async function startSsh(monitor: Monitor, listen: Address): Promise<Listener> {
  const { coordinator } = monitor;
  const hostKeys = await loadHostKeys(coordinator);
  const config = { ident: `Comitia_${VERSION.replaceAll('-', '_')}`, algorithms: ALGORITHMS };
  const connections = new Set<SshConnection>();
  const serve = async (socket: Socket): Promise<void> => {
    const keys = await hostKeys();
    if (socket.destroyed || !server.listening) return void socket.destroy();
    const connection = new SshConnection(monitor, socket);
    connections.add(connection);
    socket.once('close', () => connections.delete(connection));
    // A server for each socket, since the library does not tell which socket a client came on.
    new ssh2.Server({ ...config, hostKeys: keys }, (client) => connection.greet(client)).injectSocket(socket);
  };
  const server = createServer({ noDelay: true }, (socket) => {
    serve(socket.on('error', ignore)).catch((error: unknown) => {
      coordinator.logger.error({ err: error }, 'cannot use the SSH host keys');
      socket.destroy();
    });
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
