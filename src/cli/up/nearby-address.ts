import { createServer } from 'node:net';
import type { Address } from '../../common/network.js';

function isFree(address: Address): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = createServer((socket) => socket.destroy());
    probe.on('error', () => resolve(false)).listen(address, () => probe.close(() => resolve(true)));
  });
}

/**
 * The port at `offset` above the HTTP port, or any free port if that is taken. A port that the user never asked for
 * must not keep the cluster from starting.
 */
export async function nearbyAddress({ host, port }: Address, offset: number): Promise<Address> {
  const nearby = { host, port: port + offset };
  return port > 0 && nearby.port <= 65_535 && (await isFree(nearby)) ? nearby : { host, port: 0 };
}
