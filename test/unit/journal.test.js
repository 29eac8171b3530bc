/** The journal's log on a disk that tears and fails writes. test/simulator/models.test.js covers its ordinary work. */

import { cpSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { Sqlite } from '../../dist/database/sqlite.js';
import { Journal } from '../../dist/node/storage/journal.js';

const top = mkdtempSync(join(tmpdir(), 'comitia-journal-'));
const logIn = (folder) => join(folder, 'journal.db-log');
let dir;
let journal;

async function openIn(folder) {
  const opened = await Journal.open(join(folder, 'journal.db'), 'node');
  onTestFinished(() => opened.close());
  return opened;
}

beforeEach(async () => {
  dir = mkdtempSync(join(top, 'node-'));
  journal = await openIn(dir);
});
afterEach(() => vi.restoreAllMocks());
afterAll(() => rmSync(top, { recursive: true }));

/** Opens what a crash would leave now, after `damage` has changed the log's bytes. */
function crashed(damage = (bytes) => bytes, from = dir) {
  const left = mkdtempSync(join(top, 'node-'));
  cpSync(from, left, { recursive: true });
  writeFileSync(logIn(left), damage(readFileSync(logIn(left))));
  return openIn(left).then((opened) => Object.assign(opened, { dir: left }));
}

const record = (generation, pack = Buffer.from(`pack ${generation}`)) => ({
  metadata: { generation },
  changes: [],
  pack,
});

async function round(on, repo, generation, pack) {
  await on.precommit(repo, record(generation, pack));
  await on.commit(repo, generation);
}

async function stateOf(on, repo) {
  const { unsynced, precommitted } = await on.history(repo);
  return [...unsynced.map(({ pack }) => `${pack}`), ...(precommitted ? [`held ${precommitted.pack}`] : [])];
}

async function fileHandles() {
  const handle = await open(logIn(dir));
  await handle.close();
  return Object.getPrototypeOf(handle);
}

test('the rounds of several replicas that wait together share one write', async () => {
  await round(journal, 'a', 1);
  const write = vi.spyOn(await fileHandles(), 'write');
  await Promise.all([...'bcdefg'].map((repo) => round(journal, repo, 1)));
  expect(write).toHaveBeenCalledTimes(2);
});

test.each([
  ['is cut off', (bytes) => bytes.subarray(0, bytes.indexOf('pack 2') + 3)],
  ['has a wrong byte', (bytes) => bytes.fill('P', bytes.indexOf('pack 2'), bytes.indexOf('pack 2') + 1)],
])('the log ends at an entry that %s, and what follows it never comes back', async (_, damage) => {
  await round(journal, 'a', 1);
  await round(journal, 'a', 2);
  await round(journal, 'b', 1);
  const second = await crashed(damage);
  expect([await stateOf(second, 'a'), await stateOf(second, 'b')]).toEqual([['pack 1'], []]);
  // These entries are as long as the old ones, so the old ones that follow them are still whole.
  await round(second, 'a', 2);
  await second.precommit('a', record(3));
  const third = await crashed(undefined, second.dir);
  expect([await stateOf(third, 'a'), await stateOf(third, 'b')]).toEqual([['pack 1', 'pack 2', 'held pack 3'], []]);
});

test('the log stays within its size, and a new lap keeps the rounds that have had no checkpoint', async () => {
  await round(journal, 'a', 1);
  await journal.precommit('a', record(2));
  for (let generation = 1; generation <= 40; generation++) {
    await round(journal, 'b', generation, Buffer.alloc(1e6));
    await journal.checkpoint('b', generation);
  }
  expect(statSync(logIn(dir)).size).toBeLessThan(18 * 2 ** 20);
  const after = await crashed();
  expect(await stateOf(after, 'a')).toEqual(['pack 1', 'held pack 2']);
  expect(await after.history('b')).toMatchObject({ metadata: { generation: 40 }, unsynced: [] });
});

test('after a write that failed, the entries behind it fail too, and later rounds last', async () => {
  await round(journal, 'a', 1);
  let behind;
  vi.spyOn(await fileHandles(), 'write').mockImplementationOnce(async () => {
    behind = journal.precommit('b', record(1)).catch((error) => error);
    await new Promise(setImmediate);
    throw new Error('EIO');
  });
  await expect(journal.precommit('a', record(2))).rejects.toThrow('EIO');
  expect((await behind).message).toBe('EIO');
  await round(journal, 'c', 1);
  const after = await crashed();
  expect(await Promise.all([...'abc'].map((repo) => stateOf(after, repo)))).toEqual([['pack 1'], [], ['pack 1']]);
});

test.each([
  ['a checkpoint', () => journal.checkpoint('a', 1), ['pack 2', 'pack 3']],
  ['a new lap', () => journal.scrub(), ['pack 1', 'pack 2', 'pack 3']],
])('later rounds last after %s that was stored, but reported as failed', async (_, write, expected) => {
  await round(journal, 'a', 1);
  await journal.precommit('a', record(2));
  const { run } = Sqlite.prototype;
  vi.spyOn(Sqlite.prototype, 'run').mockImplementationOnce(async function (...args) {
    await run.apply(this, args);
    throw new Error('EIO');
  });
  await expect(write()).rejects.toThrow('EIO');
  await journal.commit('a', 2);
  await round(journal, 'a', 3);
  expect((await stateOf(await crashed(), 'a')).slice(-expected.length)).toEqual(expected);
});

test('a log that belongs to other tables is ignored', async () => {
  await round(journal, 'a', 1);
  const foreign = readFileSync(logIn(dir));
  await journal.forget('a');
  await journal.scrub();
  expect(await stateOf(await crashed(() => foreign), 'a')).toEqual([]);
});
