import { createServer } from 'node:net';
import type { Address } from '../../common/network.js';

function isFree(address: Address): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = createServer((socket) => socket.destroy());
    probe.on('error', () => resolve(false)).listen(address, () => probe.close(() => resolve(true)));
  });
}

/** The port after the HTTP one, or any: a port that the user never asked for must not keep the cluster from starting. */
export async function defaultGrpcAddress({ host, port }: Address): Promise<Address> {
  const next = { host, port: port + 1 };
  return port > 0 && port < 65_535 && (await isFree(next)) ? next : { host, port: 0 };
}
