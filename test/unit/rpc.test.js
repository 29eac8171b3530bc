import { setImmediate as breathe } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { untilAborted } from '../../dist/common/async.js';
import { ComitiaError } from '../../dist/common/errors.js';
import { PART_CHARACTERS } from '../../dist/common/json-parts.js';
import { Channel, serving } from '../../dist/rpc/channel.js';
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
    async mirror(request, { send }) {
      await send(request);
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
  const address = await server.listen({ host: '127.0.0.1', port: 0 }, {});
  connect = (secret) => new RpcClient({ name: 'node', address }, { clusterId: 'cluster', secrets: [secret], tls: {} });
  client = connect('new ключ');
});
afterAll(() => {
  client.close('done');
  return server.close();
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

const LARGE = { id: 1, groups: [{ refs: Array.from({ length: 30_000 }, (_, index) => [`refs/\xff${index}`, null]) }] };

test('a large message arrives whole, in calls and in streams', async () => {
  const answers = [await client.call('same', LARGE), ...(await collect(client.stream('mirror', LARGE, [])))];
  expect(answers.map((answer) => JSON.stringify(answer) === JSON.stringify(LARGE))).toEqual([true, true]);
});

/** A channel to one that answers with the request. `sizes` gets the length of each message, in either direction. */
function channelPair(sizes, edit = (text) => text) {
  const wire = (to) => (frames) => {
    const text = edit(JSON.stringify(frames));
    sizes.push(text.length);
    ends[to].receive(JSON.parse(text));
  };
  const ends = [new Channel(wire(1)), new Channel(wire(0), serving({ same: async (request) => request }))];
  return ends[0];
}

test('a large call travels in bounded parts, and a later small call overtakes it', async () => {
  const [sizes, order] = [[], []];
  const channel = channelPair(sizes);
  await Promise.all([LARGE, { id: 2 }].map(async (request) => order.push((await channel.call('same', request)).id)));
  expect(order).toEqual([2, 1]);
  expect(Math.max(...sizes)).toBeLessThan(1.5 * PART_CHARACTERS);
});

test('a large call travels whole to a side that does not know parts', async () => {
  const sizes = [];
  const channel = channelPair(sizes, (text) => text.replaceAll('"part"', '"unknown"'));
  expect(JSON.stringify(await channel.call('same', LARGE)) === JSON.stringify(LARGE)).toBe(true);
  expect(sizes.filter((size) => size > 2 * PART_CHARACTERS)).toHaveLength(2);
});

test('cancelling a call stops its handler and no other, unless the call is one that is never cancelled', async () => {
  const signals = [];
  const wait = (_, signal) => untilAborted(signals[signals.push(signal) - 1]);
  const far = new Channel((frames) => near.receive(frames), serving({ read: wait, vote: wait }), new Set(['vote']));
  const near = new Channel((frames) => far.receive(frames));
  const cancel = new AbortController();
  for (const signal of [cancel.signal, undefined])
    for (const method of ['read', 'vote']) near.call(method, {}, signal).catch(() => {});
  await until('every call has arrived', () => signals.length === 4);
  cancel.abort();
  await until('the first is cancelled', () => signals[0].aborted);
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, false, false, false]);
  far.close(refusal);
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true, true, true]);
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
