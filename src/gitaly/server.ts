import { Server } from '@grpc/grpc-js';
import { ReflectionService } from '@grpc/reflection';
import type { Address, Listener, Tls } from '../common/network.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { Monitor } from '../monitor/monitor.js';
import { authenticate } from './auth.js';
import { addService, HEALTH_SERVICE } from './calls.js';
import { listenForGrpc } from './listener.js';
import { smartHttpService, sshService } from './pack-services.js';
import { SERVED } from './protos.js';
import { refService } from './ref-service.js';
import { repositoryService } from './repository-service.js';
import { healthService, serverService } from './status-services.js';

export interface GitalyOptions {
  coordinator: Coordinator;
  listen: Address;
  tls: Tls;
  /** A request may be signed with any of them. */
  tokens: string[];
  /** The `storage_name` that requests must give. */
  storageName: string;
  monitor: Monitor;
}

export async function startGitaly({
  coordinator,
  listen,
  tls,
  tokens,
  storageName,
  monitor,
}: GitalyOptions): Promise<Listener> {
  const { bodyBytes, idleMs } = coordinator.options.limits;
  const server = new Server({
    interceptors: [authenticate(tokens)],
    'grpc.max_receive_message_length': bodyBytes,
    'grpc.max_concurrent_streams': 1024,
    'grpc-node.flow_control_window': 2 ** 20,
    'grpc.enable_channelz': 0,
    // Finds clients that have vanished without closing their connection.
    'grpc.keepalive_time_ms': 60_000,
    'grpc.keepalive_timeout_ms': 60_000,
  });

  const storage = { name: storageName, coordinator };
  const services = {
    'gitaly.RepositoryService': repositoryService(storage),
    'gitaly.RefService': refService(storage),
    'gitaly.SmartHTTPService': smartHttpService(storage),
    'gitaly.SSHService': sshService(storage),
    'gitaly.ServerService': serverService(storage),
  };
  for (const [name, service] of Object.entries(services)) addService(server, name, service, monitor, idleMs);
  const closing = new AbortController();
  const health = healthService(coordinator, Object.keys(services), closing.signal);
  addService(server, HEALTH_SERVICE, health, monitor);
  new ReflectionService(SERVED).addToServer(server);

  const listener = await listenForGrpc(server, { listen, tls, idleMs, logger: coordinator.logger });
  const close = (): Promise<void> => {
    closing.abort();
    return listener.close();
  };
  return { address: listener.address, close };
}
