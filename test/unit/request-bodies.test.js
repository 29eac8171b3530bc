import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ByteBudget } from '../../dist/common/byte-budget.js';
import { RequestBodies } from '../../dist/coordinator/objects/request-bodies.js';

/** Asks for bytes in the name of a task's first letter, and notes the order in which the tasks start. */
function tasksOn(budget) {
  const started = [];
  const releases = {};
  const ask = (name, bytes, signal) =>
    budget.acquire(name[0], bytes, signal).then((release) => {
      started.push(name);
      releases[name] = release;
    });
  const after = async (...ended) => {
    for (const name of ended) releases[name]();
    await nextTurn();
    return started.splice(0);
  };
  return { ask, after };
}

test('no owner gets more than its share, and owners take turns', async () => {
  const { ask, after } = tasksOn(new ByteBudget(20, 10));
  for (const name of ['a1', 'a2', 'a3', 'b1', 'c1', 'd1']) ask(name, 50);
  expect(await after()).toEqual(['a1', 'b1']);
  expect(await after('a1')).toEqual(['a2']);
  expect(await after('a2')).toEqual(['c1']);
  expect(await after('b1', 'c1')).toEqual(['d1', 'a3']);
});

test('smaller tasks do not pass a task that waits for room, until that task gives up', async () => {
  const { ask, after } = tasksOn(new ByteBudget(10, 10));
  const client = new AbortController();
  ask('a1', 5);
  const large = ask('b1', 10, client.signal);
  ask('c1', 5);
  expect(await after()).toEqual(['a1']);
  client.abort(new Error('left'));
  await expect(large).rejects.toThrow('left');
  expect(await after()).toEqual(['c1']);
});

test.each([10, 100_000, 2 ** 21 + 1, 3 * 2 ** 20])('a body of %i bytes comes back whole', async (size) => {
  const bytes = randomBytes(size);
  const chunks = Array.from({ length: Math.ceil(size / 5000) }, (_, at) => bytes.subarray(at * 5000, (at + 1) * 5000));
  const { signal } = new AbortController();
  const body = await new RequestBodies({ bodyBytes: 2 ** 22 }, {}).receive(
    chunks,
    async () => 'a',
    () => signal,
  );
  expect([body.size, (await buffer(body.chunks)).equals(bytes)]).toEqual([size, true]);
  body.release();
});
