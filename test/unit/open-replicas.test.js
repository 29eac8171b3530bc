import { expect, onTestFinished, test, vi } from 'vitest';
import { Replicas } from '../../dist/node/transaction/replicas.js';

const idOf = (index) => index.toString(16).padStart(32, '0');

/** Uses `count` replicas in turn, each of which has `refs` refs. */
async function used(count, refs) {
  const calls = { rest: 0, close: 0, clear: 0 };
  const counting = (name) => async () => void calls[name]++;
  const folder = { rest: counting('rest'), close: counting('close'), pending: { clear: counting('clear') } };
  const replicas = new Replicas(() => folder);
  for (let index = 0; index < count; index++) {
    await replicas.use(idOf(index), async (replica) => Object.assign(replica, { refs: { values: { size: refs } } }));
  }
  return { replicas, calls };
}

test('small replicas stay open without their Git processes, until they have been idle for five minutes', async () => {
  const { replicas, calls } = await used(2000, 10);
  await replicas.trim();
  await replicas.trim();
  expect([replicas.open().length, calls]).toEqual([2000, { rest: 2000 - 128, close: 0, clear: 0 }]);
  const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 300_000);
  onTestFinished(() => clock.mockRestore());
  await replicas.trim();
  expect([replicas.open().length, calls.close, calls.clear]).toEqual([0, 2000, 2000]);
});

test('large replicas are closed, the least recently used first, unless they hold a round', async () => {
  const { replicas } = await used(200, 100_000);
  replicas.open()[0].round = {};
  await replicas.trim();
  const latest = Array.from({ length: 128 + 3 }, (_, index) => idOf(69 + index));
  expect(replicas.open().map(({ id }) => id)).toEqual([idOf(0), ...latest]);
});
