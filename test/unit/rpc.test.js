import { setImmediate as breathe } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { untilAborted } from '../../dist/common/async.js';
import { ComitiaError } from '../../dist/common/errors.js';
import { bindGrpc } from '../../dist/common/grpc.js';
import { RpcClient } from '../../dist/rpc/client.js';
import { createRpcServer } from '../../dist/rpc/server.js';
import { until } from '../helpers/wait.js';

const refusal = new ComitiaError('invalid', 'x'.repeat(100_000), { reason: 'long' });
let open = 0;
let server;
let connect;
let client;

beforeAll(async () => {
  const streams = {
    async hold(_, { send, signal }) {
      open++;
      await send('held');
      await untilAborted(signal);
      open--;
    },
    async echo(_, { input, send }) {
      for await (const message of input) await send(message);
    },
    refuse: () => Promise.reject(refusal),
  };
  const calls = { same: async (request) => request, fail: () => Promise.reject(refusal) };
  server = createRpcServer({
    calls,
    streams,
    secrets: ['new ключ', 'old'],
    admit: async () => {},
    onEnd: ({ error, isUnforeseen }) => isUnforeseen && console.error(error),
  });
  const address = await bindGrpc(server.grpc, { host: '127.0.0.1', port: 0 }, {});
  connect = (secret) => new RpcClient({ name: 'node', address }, { clusterId: 'cluster', secrets: [secret], tls: {} });
  client = connect('new ключ');
});
afterAll(() => {
  client.close('done');
  server.grpc.forceShutdown();
});

async function collect(stream) {
  const messages = [];
  for await (const message of stream) messages.push(message);
  return messages;
}

test('bytes and JSON arrive as they were sent', async () => {
  const messages = [Buffer.of(0, 1, 255), { ref: 'refs/heads/\xff\xfe' }, 'go', Buffer.alloc(100_000, 7)];
  expect(await collect(client.stream('echo', {}, messages))).toEqual(messages);
});

test('an error keeps its code, details and length, in calls and in streams', async () => {
  await expect(client.call('fail', {})).rejects.toMatchObject({ code: 'invalid', message: refusal.message });
  await expect(collect(client.stream('refuse', {}, [Buffer.of(1)]))).rejects.toMatchObject({
    details: { reason: 'long' },
  });
});

test('any line of the secret is accepted, and no other', async () => {
  const [old, wrong] = [connect('old'), connect('wrong')];
  expect(await old.call('same', { a: 1 })).toEqual({ a: 1 });
  await expect(wrong.call('same', {})).rejects.toThrow('another cluster secret');
  await expect(collect(wrong.stream('echo', {}, []))).rejects.toThrow('another cluster secret');
  for (const other of [old, wrong]) other.close('done');
});

test('leaving thousands of streams ends each on the server, and harms no other', async () => {
  const bystander = client.stream('hold', {}, []);
  await bystander.next();
  for (let count = 0; count < 2500; count++) for await (const _ of client.stream('hold', {}, [])) break;
  await until('only the bystander is left', () => open === 1);
  await bystander.return();
  await until('it has ended too', () => open === 0);
});

test('a server that does not read holds the sender back, and still sees it leave', async () => {
  let sent = 0;
  async function* flood() {
    for (; sent < 2000; sent++) yield Buffer.alloc(65_536);
  }
  const stream = client.stream('hold', {}, flood());
  await stream.next();
  for (let calls = 0; calls < 200; calls++) await client.call('same', {}).then(breathe);
  expect(sent).toBeLessThan(200);
  await stream.return();
  await until('the server has let go', () => open === 0);
});

test('an error in the input ends the call with that error', async () => {
  async function* broken() {
    yield 'first';
    throw refusal;
  }
  await expect(collect(client.stream('echo', {}, broken()))).rejects.toBe(refusal);
});
