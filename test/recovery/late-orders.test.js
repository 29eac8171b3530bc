/** An order to replace or remove a replica may arrive long after it was sent. */

import { afterAll, beforeAll, expect, test } from 'vitest';
import { RpcClient } from '../../dist/rpc/client.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster, SECRET } from '../helpers/cluster.js';
import { MAIN, setAside, write } from './harness.js';

let cluster;
let client;
const peerOf = ({ name, address }) => ({ name, address: { host: '127.0.0.1', port: Number(address.split(':')[1]) } });

beforeAll(async () => {
  cluster = await Cluster.start();
  const { id: clusterId } = await cluster.ok('GET', '/cluster');
  client = new RpcClient(peerOf(cluster.nodes[0]), { clusterId, secrets: [SECRET], tls: {} });
});
afterAll(() => {
  client?.close('the test has ended');
  return cluster.stop();
});

test.each(['setAside', 'remove', 'copy', 'promote'])('%s is refused for an old state or epoch', async (method) => {
  const { name, path, commits } = await cluster.seed();
  const { id: repo } = await cluster.ok('GET', path);
  const earlier = await client.call('testify', { repo });
  await write(cluster, path, MAIN, commits[0]);
  await cluster.settled(name);
  const { report, epoch, facts } = await client.call('testify', { repo });
  const order = (expected, at) =>
    client.call(method, {
      repo,
      expected,
      facts,
      base: { ...facts, epoch: at, sequence: 1 },
      peer: peerOf(cluster.nodes[1]),
    });

  await expect(order(earlier.report, epoch)).rejects.toThrow('has changed since');
  await expect(order(report, epoch - 1)).rejects.toMatchObject({ details: { reason: 'fenced' } });
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[0] });
  expect([setAside(cluster.nodes[0], repo), await cluster.repairs()]).toEqual([[], 0]);
});
