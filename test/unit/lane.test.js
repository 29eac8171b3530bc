import { expect, test } from 'vitest';
import { deferred, ignore } from '../../dist/common/async.js';
import { Lane } from '../../dist/coordinator/write/lane.js';

test('a lane closes when large rounds pile up behind a slow one, and not for the round that is running', async () => {
  const lane = new Lane({}, ignore);
  const [begun, slow] = [deferred(), deferred()];
  const running = lane.run(() => {
    begun.resolve();
    return slow.promise;
  }, 1_000_000);
  await begun.promise;
  const waiting = [200_000, 200_000].map((updates) => lane.run(async () => {}, updates));
  expect(lane.isOpen).toBe(true);
  waiting.push(lane.run(async () => {}, 1));
  expect(lane.closedBecause.message).toBe('it trails by more than 250000 ref updates');
  slow.resolve();
  await Promise.allSettled([running, ...waiting]);
  lane.reopen();
  expect(await lane.run(async () => 'ran', 1)).toBe('ran');
});
