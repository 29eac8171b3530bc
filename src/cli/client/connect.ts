import { join, resolve } from 'node:path';
import { Client } from '../../client/client.js';
import { ComitiaError } from '../../common/errors.js';
import type { Remote } from '../../transfer/push.js';
import { ADMIN_TOKEN, checkTokens, findTokens, readSecretFile, type Secret } from '../config/secrets.js';
import { parseGiven } from '../config/settings.js';
import { baseUrl } from '../config/values.js';
import { UsageError } from '../exit.js';
import { CLUSTER_FILE, findLocalCluster, type LocalCluster, readLocalCluster } from '../local-cluster.js';
import { nodeFetch } from './node-fetch.js';

export interface ConnectionFlags {
  url?: string;
  dir?: string;
  tlsCa?: string;
}

function localCluster(dir: string | undefined): LocalCluster {
  const found = dir ? { home: resolve(dir), cluster: readLocalCluster(join(dir, CLUSTER_FILE)) } : findLocalCluster();
  if (!found) {
    throw new UsageError('no cluster to talk to: set COMITIA_URL and COMITIA_TOKEN, or run this where comitia up runs');
  }
  if (!found.cluster) {
    throw new ComitiaError('unavailable', `no cluster is running in ${found.home}; start one with comitia up`);
  }
  return found.cluster;
}

function adminTokenOf({ tokenFile }: LocalCluster): Secret | undefined {
  return tokenFile ? checkTokens(readSecretFile(tokenFile, "the cluster's admin token")) : findTokens(ADMIN_TOKEN);
}

function urlsOf(text: string, origin: string): string[] {
  return text.split(',').map((url) => parseGiven(baseUrl, url, origin));
}

/**
 * Finds the coordinators' URLs and the token. A local cluster's token is sent only to that cluster, never to a URL from
 * a flag or a variable.
 */
function locate(flags: ConnectionFlags): { url: string[]; secret: Secret | undefined } {
  const { env } = process;
  const secret = findTokens('COMITIA_TOKEN');
  if (flags.url !== undefined) return { url: urlsOf(flags.url, '--url'), secret };
  if (!flags.dir && env.COMITIA_URL) return { url: urlsOf(env.COMITIA_URL, 'COMITIA_URL'), secret };
  const cluster = localCluster(flags.dir ?? env.COMITIA_DIR);
  return { url: [cluster.url], secret: secret ?? adminTokenOf(cluster) };
}

export async function connect(flags: ConnectionFlags): Promise<Client> {
  return (await reach(flags)).client;
}

export async function reach(flags: ConnectionFlags, signal?: AbortSignal): Promise<Remote> {
  const { url, secret } = locate(flags);
  if (!secret) throw new UsageError(`set COMITIA_TOKEN or COMITIA_TOKEN_FILE to a token for ${url}`);
  const caFile = flags.tlsCa ?? process.env.COMITIA_TLS_CA;
  const tls = caFile ? { ca: (await import('../config/tls.js')).readCa(caFile) } : undefined;
  // Each coordinator is tried once. A single coordinator gets no timeout, since there is no other to try.
  const retryOptions = { retries: url.length - 1, timeoutMs: url.length > 1 ? undefined : 0 };
  const [token] = secret.lines;
  const client = new Client({ url, token, ...retryOptions, signal, fetch: nodeFetch(tls) });
  return { client, urls: url, token, caFile: caFile ? resolve(caFile) : undefined };
}
