/** Each way in which Comitia dials with TLS accepts a certificate only for the address that it has dialled. */

import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:https';
import { networkInterfaces, tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, onTestFinished } from 'vitest';
import { nodeFetch } from '../../dist/cli/client/node-fetch.js';
import { formatAddress } from '../../dist/common/network.js';
import { RpcClient } from '../../dist/rpc/client.js';
import { createRpcServer } from '../../dist/rpc/server.js';
import { acceptTunnel, dialTunnel } from '../../dist/rpc/tunnel.js';
import { testNeeding } from '../helpers/programs.js';
import { certificateFor } from './certificate.js';

const dir = mkdtempSync(join(tmpdir(), 'comitia-tls-'));
afterAll(() => rmSync(dir, { recursive: true }));

const secrets = ['secret'];
const membership = (identity) => ({ clusterId: 'cluster', secrets, tls: { identity, ca: identity.cert } });

async function serveHttps(host, identity) {
  const server = createServer(identity, (_, response) => response.end()).listen(0, host);
  server.on('connect', (...request) => acceptTunnel(...request, { id: 'cluster', secrets }));
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  return formatAddress({ host, port: server.address().port });
}

function serveNode(host, identity) {
  const calls = { ping: async () => 'well', same: async (request) => request };
  const server = createRpcServer({ calls, streams: {}, secrets, admit: async () => {}, onEnd() {} });
  onTestFinished(() => server.close());
  return server.listen({ host, port: 0 }, { identity });
}

const DIALLERS = {
  async 'a node'(host, identity) {
    const client = new RpcClient({ name: 'node', address: await serveNode(host, identity) }, membership(identity));
    onTestFinished(() => client.close('done'));
    expect([await client.call('same', 'hello'), await client.call('ping', {})]).toEqual(['hello', 'well']);
  },
  // The client above would fall back on gRPC if this failed.
  async "a node's tunnel"(host, identity) {
    const address = formatAddress(await serveNode(host, identity));
    (await dialTunnel(address, membership(identity), new AbortController().signal, 'node')).close();
  },
  async 'another coordinator'(host, identity) {
    const address = await serveHttps(host, identity);
    (await dialTunnel(address, membership(identity), new AbortController().signal)).close();
  },
  async 'the API, from the command line'(host, identity) {
    const address = await serveHttps(host, identity);
    const { status, body } = await nodeFetch({ ca: identity.cert })(`https://${address}/`, { method: 'GET' });
    body.resume();
    expect(status).toBe(200);
  },
};

const hasIpv6 = Object.values(networkInterfaces()).some((list) => list.some(({ address }) => address === '::1'));
const HOSTS = { '127.0.0.1': 'IP', localhost: 'DNS', ...(hasIpv6 && { '::1': 'IP' }) };
/** Every name but the one that is dialled, with the one that is sent in place of an IP address. */
const others = (host) =>
  Object.entries({ ...HOSTS, '127.0.0.2': 'IP', '::2': 'IP', 'comitia.invalid': 'DNS' })
    .flatMap(([name, kind]) => (name === host ? [] : `${kind}:${name}`))
    .join();

describe.each(Object.keys(DIALLERS))('TLS to %s', (peer) => {
  testNeeding('openssl').each(Object.keys(HOSTS))('at %s', async (host) => {
    await DIALLERS[peer](host, certificateFor(dir, `${HOSTS[host]}:${host}`));
    await expect(DIALLERS[peer](host, certificateFor(dir, others(host)))).rejects.toThrow(/altnames/i);
  });
});
