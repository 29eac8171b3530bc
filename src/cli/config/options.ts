import { parseAllowedHost } from '../../common/allowed-hosts.js';
import { DEFAULT_KEEP_ALIVE_MS, DEFAULT_LIMITS } from '../../common/limits.js';
import { parseNetwork } from '../../common/trusted-proxies.js';
import { parseFsckId } from '../../git/fsck-ids.js';
import type { Settings } from './settings.js';
import * as value from './values.js';

const count = { argument: 'count', parse: value.integer(1) };
const size = { argument: 'size', parse: value.size };
const timeout = { argument: 'duration', parse: value.timeout };
const address = { argument: 'host:port', parse: value.address };
const file = { argument: 'file', parse: value.path, path: true } as const;
const folder = { ...file, argument: 'path' };

export const PROCESS = {
  'drain-timeout': { ...timeout, help: 'how long requests may take to end after SIGTERM', default: '30s' },
  'log-level': {
    argument: 'level',
    help: 'trace, debug, info, warn, error, fatal or silent',
    parse: value.oneOf('trace', 'debug', 'info', 'warn', 'error', 'fatal', 'silent'),
    default: 'info',
  },
} as const satisfies Settings;

/** `up` lacks this option, because it parses the logs of its processes. */
export const LOG_FORMAT = {
  'log-format': {
    argument: 'format',
    help: 'json, text, or auto for text on a terminal',
    parse: value.oneOf('auto', 'json', 'text'),
    default: 'auto',
  },
} as const satisfies Settings;

export const SECURITY = {
  'tls-cert': { ...file, help: 'certificate chain (PEM) to listen with' },
  'tls-key': { ...file, help: "that certificate's private key (PEM)" },
  insecure: { help: 'allow listening beyond loopback without TLS', parse: value.boolean, default: 'false' },
} as const satisfies Settings;

export const NODE_TUNING = {
  'min-free-space': { ...size, help: 'with less on its disk, a node takes part in no write', default: '64MiB' },
  'max-git-processes': { ...count, help: 'Git processes that a node runs at once', default: '64' },
  'max-git-queue': { ...count, parse: value.integer(0), help: 'requests that may wait for one', default: '1024' },
  'hook-dir': { ...folder, help: 'the folder of the programs that policies may name as hooks' },
  'hook-timeout': { ...timeout, help: 'how long a hook may run', default: '50s' },
} as const satisfies Settings;

export const COORDINATOR_TUNING = {
  'public-url': { argument: 'url', help: 'the URL at which clients reach the cluster', parse: value.baseUrl },
  'public-ssh-url': { argument: 'url', help: 'the URL at which clients reach it over SSH', parse: value.sshUrl },
  'trusted-proxy': {
    argument: 'address',
    help: "a load balancer's IP address or CIDR range, which may tell a client's address (repeatable)",
    parse: parseNetwork,
    repeatable: true,
  },
  'gitaly-storage': {
    argument: 'name',
    help: 'the storage name that Gitaly clients must give',
    parse: value.name,
    default: 'default',
  },
  'replication-factor': { ...count, help: 'replicas of a new repository (default: 3, or every node if fewer)' },
  quorum: {
    argument: 'majority|all',
    help: 'replicas that must agree to a write',
    parse: value.oneOf('majority', 'all'),
    default: 'majority',
  },
  retention: {
    argument: 'duration',
    help: 'how long log entries and deleted repositories are kept',
    parse: value.duration,
    default: '30d',
  },
  'audit-retention': {
    argument: 'duration',
    help: 'how long audit entries are kept',
    parse: value.duration,
    default: '365d',
  },
  'verify-interval': {
    argument: 'duration',
    help: "how often each repository's replicas are verified",
    parse: value.duration,
    default: '7d',
  },
  'node-timeout': { ...timeout, help: 'how long a node may be silent before it counts as down', default: '3s' },
  'fsck-ignore': {
    argument: 'id',
    help: 'a Git fsck message ID to allow in pushed objects (repeatable)',
    parse: parseFsckId,
    repeatable: true,
  },
  'webhook-host': {
    argument: 'host[:port]',
    help: "where a namespace's admin may have webhooks sent, such as *.example.com (repeatable)",
    parse: parseAllowedHost,
    repeatable: true,
  },
  'max-tenant-webhooks': { ...count, help: "webhooks that a namespace's admin may have", default: '20' },
  'max-pack-size': { ...size, help: 'size of a pushed pack', default: `${DEFAULT_LIMITS.packBytes / 2 ** 30}GiB` },
  'max-lfs-size': { ...size, help: 'size of a Git LFS object', default: `${DEFAULT_LIMITS.lfsBytes / 2 ** 30}GiB` },
  'max-refs': { ...count, help: 'refs in one push or request', default: `${DEFAULT_LIMITS.refs}` },
  'max-ref-name': { ...size, help: 'bytes in a ref name', default: `${DEFAULT_LIMITS.refNameBytes}` },
  'max-ref-segment': { ...size, help: 'bytes in a segment of one', default: `${DEFAULT_LIMITS.refSegmentBytes}` },
  'max-body-size': {
    ...size,
    help: 'size of a JSON body or a fetch request',
    default: `${DEFAULT_LIMITS.bodyBytes / 2 ** 20}MiB`,
  },
  'max-waiting-writes': {
    ...count,
    help: "writes in a repository's queue",
    default: `${DEFAULT_LIMITS.waitingWrites}`,
  },
  'fetch-cache-size': {
    ...size,
    help: 'temporary disk space for answers that identical fetches share',
    default: `${DEFAULT_LIMITS.fetchCacheBytes / 2 ** 20}MiB`,
  },
  'ref-cache-size': {
    ...size,
    help: 'memory for the refs of repositories, to list them without a node',
    default: `${DEFAULT_LIMITS.refCacheBytes / 2 ** 20}MiB`,
  },
  'client-wait': {
    ...timeout,
    help: 'how long an SSH client may work by itself, as in its pre-push hook',
    default: `${DEFAULT_LIMITS.clientWaitMs / 3_600_000}h`,
  },
  'idle-timeout': {
    ...timeout,
    help: 'how long a transfer may move no bytes',
    default: `${DEFAULT_LIMITS.idleMs / 1000}s`,
  },
  'keep-alive-timeout': {
    ...timeout,
    help: 'how long an HTTP connection may wait for its next request',
    default: `${DEFAULT_KEEP_ALIVE_MS / 1000}s`,
  },
} as const satisfies Settings;

export const STORE = {
  ...folder,
  argument: 'path|url',
  help: 'an SQLite file, or a postgres:// URL',
  parse: value.storeLocation,
  required: true,
  sensitive: true,
} as const;

export const NODE = {
  name: { argument: 'name', help: "the node's name in the cluster", parse: value.name, required: true },
  dir: { ...folder, help: 'an existing folder for its replicas', required: true },
  listen: { ...address, help: 'where coordinators and other nodes reach it', required: true },
  zone: { argument: 'name', help: 'what it can fail together with, such as a rack', parse: value.name },
  ...NODE_TUNING,
  ...SECURITY,
  'tls-ca': { ...file, help: 'dial other nodes with TLS, trusting these certificates (PEM)' },
  ...PROCESS,
  ...LOG_FORMAT,
} as const satisfies Settings;

export const COORDINATOR = {
  listen: { ...address, help: 'where to serve Git and the HTTP API', required: true },
  advertise: { ...address, help: 'where other coordinators reach this one (default: --listen)' },
  store: STORE,
  'grpc-listen': { ...address, help: "where to serve Gitaly's gRPC protocol" },
  'ssh-listen': { ...address, help: 'where to serve Git over SSH' },
  node: {
    argument: 'name=host:port',
    help: 'a storage node; give one for each',
    parse: value.namedAddress,
    required: true,
    repeatable: true,
  },
  zone: { argument: 'name', help: 'read from the nodes of this zone first', parse: value.name },
  ...COORDINATOR_TUNING,
  ...SECURITY,
  'tls-ca': { ...file, help: 'dial nodes with TLS, trusting these certificates (PEM)' },
  ...PROCESS,
  ...LOG_FORMAT,
} as const satisfies Settings;

/** The `store` commands accept a coordinator's configuration file, but require fewer of its options. */
export const STORE_REBUILD = { ...COORDINATOR, listen: { ...COORDINATOR.listen, required: undefined } } as const;
export const STORE_COPY = { ...STORE_REBUILD, node: { ...COORDINATOR.node, required: undefined } } as const;

export const DEFAULT_DIR = '.comitia';

export const UP = {
  dir: { ...folder, help: "folder for the cluster's data, secrets and logs", default: DEFAULT_DIR },
  listen: { ...address, help: 'where to serve Git and the HTTP API', default: '127.0.0.1:7400' },
  'grpc-listen': { ...address, help: "where to serve Gitaly's gRPC protocol (default: the next port, if free)" },
  'ssh-listen': { ...address, help: 'where to serve Git over SSH (default: the port after that, if free)' },
  nodes: { ...count, parse: value.integer(1, 32), help: 'storage nodes (default: as many as last time, or 3)' },
  ...COORDINATOR_TUNING,
  ...NODE_TUNING,
  ...SECURITY,
  ...PROCESS,
} as const satisfies Settings;
