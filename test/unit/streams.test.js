import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { deferred } from '../../dist/common/async.js';
import { sendGathered } from '../../dist/common/streams.js';

const pieces = Array.from({ length: 200 }, () => randomBytes(8192));

async function* failingAfter(chunks) {
  yield* chunks;
  throw new Error('broken off');
}

test('gathered chunks keep their order, and those before an error are sent', async () => {
  const sent = [];
  await expect(sendGathered(failingAfter(pieces), async (chunk) => sent.push(chunk))).rejects.toThrow('broken off');
  expect(sent).toHaveLength(7);
  expect(Buffer.concat(sent).equals(Buffer.concat(pieces))).toBe(true);
});

test('a source that waits for its answer is not kept waiting', async () => {
  const heard = deferred();
  const sent = [];
  const dialogue = async function* () {
    yield Buffer.from('question');
    yield Buffer.from(`heard ${await heard.promise}`);
  };
  await sendGathered(dialogue(), async (chunk) => {
    sent.push(`${chunk}`);
    heard.resolve(chunk);
  });
  expect(sent).toEqual(['question', 'heard question']);
});

test('the source is read no further while a send is under way, and is closed when that fails', async () => {
  const state = { read: 0, closed: false };
  const source = async function* () {
    try {
      for (const piece of pieces) {
        state.read++;
        yield piece;
      }
    } finally {
      state.closed = true;
    }
  };
  const send = () => new Promise((_, reject) => setImmediate(reject, new Error('the caller has left')));
  await expect(sendGathered(source(), send)).rejects.toThrow('the caller has left');
  expect(state).toEqual({ read: 32, closed: true });
});
