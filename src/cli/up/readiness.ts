import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '../../client/client.js';
import { messageOf } from '../../common/errors.js';
import { formatAddress, type Tls } from '../../common/network.js';
import { nodeFetch } from '../client/node-fetch.js';
import { address } from '../config/values.js';

const TIMEOUT_MS = 60_000;
const POLL_MS = 50;
const WILDCARDS = new Map([
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

/** An address at which this machine reaches a listener of its own. */
export function reachable(bound: string): string {
  const { host, port } = address(bound);
  return formatAddress({ host: WILDCARDS.get(host) ?? host, port });
}

export async function untilHealthy(
  url: string,
  token: string,
  { identity }: Tls,
  stopping: AbortSignal,
): Promise<void> {
  // Trusts exactly the certificates that the coordinator was given, whichever names they are for.
  const tls = identity && { ca: identity.cert, allowPartialTrustChain: true, checkServerIdentity: () => undefined };
  const deadline = AbortSignal.timeout(TIMEOUT_MS);
  const client = new Client({ url, token, retries: 0, signal: deadline, fetch: nodeFetch(tls) });
  let problem = 'the coordinator does not answer';
  while (!deadline.aborted) {
    try {
      const unhealthy = (await client.cluster()).nodes.filter((node) => !node.healthy);
      if (unhealthy.length === 0) return;
      problem = unhealthy.map((node) => `${node.name}: ${node.problem ?? 'not healthy'}`).join('; ');
    } catch (error) {
      if (!deadline.aborted) problem = messageOf(error);
    }
    await sleep(POLL_MS, undefined, { signal: stopping });
  }
  throw new Error(`the cluster did not become healthy: ${problem}`);
}
