import { hostname } from 'node:os';
import type { Limits } from '../../common/limits.js';
import { type Address, formatAddress, type Tls } from '../../common/network.js';
import { TrustedProxies } from '../../common/trusted-proxies.js';
import { startAuditUpkeep } from '../../coordinator/audit-upkeep.js';
import type { CoordinatorOptions } from '../../coordinator/coordinator.js';
import { guessSshUrl } from '../../http/ssh-url.js';
import type { COORDINATOR } from '../config/options.js';
import { ADMIN_TOKEN, CLUSTER_SECRET, GITALY_TOKEN, requireTokens } from '../config/secrets.js';
import type { Values } from '../config/settings.js';
import { loadTls } from '../config/tls.js';
import { UsageError } from '../exit.js';
import { runService } from './service.js';

type Options = Values<typeof COORDINATOR>;

function limitsOf(values: Omit<Options, 'listen'>): Limits {
  return {
    packBytes: values['max-pack-size'],
    lfsBytes: values['max-lfs-size'],
    refs: values['max-refs'],
    refNameBytes: values['max-ref-name'],
    refSegmentBytes: values['max-ref-segment'],
    bodyBytes: values['max-body-size'],
    waitingWrites: values['max-waiting-writes'],
    idleMs: values['idle-timeout'],
    clientWaitMs: values['client-wait'],
    fetchCacheBytes: values['fetch-cache-size'],
    refCacheBytes: values['ref-cache-size'],
  };
}

function refuseRepeats(what: string, items: string[]): void {
  const repeated = items.find((item, index) => items.indexOf(item) !== index);
  if (repeated) throw new UsageError(`--node: the ${what} ${repeated} is given twice`);
}

function reachableAs({ host, port }: Address, own = hostname()): Address {
  return { host: host === '0.0.0.0' || host === '::' ? own : host, port };
}

/** Without `--public-url`, this guesses. A certificate is likelier to name the machine than one of its addresses. */
function httpUrlOf(publicUrl: string | undefined, http: Address, tls: Tls, localAddress: string | undefined): string {
  if (publicUrl) return publicUrl.replace(/\/+$/, '');
  if (tls.identity) return `https://${formatAddress(reachableAs(http))}`;
  return `http://${formatAddress(reachableAs(http, localAddress))}`;
}

export function coordinatorOptionsOf(values: Omit<Options, 'listen'>, tls: Tls): Omit<CoordinatorOptions, 'logger'> {
  const nodes = values.node;
  const names = nodes.map((node) => node.name);
  const addresses = nodes.map((node) => formatAddress(node.address));
  refuseRepeats('name', names);
  refuseRepeats('address', addresses);
  const secrets = requireTokens(CLUSTER_SECRET, 'the processes of a cluster know each other by it');
  return {
    store: values.store,
    nodes,
    secrets,
    tls,
    replicationFactor: values['replication-factor'],
    quorum: values.quorum,
    retentionMs: values.retention,
    verifyMs: values['verify-interval'],
    nodeTimeoutMs: values['node-timeout'],
    zone: values.zone,
    fsckIgnore: values['fsck-ignore'],
    webhookHosts: values['webhook-host'],
    maxTenantWebhooks: values['max-tenant-webhooks'],
    limits: limitsOf(values),
  };
}

export function runCoordinator(values: Options): Promise<never> {
  const { listen, 'grpc-listen': grpcListen, 'ssh-listen': sshListen } = values;
  const tls = loadTls(values, [listen, grpcListen]);
  const options = coordinatorOptionsOf(values, tls);
  const adminTokens = requireTokens(ADMIN_TOKEN, 'clients authenticate with it');
  const gitalyOptions = grpcListen && {
    listen: grpcListen,
    tokens: requireTokens(GITALY_TOKEN, '--grpc-listen needs it'),
    storageName: values['gitaly-storage'],
  };

  return runService('coordinator', values, async (logger) => {
    const { startCoordinator } = await import('../../coordinator/start.js');
    const { startHttp } = await import('../../http/server.js');
    const coordinator = await startCoordinator({ ...options, logger });
    const monitor = new (await import('../../monitor/monitor.js')).Monitor(coordinator);
    startAuditUpkeep(coordinator, values['audit-retention']);
    const proxies = new TrustedProxies(values['trusted-proxy']);
    let sshAddress: Address | undefined;
    const http = await startHttp({
      deps: coordinator,
      monitor,
      secrets: options.secrets,
      listen,
      tls,
      adminTokens,
      publicUrl: values['public-url'],
      sshUrlFor: (baseUrl) => values['public-ssh-url'] ?? guessSshUrl(baseUrl, sshAddress),
      proxies,
      keepAliveMs: values['keep-alive-timeout'],
      logger,
    });
    await coordinator.advertise(formatAddress(values.advertise ?? reachableAs(http.address)));
    new (await import('../../operations/mirrors/scheduler.js')).PushMirrorScheduler(coordinator).start();
    const gitaly =
      gitalyOptions &&
      (await (
        await import('../../gitaly/server.js')
      ).startGitaly({ ...gitalyOptions, deps: coordinator, tls, monitor }));
    const httpUrlFor = (local?: string): string => httpUrlOf(values['public-url'], http.address, tls, local);
    const ssh =
      sshListen &&
      (await (await import('../../ssh/server.js')).startSsh(coordinator, monitor, sshListen, httpUrlFor, proxies));
    sshAddress = ssh?.address;
    return {
      addresses: {
        address: formatAddress(http.address),
        grpcAddress: gitaly && formatAddress(gitaly.address),
        sshAddress: ssh && formatAddress(ssh.address),
      },
      async stop() {
        coordinator.drain();
        await Promise.all([coordinator.withdraw(), http.close(), gitaly?.close(), ssh?.close()]);
        await coordinator.stop();
      },
    };
  });
}
