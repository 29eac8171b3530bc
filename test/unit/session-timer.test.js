import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { SessionTimer } from '../../dist/ssh/session-timer.js';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

function timerFor(answersWhileBusy) {
  const reasons = [];
  const timer = new SessionTimer({ idleMs: 10, clientWaitMs: 100 }, answersWhileBusy, ({ message }) => {
    reasons.push(/--[\w-]+/.exec(message)[0]);
    timer.stop();
  });
  return { timer, reasons };
}

test('answers to keep-alives do not prolong a transfer that has stalled', () => {
  const { timer, reasons } = timerFor(true);
  vi.advanceTimersByTime(6);
  timer.heard();
  vi.advanceTimersByTime(6);
  expect(reasons).toEqual(['--idle-timeout']);
});

test('a client that cannot answer while it works gets the whole wait, and no more', () => {
  const { timer, reasons } = timerFor(false);
  void timer.awaitClient(new Promise(() => {}));
  vi.advanceTimersByTime(99);
  expect(reasons).toEqual([]);
  vi.advanceTimersByTime(1);
  expect(reasons).toEqual(['--client-wait']);
});

test('the idle timeout holds again after the wait', async () => {
  const { timer, reasons } = timerFor(false);
  const waited = timer.awaitClient(new Promise((resolve) => setTimeout(resolve, 50)));
  vi.advanceTimersByTime(50);
  await waited;
  vi.advanceTimersByTime(9);
  expect(reasons).toEqual([]);
  vi.advanceTimersByTime(1);
  expect(reasons).toEqual(['--idle-timeout']);
});
