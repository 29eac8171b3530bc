import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Database from 'libsql';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Journal } from '../../dist/node/journal.js';
import { migrate } from '../../dist/sqlite/migrate.js';
import { openSqlite } from '../../dist/sqlite/open.js';
import { openSqliteStore } from '../../dist/store/sql-store.js';

const dir = mkdtempSync(join(tmpdir(), 'comitia-store-'));
afterAll(() => rmSync(dir, { recursive: true }));

let files = 0;
const newPath = () => join(dir, `${++files}.db`);

async function open(path = newPath()) {
  const store = await openSqliteStore(path);
  onTestFinished(() => store.close());
  return store;
}

const planned = (id, name) => ({
  ...{ id, name, objectFormat: 'sha1', head: 'refs/heads/\xff', replicas: ['a'], epoch: 0, generation: 0 },
  ...{ checksum: '', round: '', logFloor: 0, createdAt: 1, deletedAt: null },
});
const decide = (store, record, generation, answers = []) =>
  store.decide({
    next: { ...record, generation, round: `round-${generation}` },
    entries: [{ type: 'create', actor: {}, updates: [], name: record.name }],
    answers,
  });

test('a decision holds only for the newest epoch and the next generation', async () => {
  const store = await open();
  await store.reserve(planned('1', 'r'));
  const old = await store.raiseEpoch('1', 0);
  const current = await store.raiseEpoch('1', 7);
  expect([old.epoch, current.epoch]).toEqual([1, 8]);
  expect(await decide(store, old, 1)).toEqual({ kind: 'fenced' });
  expect(await decide(store, current, 2)).toEqual({ kind: 'fenced' });
  expect(await store.byName('r')).toBeUndefined();
  expect(await decide(store, current, 1)).toEqual({ kind: 'decided' });
  expect(await decide(store, current, 1)).toEqual({ kind: 'fenced' });
  expect(await store.byName('r')).toEqual({ ...current, generation: 1, round: 'round-1' });
  expect(await store.log('1', 0, 10)).toHaveLength(1);
});

test('a name, and an idempotency key, go to the first decision that claims them', async () => {
  const store = await open();
  const [first, second] = [planned('1', 'r'), planned('2', 'r')];
  for (const record of [first, second]) await store.reserve(record);
  const answer = { id: 'key', fingerprint: 'f', outcome: { generation: 1 } };
  expect(await decide(store, first, 1, [answer])).toEqual({ kind: 'decided' });
  expect(await decide(store, second, 1)).toEqual({ kind: 'name_taken' });
  expect(await decide(store, first, 2, [answer])).toEqual({ kind: 'duplicate', id: 'key' });
  expect((await store.byId('1')).generation).toBe(1);
  expect(await store.remember({ id: 'key', fingerprint: 'f', reply: { error: { code: 'conflict' } } })).toEqual(answer);

  await store.prune({ log: 0, answers: 0 });
  expect(await store.answer('key')).toEqual(answer);
  await store.prune({ log: 0, answers: Date.now() + 1 });
  expect(await store.answer('key')).toBeUndefined();
});

test('a write that found the store locked does not keep later ones from committing', async () => {
  const path = newPath();
  const store = await open(path);
  const rival = new Database(path);
  rival.exec('begin immediate');
  await expect(store.reserve(planned('1', 'r'))).rejects.toMatchObject({ code: 'unavailable' });
  rival.exec('rollback');
  await store.registerNodes([{ name: 'n', address: { host: 'h', port: 1 } }]);
  expect(rival.prepare('select name from nodes').all()).toEqual([{ name: 'n' }]);
  rival.close();
});

test('coordinators that create one store at the same moment agree on its cluster', async () => {
  for (let attempt = 0; attempt < 10; attempt++) {
    const path = newPath();
    const stores = await Promise.all([open(path), open(path), open(path)]);
    expect(new Set(stores.map((store) => store.clusterId)).size).toBe(1);
  }
});

test('migrations run once each, in order, and not at all if one fails', async () => {
  const db = openSqlite({ path: newPath(), exclusive: false });
  onTestFinished(() => db.destroy());
  const first = ['create table t (v integer)', 'insert into t values (1)'];
  const second = ['update t set v = v + 1'];
  await migrate(db, [first]);
  await expect(migrate(db, [first, second, ['not sql']])).rejects.toThrow('syntax');
  await migrate(db, [first, second]);
  await migrate(db, [first, second]);
  expect(await db.selectFrom('t').selectAll().execute()).toEqual([{ v: 2 }]);
});

test.each([
  ['store', (path) => openSqliteStore(path)],
  ['journal', (path) => Journal.open(path, 'node')],
])('a %s from a newer release, or a file that is none, is refused by name', async (kind, openFile) => {
  const newer = newPath();
  const db = new Database(newer);
  db.exec('create table migrations (version integer primary key); insert into migrations values (999)');
  db.close();
  await expect(openFile(newer)).rejects.toThrow(`cannot open the ${kind} ${newer}: its format is version 999`);
  const text = newPath();
  writeFileSync(text, 'not a database, but long enough to have a header');
  await expect(openFile(text)).rejects.toThrow('not a database');
});
