import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { afterEach, expect, test, vi } from 'vitest';
import { deferred, untilAborted } from '../../dist/common/async.js';
import { FetchCache } from '../../dist/coordinator/read/fetch-cache.js';

afterEach(() => vi.unstubAllEnvs());

/** Its beginning stays in memory, and its end goes to a file. */
const TEXT = randomBytes(50_000).toString('hex');

/** Stands for Git. It stops halfway until `go` resolves, and counts how often it began and ended. */
function source(go) {
  const fetch = async function* (signal) {
    fetch.runs++;
    try {
      for (let at = 0; at < TEXT.length; at += 10_000) {
        if (at === 50_000 && go) await Promise.race([go, untilAborted(signal)]);
        signal.throwIfAborted();
        yield Buffer.from(TEXT.slice(at, at + 10_000));
      }
    } finally {
      fetch.ended++;
    }
  };
  return Object.assign(fetch, { runs: 0, ended: 0 });
}

const read = async (cache, key, fetch, { signal } = new AbortController()) =>
  String(await buffer(cache.serve(key, fetch, signal)));
const many = (cache, fetch) => Promise.all([1, 2, 3].map(() => read(cache, 'key', fetch)));

test('fetches under one key share a run, at once and later, and another key does not', async () => {
  const [cache, fetch] = [new FetchCache(1_000_000), source()];
  expect([...(await many(cache, fetch)), await read(cache, 'key', fetch)]).toEqual(Array(4).fill(TEXT));
  expect(fetch.runs).toBe(1);
  await read(cache, 'other', fetch);
  expect(fetch.runs).toBe(2);
});

test('the oldest answer makes room', async () => {
  const [cache, fetch] = [new FetchCache(250_000), source()];
  for (const key of ['a', 'b', 'c', 'b', 'c']) await read(cache, key, fetch);
  expect(fetch.runs).toBe(3);
  await read(cache, 'a', fetch);
  expect(fetch.runs).toBe(4);
});

test('an answer that does not fit is whole for everyone, and gives its room back', async () => {
  const [cache, fetch] = [new FetchCache(95_000), source()];
  expect(await many(cache, fetch)).toEqual([TEXT, TEXT, TEXT]);
  expect([fetch.runs, fetch.ended]).toEqual([3, 3]);
  const short = vi.fn(async function* () {
    yield Buffer.alloc(95_000);
  });
  for (let time = 0; time < 2; time++) await read(cache, 'short', short);
  expect(short).toHaveBeenCalledOnce();
});

test('a temporary folder that cannot be written fails no fetch', async () => {
  vi.stubEnv('TMPDIR', '/dev/null/nowhere');
  expect(await many(new FetchCache(1_000_000), source())).toEqual([TEXT, TEXT, TEXT]);
});

test('a small answer is shared without a file', async () => {
  vi.stubEnv('TMPDIR', '/dev/null/nowhere');
  const small = vi.fn(async function* () {
    yield Buffer.from('small');
  });
  expect(await many(new FetchCache(1_000_000), small)).toEqual(['small', 'small', 'small']);
  expect(small).toHaveBeenCalledOnce();
});

test('a failure is not shared', async () => {
  const [cache, go] = [new FetchCache(1_000_000), deferred()];
  const [first, second] = [read(cache, 'key', source(go.promise)), read(cache, 'key', source())];
  go.reject(new Error('broken'));
  await expect(first).rejects.toThrow('broken');
  expect(await second).toBe(TEXT);
});

test('the run goes on for those who wait when the first client leaves', async () => {
  const [cache, go, client] = [new FetchCache(1_000_000), deferred(), new AbortController()];
  const fetch = source(go.promise);
  const [first, second] = [read(cache, 'key', fetch, client), read(cache, 'key', fetch)];
  client.abort(new Error('left'));
  await expect(first).rejects.toThrow('left');
  go.resolve();
  expect([await second, fetch.runs]).toEqual([TEXT, 1]);
});

test.each([1_000_000, 20_000])('the run ends when the last client leaves (room for %i bytes)', async (room) => {
  const [client, fetch] = [new AbortController(), source(deferred().promise)];
  const reading = read(new FetchCache(room), 'key', fetch, client);
  await expect.poll(() => fetch.runs).toBe(1);
  client.abort(new Error('left'));
  await expect(reading).rejects.toThrow();
  await expect.poll(() => fetch.ended).toBe(1);
});
