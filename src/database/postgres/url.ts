/** Reads a connection URL as libpq does, where node-postgres differs: several hosts, and the meaning of `sslmode`. */

import { unescape as percentDecode } from 'node:querystring';

/** One of the URL's hosts. */
export interface Host {
  /** The host and its port, for messages. */
  name: string;
  /** URLs for node-postgres. If the server turns the first away, the second is tried: one has TLS, and one has not. */
  urls: string[];
}

export interface PostgresUrl {
  hosts: Host[];
  /** The URL without its credentials and parameters. */
  description: string;
  hasPassword: boolean;
  /** Whether a primary that is set to be read-only is passed over. */
  needsWritable: boolean;
  connectMs: number;
  /** What the URL may seem to ask for, and does not get. */
  warnings: string[];
}

const SHAPE = /^postgres(?:ql)?:\/\/([^/?#]*@)?([^/?#]*)(.*)$/s;
const ADDRESS = /^(?:\[(.+)\]|([^:]*))(?::(.*))?$/s;
const DEFAULT_CONNECT_MS = 3000;
const PRIMARY_ATTRS = ['any', 'read-write', 'primary', 'prefer-standby'];
const TLS_FILES = ['sslrootcert', 'sslcert', 'sslkey'];
/** Parameters of libpq that choose a server or make the connection safer, and that node-postgres does not know. */
const UNSUPPORTED = [
  'channel_binding',
  'gssencmode',
  'hostaddr',
  'passfile',
  'require_auth',
  'requirepeer',
  'service',
  'ssl_min_protocol_version',
  'sslcrl',
  'sslcrldir',
  'sslpassword',
];

/** For each `sslmode`, the modes of node-postgres to try, in order. `no-verify` is that library's own. */
const ATTEMPTS = new Map([
  ['disable', ['disable']],
  ['allow', ['disable', 'require']],
  ['prefer', ['require', 'disable']],
  ['require', ['require']],
  ['no-verify', ['prefer']],
  ['verify-ca', ['verify-ca']],
  ['verify-full', ['verify-full']],
]);

/** No error repeats the URL, since it may hold a password. */
export function parsePostgresUrl(text: string, env: NodeJS.ProcessEnv = process.env): PostgresUrl {
  const [, user = '', authority = '', rest] = SHAPE.exec(text) ?? [];
  const base = URL.parse(`postgres://${user}host${rest}`.replace(/%(?![0-9a-f]{2})/gi, '%25'));
  if (rest === undefined || !base) throw invalid();
  const parameters = base.searchParams;
  // Of a parameter that is repeated, the last value counts.
  for (const [name, value] of [...parameters]) parameters.set(name, value);
  if (parameters.get('dbname')) base.pathname = encodeURI(parameters.get('dbname') ?? '');
  const attrs = parameters.get('target_session_attrs') ?? 'any';
  if (!PRIMARY_ATTRS.includes(attrs)) {
    throw new Error(`the store is always the primary, so target_session_attrs must be ${PRIMARY_ATTRS.join(', ')}`);
  }
  const addresses = addressesOf(authority, parameters);
  const { modes, warning } = tlsOf(parameters, env);
  const ignored = UNSUPPORTED.filter((name) => parameters.has(name));
  const hosts = addresses.map(({ host, port }): Host => {
    const isSocket = host.startsWith('/');
    const urls = (isSocket ? ['disable'] : modes).map((sslmode) => {
      const url = new URL(base);
      const chosen = { host: host || env.PGHOST || 'localhost', port, sslmode, uselibpqcompat: 'true' };
      for (const [name, value] of Object.entries(chosen)) url.searchParams.set(name, value);
      return url.href;
    });
    return { name: `${host.includes(':') ? `[${host}]` : host}${port && `:${port}`}`, urls };
  });
  return {
    hosts,
    description: `postgres://${hosts.map(({ name }) => name).join(',')}${base.pathname}`,
    hasPassword: base.password !== '' || parameters.has('password'),
    needsWritable: attrs === 'read-write',
    connectMs: Math.max(Number(parameters.get('connect_timeout')) * 1000, 0) || DEFAULT_CONNECT_MS,
    warnings: [
      warning ?? [],
      ignored.map((name) => `${name} in the store's URL is not supported, and is ignored`),
    ].flat(),
  };
}

function invalid(): Error {
  return new Error('it is not a valid URL: check the ports, and percent-encode special characters in the password');
}

/** The parameters `host` and `port` override the lists before the path. A single port serves every host. */
function addressesOf(authority: string, parameters: URLSearchParams): { host: string; port: string }[] {
  const listed = authority.split(',').map((address) => {
    const [, bracketed, name = '', port = ''] = ADDRESS.exec(address) ?? [];
    return { host: bracketed ?? percentDecode(name), port };
  });
  const list = (name: string): string[] | undefined => (parameters.get(name) || undefined)?.split(',');
  const hosts = list('host') ?? listed.map(({ host }) => host);
  const ports = list('port') ?? listed.map(({ port }) => port);
  // A slash in the password makes its beginning look like a port.
  if (ports.some((port) => !/^\d*$/.test(port) || Number(port) > 65_535)) throw invalid();
  if (ports.length !== 1 && ports.length !== hosts.length) {
    throw new Error(`it names ${ports.length} ports for ${hosts.length} hosts`);
  }
  return hosts.map((host, index) => ({ host, port: ports[index] ?? ports[0] ?? '' }));
}

/** Chooses the TLS modes to try, and removes the parameters that this choice replaces. */
function tlsOf(parameters: URLSearchParams, env: NodeJS.ProcessEnv): { modes: string[]; warning?: string } {
  const asked = parameters.get('sslmode') || impliedMode(parameters) || env.PGSSLMODE;
  for (const name of asked ? TLS_FILES : []) {
    const file = parameters.get(name) || env[`PG${name.toUpperCase()}`];
    if (file) parameters.set(name, file);
  }
  const usesSystemRoots = parameters.get('sslrootcert') === 'system';
  parameters.delete('ssl');
  if (usesSystemRoots) parameters.delete('sslrootcert');
  const hasRoot = Boolean(parameters.get('sslrootcert'));
  // A public authority signs for anyone, so its signature means nothing without the host's name.
  const mode = usesSystemRoots || (asked === 'verify-ca' && !hasRoot) ? 'verify-full' : asked || 'prefer';
  const modes = ATTEMPTS.get(mode);
  if (!modes) throw new Error(`sslmode must be one of ${[...ATTEMPTS.keys()].join(', ')}`);
  if (!asked || ['disable', 'no-verify', 'verify-full'].includes(mode)) return { modes };
  const unchecked = hasRoot ? "the host name in the store's certificate" : "the store's certificate";
  const plain = modes.includes('disable') ? ', and may connect without TLS' : '';
  return { modes, warning: `sslmode=${mode} does not check ${unchecked}${plain}. Use sslmode=verify-full to check it` };
}

/** Without an `sslmode`, a file or node-postgres's own `ssl` asks for the full check. */
function impliedMode(parameters: URLSearchParams): string | undefined {
  const ssl = parameters.get('ssl');
  if (TLS_FILES.some((name) => parameters.get(name))) return 'verify-full';
  if (ssl === '0' || ssl === 'no-verify') return ssl === '0' ? 'disable' : ssl;
  if (ssl || parameters.get('sslnegotiation') === 'direct') return 'verify-full';
  return parameters.get('requiressl') === '1' ? 'require' : undefined;
}
