import { rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { formatAddress, type Tls } from '../../common/network.js';
import type { UP } from '../config/options.js';
import { ADMIN_TOKEN, CLUSTER_SECRET, GITALY_TOKEN } from '../config/secrets.js';
import type { Configuration } from '../config/settings.js';
import { loadTls } from '../config/tls.js';
import { UsageError } from '../exit.js';
import { CLUSTER_FILE, type LocalCluster } from '../local-cluster.js';
import { firstSignal } from '../server/signals.js';
import { type Announcement, announce } from './announce.js';
import { banner } from './banner.js';
import { Child } from './child.js';
import { ClusterFolder } from './folder.js';
import { nearbyAddress } from './nearby-address.js';
import { coordinatorSpec, nodeSpec, type Plan } from './processes.js';
import { reachable, untilHealthy } from './readiness.js';

/** How long after its own drain timeout a child is killed. */
const GRACE_MS = 2000;

class Supervisor {
  readonly #plan: Plan;
  readonly #nodes: Child[] = [];
  readonly #stopping = new AbortController();
  #coordinator: Child | undefined;
  #announcement: Announcement | undefined;

  constructor(plan: Plan) {
    this.#plan = plan;
  }

  async start(tls: Tls): Promise<void> {
    const { folder, configuration } = this.#plan;
    const { values } = configuration;
    const { signal } = this.#stopping;
    rmSync(folder.path(CLUSTER_FILE), { force: true });
    const count = folder.nodeCount(values.nodes);
    if ((values['replication-factor'] ?? 1) > count) {
      throw new UsageError(`--replication-factor cannot be more than the number of nodes, which is ${count}`);
    }
    const shared = { [CLUSTER_SECRET]: folder.secret(CLUSTER_SECRET, 'cluster-secret') };
    const adminToken = folder.secret(ADMIN_TOKEN, 'admin-token');
    const secrets = {
      ...shared,
      [ADMIN_TOKEN]: adminToken,
      [GITALY_TOKEN]: folder.secret(GITALY_TOKEN, 'gitaly-token'),
    };

    const nodes = await Promise.all(
      Array.from({ length: count }, async (_, index) => {
        const name = `node-${index + 1}`;
        const node = new Child(nodeSpec(this.#plan, name, shared), folder);
        this.#nodes.push(node);
        return `${name}=${(await node.start()).address}`;
      }),
    );
    const listen = {
      address: formatAddress(values.listen),
      grpcAddress: formatAddress(values['grpc-listen'] ?? (await nearbyAddress(values.listen, 1))),
      sshAddress: formatAddress(values['ssh-listen'] ?? (await nearbyAddress(values.listen, 2))),
    };
    signal.throwIfAborted();
    folder.recordNodeCount(count);
    this.#coordinator = new Child(coordinatorSpec(this.#plan, listen, nodes, secrets), folder);
    const bound = await this.#coordinator.start();

    const direct = `${tls.identity ? 'https' : 'http'}://${reachable(bound.address)}`;
    await untilHealthy(direct, adminToken.lines[0], tls, signal);
    signal.throwIfAborted();
    const cluster: LocalCluster = {
      // With TLS the public URL is used, because clients check the certificate against the public name.
      url: (tls.identity && values['public-url']) || direct,
      grpcAddress: bound.grpcAddress && reachable(bound.grpcAddress),
      sshAddress: bound.sshAddress && reachable(bound.sshAddress),
      dir: folder.dir,
      pid: process.pid,
      tokenFile: adminToken.file,
    };
    this.#announcement = announce(cluster);
    process.stdout.write(banner(cluster, count, adminToken, this.#announcement.found));
  }

  /** The coordinator goes first, since the requests that it drains need the nodes. */
  async stop(): Promise<void> {
    const timeoutMs = this.#plan.configuration.values['drain-timeout'] + GRACE_MS;
    this.#stopping.abort();
    await this.#coordinator?.stop(timeoutMs);
    await Promise.all(this.#nodes.map((node) => node.stop(timeoutMs)));
    this.#announcement?.withdraw();
  }

  kill(): void {
    for (const child of [this.#coordinator, ...this.#nodes]) child?.kill();
  }
}

export async function runUp(configuration: Configuration<typeof UP>): Promise<void> {
  const { values } = configuration;
  const tls = loadTls(values, [values.listen, values['grpc-listen']]);
  // The terminal or the pipe may close while there are still children to stop, so errors of the output are ignored.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

  const folder = new ClusterFolder(resolve(values.dir));
  const supervisor = new Supervisor({ configuration, folder });
  const stopRequest = firstSignal(['SIGTERM', 'SIGINT', 'SIGHUP'], () => supervisor.kill());
  try {
    await Promise.race([supervisor.start(tls), stopRequest]);
    await stopRequest;
  } finally {
    await supervisor.stop();
    folder.release();
  }
}
