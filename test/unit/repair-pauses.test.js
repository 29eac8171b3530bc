import { pino } from 'pino';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { deferred } from '../../dist/common/async.js';
import { ComitiaError } from '../../dist/common/errors.js';
import { NodeLink } from '../../dist/coordinator/cluster/node-link.js';
import { RepairFailures } from '../../dist/coordinator/repair/failures.js';

beforeEach(() => vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval', 'performance'] }));
afterEach(() => vi.useRealTimers());

const nodeWith = (freeBytes) => ({ name: 'node', status: { incarnation: 'first', disk: { freeBytes } } });

/** Notes a failure, and returns how many seconds pass until the repair is due. */
function pauseAfter(failures, node, error, isUrgent = false) {
  failures.note('repo', node, error);
  const began = performance.now();
  while (!failures.isDue('repo', node, isUrgent)) vi.advanceTimersByTime(500);
  return (performance.now() - began) / 1000;
}

test('the pause doubles up to five minutes, but stays short for a write that needs the replica', () => {
  const [failures, node, error] = [new RepairFailures(), nodeWith(0), new Error('Git failed')];
  const pauses = Array.from({ length: 12 }, () => pauseAfter(failures, node, error));
  expect(pauses).toEqual([0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
  expect(pauseAfter(failures, node, error, true)).toBe(4);
  failures.note('repo', node, error);
  failures.endPauses();
  expect(failures.isDue('repo', node, false)).toBe(true);
});

test('a copy that did not fit waits for room, for a restart of its node, or for an hour', () => {
  const failures = new RepairFailures();
  const error = new ComitiaError('unavailable', 'no room', { reason: 'no_space', neededBytes: 100 });
  expect(pauseAfter(failures, nodeWith(99), error, true)).toBe(3600);
  expect(pauseAfter(failures, nodeWith(100), error)).toBe(0.5);
  const node = nodeWith(99);
  failures.note('repo', node, error);
  failures.endPauses();
  expect(failures.isDue('repo', node, false)).toBe(false);
  node.status.incarnation = 'second';
  expect(failures.isDue('repo', node, false)).toBe(true);
});

test('a node whose health check is late is down only once it answers nothing else either', async () => {
  const late = deferred();
  const answers = [{ unresolved: [] }, late.promise];
  const connection = {
    call: async (method) => (method === 'ping' ? answers.shift() : null),
    close: (why) => late.reject(new Error(why)),
  };
  const options = {
    connect: () => connection,
    timeoutMs: 3000,
    events: { returned() {} },
    logger: pino({ level: 'silent' }),
  };
  const link = Object.assign(new NodeLink({ name: 'node' }, options), { state: 'active' });
  await link.probe();
  void link.probe();
  for (let second = 0; second < 10; second++) {
    await vi.advanceTimersByTimeAsync(1000);
    await link.call('commit', {});
  }
  expect(link.healthy).toBe(true);
  await vi.advanceTimersByTimeAsync(3000);
  expect(link.problem?.message).toBe('no answer for 3 s');
});
