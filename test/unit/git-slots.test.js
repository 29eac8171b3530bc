import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { deferred } from '../../dist/common/async.js';
import { GitSlots } from '../../dist/node/storage/git-slots.js';

beforeEach(() => vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }));
afterEach(() => vi.useRealTimers());

const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);
const countsOf = ({ running, paused, waiting }) => ({ running, paused, waiting });

/** Asks for slots. Each job gets a `slot` or an `error` in time. */
async function ask(slots, kind, repo, count = 1) {
  const jobs = Array.from({ length: count }, () => {
    const job = { stop: new AbortController() };
    slots.acquire(kind, repo, job.stop.signal).then(
      (slot) => Object.assign(job, { slot }),
      (error) => Object.assign(job, { error }),
    );
    return job;
  });
  await pass();
  return jobs;
}

const begun = (jobs) => jobs.filter((job) => job.slot);

test('one repository leaves slots for another, whatever kinds of work it asks for', async () => {
  const slots = new GitSlots({ gitProcesses: 64, gitQueue: 1024 });
  expect(begun(await ask(slots, 'read', 'heavy', 100))).toHaveLength(32);
  for (const kind of ['write', 'command', 'mirror', 'housekeeping', 'copy-in', 'copy-out']) {
    expect(begun(await ask(slots, kind, 'heavy', 100)).length, kind).toBeGreaterThan(0);
  }
  for (const kind of ['read', 'write']) expect(begun(await ask(slots, kind, 'other', 4))).toHaveLength(4);
});

test.each([
  ['read', 48],
  ['write', 48],
  ['command', 32],
  ['mirror', 16],
  ['housekeeping', 8],
  ['copy-in', 8],
  ['copy-out', 8],
])('%s jobs of many repositories take %i of 64 slots', async (kind, share) => {
  const slots = new GitSlots({ gitProcesses: 64, gitQueue: 1024 });
  for (let repo = 0; repo < 100; repo++) await ask(slots, kind, `${repo}`);
  expect(countsOf(slots)).toEqual({ running: share, paused: 0, waiting: 100 - share });
});

test('a free slot goes to the kind that has the fewest, and then to each repository in turn', async () => {
  const slots = new GitSlots({ gitProcesses: 4, gitQueue: 100 });
  const first = [];
  for (const repo of ['a', 'b', 'c']) first.push(...(await ask(slots, 'read', repo)));
  await ask(slots, 'write', 'a');
  const [many, one, copy] = [
    await ask(slots, 'read', 'a', 20),
    await ask(slots, 'read', 'd'),
    await ask(slots, 'copy-in', 'e'),
  ];
  const granted = async ({ slot }) => {
    slot.release();
    await pass();
    return [many, one, copy].map((jobs) => begun(jobs).length);
  };
  expect(await granted(first[1])).toEqual([0, 0, 1]);
  expect(await granted(first[2])).toEqual([0, 1, 1]);
  expect(await granted(first[0])).toEqual([1, 1, 1]);
});

test('a full queue refuses the repository that has filled it, and never a copy', async () => {
  const slots = new GitSlots({ gitProcesses: 1, gitQueue: 4 });
  const heavy = await ask(slots, 'read', 'heavy', 6);
  const others = [...(await ask(slots, 'read', 'other')), ...(await ask(slots, 'copy-out', 'third', 10))];
  expect(heavy.map(({ error }) => error?.code)).toEqual([...Array(4), 'overloaded', 'overloaded']);
  expect(others.filter(({ error }) => error)).toEqual([]);
});

test('a job pauses although each of its waits is short, and needs a slot to go on', async () => {
  const slots = new GitSlots({ gitProcesses: 1, gitQueue: 4 });
  const [[slow], [next]] = [await ask(slots, 'write', 'a'), await ask(slots, 'read', 'b')];
  let chunks = 0;
  const trickle = async () => {
    for (; chunks < 10; chunks++) await slow.slot.waitFor(new Promise((arrived) => setTimeout(arrived, 30)));
  };
  void trickle();
  await pass(1000);
  expect({ chunks, ...countsOf(slots) }).toEqual({ chunks: 3, running: 1, paused: 1, waiting: 0 });
  next.slot.release();
  await pass(1000);
  slow.slot.release();
  expect({ chunks, ...countsOf(slots) }).toEqual({ chunks: 10, running: 0, paused: 0, waiting: 0 });
});

test('a session that has sent something pauses again while its client stays silent', async () => {
  const slots = new GitSlots({ gitProcesses: 1, gitQueue: 4 });
  const [{ slot }] = await ask(slots, 'read', 'a');
  void slot.waitFor(deferred().promise);
  await pass(200);
  await slot.waitFor(Promise.resolve());
  expect(slots.running).toBe(1);
  await pass(200);
  expect(countsOf(slots)).toEqual({ running: 0, paused: 1, waiting: 0 });
});

test('paused jobs are bounded, and one repository leaves room for another', async () => {
  const slots = new GitSlots({ gitProcesses: 4, gitQueue: 100 });
  const stall = (slot) => slot.waitFor(deferred().promise);
  for (let job = 0; job < 50; job++) void slots.run('read', 'heavy', stall, new AbortController().signal);
  await pass(10_000);
  expect(countsOf(slots)).toEqual({ running: 0, paused: 11, waiting: 39 });
  expect(begun(await ask(slots, 'read', 'other'))).toHaveLength(1);
});

test.each(['ends', 'is cancelled'])('nothing is lost if a job %s while it waits to resume', async (how) => {
  const slots = new GitSlots({ gitProcesses: 1, gitQueue: 4 });
  const [[first], [second, third]] = [await ask(slots, 'read', 'a'), await ask(slots, 'read', 'b', 2)];
  first.slot.waitFor(new Promise((arrived) => setTimeout(arrived, 200))).catch(() => {});
  await pass(300);
  if (how === 'is cancelled') first.stop.abort();
  first.slot.release();
  third.stop.abort();
  second.slot.release();
  await pass();
  expect(countsOf(slots)).toEqual({ running: 0, paused: 0, waiting: 0 });
});
