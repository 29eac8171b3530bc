/** What travels on the connections between processes, and what an older release or a faulty network makes of it. */

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { connect as connectHttp2, createServer as createHttp2Server } from 'node:http2';
import { connect, createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { expect, onTestFinished, test, vi } from 'vitest';
import { deferred } from '../../dist/common/async.js';
import { formatAddress } from '../../dist/common/network.js';
import { Channel, serving } from '../../dist/rpc/channel.js';
import { RpcClient } from '../../dist/rpc/client.js';
import { encodeFrames, FrameReader } from '../../dist/rpc/framing.js';
import { createRpcServer } from '../../dist/rpc/server.js';
import { acceptTunnel, dialTunnel } from '../../dist/rpc/tunnel.js';
import { credentialOf } from '../../dist/rpc/wire.js';
import { until } from '../helpers/wait.js';

const host = '127.0.0.1';
const MIB = 2 ** 20;
const membership = (secret = 'secret') => ({ clusterId: 'cluster', secrets: [secret], tls: {} });
const hex = (packs) => packs.map((pack) => Buffer.isBuffer(pack) && pack.toString('hex'));

async function listening(server) {
  await once(server.listen(0, host), 'listening');
  onTestFinished(() => void server.close());
  return { host, port: server.address().port };
}

async function startNode(calls, secrets = ['secret']) {
  const handlers = { ping: async () => ({}), same: async (request) => request, ...calls };
  const server = createRpcServer({ calls: handlers, streams: {}, secrets, admit: async () => {}, onEnd() {} });
  onTestFinished(() => server.close());
  return { server, address: await server.listen({ host, port: 0 }, {}) };
}

function clientOf(address) {
  const client = new RpcClient({ name: 'node', address }, membership());
  onTestFinished(() => client.close('done'));
  return client;
}

/** A proxy that counts the bytes from the caller. `onTunnel` gets the caller's socket for each CONNECT request. */
async function proxyTo(target, onTunnel = () => {}) {
  const proxy = { bytes: 0 };
  const relay = (near) => {
    const far = connect(target);
    for (const socket of [near, far]) socket.on('error', () => {});
    near.on('close', () => far.destroy());
    near.on('data', ({ length }) => {
      proxy.bytes += length;
    });
    near.once('data', (first) => first.includes('CONNECT ') && onTunnel(near));
    near.pipe(far).pipe(near);
  };
  return Object.assign(proxy, { address: await listening(createServer(relay)) });
}

test('messages come out whole wherever the bytes are cut, and no Buffer keeps the others in memory', () => {
  const request = {
    text: 'é\u2028',
    packs: [randomBytes(5000), Buffer.alloc(0)],
    deep: [{ none: null, at: Buffer.of(1) }],
  };
  const messages = [
    [['call', 1, 'same', request]],
    [],
    [
      ['answer', 1, Buffer.of(2, 3)],
      ['cancel', 2],
    ],
  ];
  const bytes = Buffer.concat(messages.map(encodeFrames));
  for (const size of [1, 7, 8, 9, 4096, bytes.length]) {
    const received = [];
    const reader = new FrameReader((frames) => received.push(frames));
    for (let at = 0; at < bytes.length; at += size) reader.take(bytes.subarray(at, at + size));
    expect(received).toEqual(messages);
    expect(received[0][0][3].packs[0].buffer.byteLength).toBe(5000);
  }
});

test.each([
  ['as bytes', undefined, [1, 1.01]],
  ['in base64 if the node grants no tunnel', (socket) => socket.destroy(), [4 / 3, 1.35]],
])("a vote's packs travel %s", async (_, onTunnel, [least, most]) => {
  // Together these are too large for one message.
  const packs = Array.from({ length: 32 }, () => randomBytes(MIB / 16));
  const received = [];
  const { address } = await startNode({ vote: async ({ inline }) => received.push(...inline.packs) });
  const proxy = await proxyTo(address, onTunnel);
  await clientOf(proxy.address).call('vote', { inline: { packs } });
  expect(hex(received).join() === hex(packs).join()).toBe(true);
  expect(proxy.bytes / (2 * MIB)).toSatisfy((ratio) => ratio >= least && ratio < most);
});

/** A coordinator that answers a forwarded write by forwarding it back. */
function startCoordinator() {
  const server = createHttpServer().on('connect', (...request) => {
    const wire = acceptTunnel(...request, { id: 'cluster', secrets: ['secret'] });
    const submit = ({ write }) => channel.call('submit', { write, packs: hex([write.pack]) });
    const channel = new Channel(wire.send, serving({ submit }));
    wire.listen((frames) => channel.receive(frames), wire.close);
  });
  return listening(server);
}

test('a forwarded pack travels as bytes', async () => {
  const pack = randomBytes(60_000);
  const proxy = await proxyTo(await startCoordinator());
  const wire = await dialTunnel(formatAddress(proxy.address), membership(), new AbortController().signal);
  onTestFinished(wire.close);
  const channel = new Channel(wire.send, serving({ submit: async ({ write }) => write.pack.equals(pack) }));
  wire.listen((frames) => channel.receive(frames), wire.close);
  expect(await channel.call('submit', { write: { pack } })).toBe(true);
  expect(proxy.bytes).toBeLessThan(61_000);
});

test('a coordinator that does not ask for binary messages sends and gets lines with base64', async () => {
  const socket = connect(await startCoordinator());
  onTestFinished(() => void socket.destroy());
  const headers = `authorization: ${credentialOf('secret')}\r\ncomitia-cluster: cluster\r\ncomitia-protocol: 1`;
  const write = { pack: 'AP8=' };
  socket.write(`CONNECT comitia-coordinator:1 HTTP/1.1\r\n${headers}\r\n\r\n`);
  socket.write(`${JSON.stringify([['call', 1, 'submit', { write }]])}\n`);
  const lines = [];
  for await (const line of createInterface({ input: socket })) if (lines.push(line) === 3) break;
  expect(lines).toEqual(['HTTP/1.1 200 OK', '', JSON.stringify([['call', 1, 'submit', { write, packs: ['00ff'] }]])]);
});

test('a node grants a tunnel only for its secret, and serves it only until the secret is withdrawn', async () => {
  const secrets = ['next', 'secret'];
  const { address } = await startNode({}, secrets);
  const dial = (...rest) => dialTunnel(formatAddress(address), rest[0], new AbortController().signal, rest[1]);
  await expect(dial(membership('wrong'), 'node')).rejects.toThrow('another cluster secret');
  await expect(dial(membership())).rejects.toThrow('this is no proxy');
  const client = clientOf(address);
  expect(await client.call('same', 1)).toBe(1);
  secrets.pop();
  await expect(client.call('same', 2)).rejects.toThrow('another cluster secret');
  client.membership.secrets[0] = 'next';
  expect(await client.call('same', 3)).toBe(3);
});

test('a node that stops still sends the answers to the calls under way', async () => {
  const [begun, answer] = [deferred(), deferred()];
  const slow = () => {
    begun.resolve();
    return answer.promise;
  };
  const { server, address } = await startNode({ slow });
  const client = clientOf(address);
  const call = client.call('slow', {});
  await begun.promise;
  const closed = server.close();
  await expect(client.call('same', {})).rejects.toThrow('it is stopping');
  answer.resolve('done');
  await closed;
  expect(await call).toBe('done');
});

test('a tunnel is given up if the network has lost it while health checks pass, and only then', async () => {
  const tunnels = [];
  const { address } = await startNode({});
  const client = clientOf((await proxyTo(address, (socket) => tunnels.push(socket))).address);
  let now = performance.now();
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const checkHealth = () => {
    now += 1001;
    return client.call('ping', {});
  };
  for (let count = 0; count < 10; count++) await checkHealth().then(() => client.call('same', {}));
  expect(tunnels).toHaveLength(1);

  tunnels[0].unpipe();
  const lost = client.call('same', {}).catch((error) => error);
  for (let count = 0; count < 10; count++) await checkHealth();
  expect(await lost).toMatchObject({ details: { reason: 'unreachable' } });
  expect(await client.call('same', 'again')).toBe('again');
  expect(tunnels).toHaveLength(2);
});

test('calls use gRPC while no tunnel is granted, and ask for one again later', async () => {
  let asked = 0;
  const { address } = await startNode({});
  const client = clientOf((await proxyTo(address, (socket) => ++asked === 1 && socket.destroy())).address);
  for (const request of ['first', 'second']) expect(await client.call('same', request)).toBe(request);
  expect(asked).toBe(1);
  const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 301_000);
  onTestFinished(() => clock.mockRestore());
  expect([await client.call('same', 'later'), asked]).toEqual(['later', 2]);
});

test('both ends of a stream let 1 MiB be on its way, where HTTP/2 allows 64 KiB by default', async () => {
  const toNode = connectHttp2(`http://${formatAddress((await startNode({})).address)}`).on('error', () => {});
  const server = createHttp2Server();
  const arrival = once(server, 'session');
  void clientOf(await listening(server))
    .call('ping', {})
    .catch(() => {});
  const [toCaller] = await arrival;
  for (const session of [toNode, toCaller]) {
    onTestFinished(() => session.destroy());
    await until("the connection's window has opened", () => session.state.remoteWindowSize > 0.99 * MIB);
    expect(session.remoteSettings.initialWindowSize).toBe(MIB);
  }
});
