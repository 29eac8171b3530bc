import { atMost } from '../common/async.js';
import { hasReason } from '../common/errors.js';
import { formatAddress } from '../common/network.js';
import { RpcClient } from '../rpc/client.js';
import type { Peer } from '../rpc/contract.js';
import { dialTunnel } from '../rpc/tunnel.js';
import type { Membership } from '../rpc/wire.js';
import { openStore, warningsAbout } from '../store/open.js';
import { Coordinator, type CoordinatorOptions } from './coordinator.js';
import { startMeasuring } from './housekeeping/sizes.js';

const IDENTIFY_MS = 2000;

/** Starts a coordinator on the real store and network. A new store belongs to the cluster `clusterId`. */
export async function startCoordinator(options: CoordinatorOptions, clusterId?: string): Promise<Coordinator> {
  const { secrets, tls } = options;
  for (const warning of warningsAbout(options.store)) options.logger.warn(warning);
  const store = await openStore(options.store, clusterId);
  const membership = { clusterId: store.clusterId, secrets, tls };
  const coordinator = new Coordinator(options, {
    store,
    connect: (node) => new RpcClient(node, membership),
    dial: (address, signal) => dialTunnel(address, membership, signal),
  });
  try {
    // The nodes' cluster IDs are checked before any other call. Otherwise an empty node could join the cluster of a
    // store that then turns out to be the wrong store.
    const removed = (await store.members.nodes()).filter(({ state }) => state === 'removed').map(({ name }) => name);
    const nodes = options.nodes.filter(({ name }) => !removed.includes(name));
    for (const [name, cluster] of await identify(nodes, options)) {
      if (cluster === '' || cluster === store.clusterId) continue;
      throw new Error(
        `the node ${name} belongs to the cluster ${cluster}, and the store to ${store.clusterId}. ` +
          'If the store has been lost, see comitia store rebuild',
      );
    }
    await coordinator.begin();
    await coordinator.spoolFolder.watch();
    coordinator.events.start();
    coordinator.changes.start();
    startMeasuring(coordinator);
    if (coordinator.cluster.nodes.every(({ state }) => state === 'active')) coordinator.cluster.place();
  } catch (error) {
    await coordinator.stop();
    throw error;
  }
  return coordinator;
}

/**
 * Returns the cluster ID of each node that answers. The ID is empty for a node that has not joined a cluster, and
 * asking does not make the node join.
 */
export async function identify(
  nodes: Peer[],
  { secrets, tls }: Omit<Membership, 'clusterId'>,
): Promise<Map<string, string>> {
  const clusters = new Map<string, string>();
  const ask = async (node: Peer): Promise<void> => {
    const client = new RpcClient(node, { clusterId: '', secrets, tls });
    const asking = client.call('ping', {});
    await atMost(IDENTIFY_MS, asking);
    client.close('it does not answer');
    const status = await asking.catch((error: unknown) => {
      if (!hasReason(error, 'foreign')) return;
      throw new Error(`the node ${node.name} at ${formatAddress(node.address)} cannot be used: ${error.message}`);
    });
    if (status) clusters.set(node.name, status.clusterId);
  };
  await Promise.all(nodes.map(ask));
  return clusters;
}
