import { ReflectionService } from '@grpc/reflection';
import { createGrpcServer } from '../common/grpc.js';
import type { Address, Listener, Tls } from '../common/network.js';
import type { Monitor } from '../monitor/monitor.js';
import { authenticate } from './auth.js';
import { addService, HEALTH_SERVICE } from './calls.js';
import type { GitalyDeps } from './deps.js';
import { listenForGrpc } from './listener.js';
import { smartHttpService, sshService } from './pack-services.js';
import { SERVED } from './protos.js';
import { refService } from './ref-service.js';
import { repositoryService } from './repository-service.js';
import { healthService, serverService } from './status-services.js';

export interface GitalyOptions {
  deps: GitalyDeps;
  listen: Address;
  tls: Tls;
  /** A request may be signed with any of these tokens. */
  tokens: string[];
  /** The `storage_name` that requests must give. */
  storageName: string;
  monitor: Monitor;
}

export async function startGitaly({
  deps,
  listen,
  tls,
  tokens,
  storageName,
  monitor,
}: GitalyOptions): Promise<Listener> {
  const { bodyBytes, idleMs } = deps.limits;
  const server = createGrpcServer({
    interceptors: [authenticate(tokens)],
    'grpc.max_receive_message_length': bodyBytes,
    'grpc.max_concurrent_streams': 1024,
    'grpc.enable_channelz': 0,
    // Finds clients that have vanished without closing their connection.
    'grpc.keepalive_time_ms': 60_000,
    'grpc.keepalive_timeout_ms': 60_000,
  });

  const forCalls = { monitor, logger: deps.logger, limits: deps.limits };
  const storage = { name: storageName, deps };
  const services = {
    'gitaly.RepositoryService': repositoryService(storage),
    'gitaly.RefService': refService(storage),
    'gitaly.SmartHTTPService': smartHttpService(storage),
    'gitaly.SSHService': sshService(storage),
    'gitaly.ServerService': serverService(storage),
  };
  for (const [name, service] of Object.entries(services)) addService(server, name, service, forCalls, idleMs);
  const closing = new AbortController();
  const health = healthService(deps, Object.keys(services), closing.signal);
  addService(server, HEALTH_SERVICE, health, forCalls);
  new ReflectionService(SERVED).addToServer(server);

  const listener = await listenForGrpc(server, { listen, tls, idleMs, logger: deps.logger });
  const close = (): Promise<void> => {
    closing.abort();
    return listener.close();
  };
  return { address: listener.address, close };
}
