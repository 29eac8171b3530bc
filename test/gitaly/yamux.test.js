/** The bounds of a session, on a connection whose every write the test controls. */

import { Duplex } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { YamuxSession } from '../../dist/gitaly/yamux.js';
import { ACK, DATA, frame, GO_AWAY, PING, RST, SYN, WINDOW, WINDOW_UPDATE } from './multiplexed.js';

/** A client that does not read holds up the first write, and so all later ones. */
function start({ reads }) {
  const written = [];
  const socket = new Duplex({
    read() {},
    write(chunk, _encoding, done) {
      written.push(chunk);
      if (reads) done();
    },
  });
  onTestFinished(() => socket.destroy());
  const receive = (...frames) => {
    socket.push(Buffer.concat(frames));
    return nextTurn();
  };
  return { session: new YamuxSession(socket, 60_000), socket, written, receive };
}

test('a client that asks for answers and does not read them is no longer read', async () => {
  const { socket, receive } = start({ reads: false });
  const asks = Array.from({ length: 1000 }, (_, n) => (n % 2 ? frame(DATA, SYN, n + 2) : frame(PING, SYN, 0)));
  await receive(frame(DATA, SYN, 1));
  for (let round = 0; round < 50; round++) await receive(...asks);
  expect(socket.isPaused()).toBe(true);
  expect(socket.writableLength).toBeLessThan(3000 * 12);
});

test('a huge window does not make a stream run ahead of the connection', async () => {
  const { session, socket, receive } = start({ reads: false });
  const stream = session.open();
  await receive(frame(WINDOW_UPDATE, 0, 2, 2 ** 31));
  stream.write(Buffer.alloc(2 ** 22));
  await nextTurn();
  expect(socket.writableLength).toBeLessThan(WINDOW);
});

test('a stream grants only as much as its reader has taken', async () => {
  const { session, written, receive } = start({ reads: true });
  const [read, unread] = [session.open(), session.open()];
  const data = Buffer.alloc(WINDOW, 'abc');
  await receive(frame(DATA, 0, 2, data), frame(DATA, 0, 4, data));
  expect(written).toEqual([frame(WINDOW_UPDATE, SYN, 2), frame(WINDOW_UPDATE, SYN, 4)]);
  expect(read.read().equals(data)).toBe(true);
  expect(written.slice(2)).toEqual([frame(WINDOW_UPDATE, 0, 2, WINDOW)]);
  await receive(frame(DATA, 0, 4, Buffer.of(0)));
  expect(written.at(-1)).toEqual(frame(GO_AWAY, 0, 0, 1));
  expect(unread.errored.message).toContain('more than the window');
});

test("the client's own stream may have 1 MiB on its way, which waits for its reader", async () => {
  const { session, written, receive } = start({ reads: true });
  await receive(frame(WINDOW_UPDATE, SYN, 1));
  expect(written).toEqual([frame(WINDOW_UPDATE, ACK, 1, 2 ** 20 - WINDOW)]);
  const pieces = Array.from({ length: 64 }, (_, index) => Buffer.alloc(2 ** 14, index));
  await receive(...pieces.map((piece) => frame(DATA, 0, 1, piece)));
  expect(written).toHaveLength(1);
  expect((await session.accept()).read().equals(Buffer.concat(pieces))).toBe(true);
  expect(written.slice(1)).toEqual([frame(WINDOW_UPDATE, 0, 1, 2 ** 20)]);
});

test('a session has at most 1,024 sidechannels, and opens none once the client is going away', async () => {
  const { session, receive } = start({ reads: true });
  await receive(frame(DATA, SYN, 1));
  for (let count = 0; count < 1024; count++) session.open();
  expect(() => session.open()).toThrow('limit of 1024');
  await receive(frame(WINDOW_UPDATE, RST, 2));
  session.open();
  await receive(frame(WINDOW_UPDATE, RST, 4), frame(GO_AWAY, 0, 0));
  expect(() => session.open()).toThrow('closing');
});

test('tiny frames that a reader keeps hold on to little memory', async () => {
  const { session, receive } = start({ reads: true });
  const stream = session.open();
  const kept = [];
  const padding = frame(DATA, 0, 99, Buffer.alloc(60_000));
  for (let count = 0; count < 200; count++) {
    await receive(frame(DATA, 0, 2, Buffer.of(1)), frame(DATA, 0, 2, Buffer.of(2)), padding);
    kept.push(stream.read(1), stream.read(1));
  }
  expect(Buffer.concat(kept)).toEqual(Buffer.alloc(400, Buffer.of(1, 2)));
  const held = [...new Set(kept.map(({ buffer }) => buffer))].reduce((sum, { byteLength }) => sum + byteLength, 0);
  expect(held).toBeLessThan(4 * 2 ** 20);
});
