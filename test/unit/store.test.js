import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import Database from 'libsql';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { addFragment } from '../../dist/common/json-parts.js';
import { loggedValues } from '../../dist/coordinator/housekeeping/logged-values.js';
import { resolveForwarded } from '../../dist/coordinator/write/lost-answers.js';
import { migrate } from '../../dist/database/migrate.js';
import { Postgres as PostgresDatabase } from '../../dist/database/postgres/postgres.js';
import { Sqlite } from '../../dist/database/sqlite.js';
import { Journal } from '../../dist/node/storage/journal.js';
import { fragmentsOf, logPages } from '../../dist/store/log-reader.js';
import { MIGRATIONS } from '../../dist/store/migrations.js';
import { openStore } from '../../dist/store/open.js';
import { toRow } from '../../dist/store/schema.js';
import { reservation } from '../../dist/store/store.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';

const author = { actor: { tokenId: 'admin', name: 'admin' } };
const dir = mkdtempSync(join(tmpdir(), 'comitia-store-'));
const postgres = await Postgres.start();
afterAll(async () => {
  rmSync(dir, { recursive: true });
  await postgres?.stop();
});

let files = 0;
const newPath = () => join(dir, `${++files}.db`);
const withPostgres = testNeeding('postgres');

async function open(location) {
  const store = await openStore(await location);
  onTestFinished(() => store.close());
  return store;
}

const planned = (id, name) => reservation({ id, name, objectFormat: 'sha1', head: 'refs/heads/\xff', replicas: ['a'] });
const entry = (name) => ({ type: 'create', ...author, updates: [], name });
const decide = (store, previous, { answers = [], formerNames, entries = [entry(previous.name)], ...changes } = {}) => {
  const generation = previous.generation + 1;
  const next = { ...previous, generation, round: `round-${generation}`, ...changes };
  return store.decide({ previous, next, entries, answers, formerNames, addedBytes: 0 });
};
async function create(store, id, name) {
  const record = planned(id, name);
  await store.reserve(record);
  await decide(store, record);
  return store.byId(id);
}

describe.each([
  ['SQLite', test, newPath, (path) => new Sqlite({ path, exclusive: false })],
  ['PostgreSQL', withPostgres, () => postgres.database(), (url) => new PostgresDatabase(url)],
])('on %s', (_, test, newLocation, connect) => {
  test('a decision holds only for the newest epoch and the next generation', async () => {
    const store = await open(newLocation());
    await store.reserve(planned('1', 'r'));
    const old = await store.raiseEpoch('1', 0, 1, null);
    expect(await store.raiseEpoch('1', 0, 2, null)).toBeUndefined();
    const current = await store.raiseEpoch('1', 1, 2 ** 40, 'host:1');
    expect([old.epoch, current.epoch, current.writer]).toEqual([1, 2 ** 40, 'host:1']);
    expect(await decide(store, old)).toEqual({ kind: 'fenced' });
    expect(await decide(store, { ...current, generation: 1 })).toEqual({ kind: 'fenced' });
    expect(await store.byName('r')).toBeUndefined();
    expect(await decide(store, current)).toEqual({ kind: 'decided' });
    expect(await decide(store, current)).toEqual({ kind: 'fenced' });
    expect(await store.byName('r')).toEqual({ ...current, generation: 1, round: 'round-1' });
    expect(await store.log('1', 0, 10)).toHaveLength(1);
  });

  test('a measurement keeps what was added meanwhile, counts once, and is due again after a recovery', async () => {
    const store = await open(newLocation());
    await create(store, '1', 'r');
    const add = async (addedBytes) => {
      const previous = await store.byId('1');
      const next = { ...previous, generation: previous.generation + 1 };
      await store.decide({ previous, next, entries: [], answers: [], addedBytes });
      return store.byId('1');
    };
    const seen = await add(2 ** 40);
    await add(7);
    for (const _ of ['one coordinator', 'another']) await store.usage.note(seen, 100);
    expect(await store.usage.sum('r')).toEqual({ repositories: 1, git: 107, lfs: 0, unmeasured: 0 });
    const recovered = await add(undefined);
    expect(await store.usage.unmeasured('', 10)).toEqual([recovered]);
    await store.usage.note(recovered, 5);
    expect(await store.byId('1')).toMatchObject({ gitBytes: 5, isMeasured: true });
  });

  test('of decisions that race for one generation, exactly one is taken', async () => {
    const store = await open(newLocation());
    const record = await create(store, '1', 'r');
    const results = await Promise.all(Array.from({ length: 20 }, (_, at) => decide(store, record, { round: `${at}` })));
    const winners = results.flatMap(({ kind }, at) => (kind === 'decided' ? `${at}` : []));
    expect(winners).toEqual([(await store.roundAt('1', 2)).round]);
  });

  test('a name, and an idempotency key, go to the first decision that claims them', async () => {
    const store = await open(newLocation());
    const [first, second] = [planned('1', 'r'), planned('2', 'r')];
    for (const record of [first, second]) await store.reserve(record);
    const answer = { id: 'key', fingerprint: 'f', outcome: { generation: 1, text: '\0' } };
    const answers = [answer];
    expect(await decide(store, first, { answers })).toEqual({ kind: 'decided' });
    expect(await decide(store, second)).toEqual({ kind: 'name_taken' });
    expect(await decide(store, await store.byId('1'), { answers })).toEqual({ kind: 'duplicate', id: 'key' });
    expect((await store.byId('1')).generation).toBe(1);
    expect(await store.remember({ id: 'key', fingerprint: 'f', reply: { error: { code: 'conflict' } } })).toEqual(
      answer,
    );

    await store.maintenance.prune({ log: 0, answers: 0 });
    expect(await store.answer('key')).toEqual(answer);
    await store.maintenance.prune({ log: 0, answers: Date.now() + 1 });
    expect(await store.answer('key')).toBeUndefined();
  });

  test('names are listed in byte order, by prefix and by any part', async () => {
    const store = await open(newLocation());
    for (const [at, name] of ['b', 'a_c', 'B', 'a/b', 'abc'].entries()) await create(store, `${at}`, name);
    const names = async (prefix) => (await store.list({ prefix, deleted: false, limit: 9 })).map(({ name }) => name);
    expect(await names('')).toEqual(['B', 'a/b', 'a_c', 'abc', 'b']);
    expect(await names('a_')).toEqual(['a_c']);
    expect(await names('\0')).toEqual([]);
    const found = async (search) =>
      (await store.list({ prefix: '', search, deleted: false, limit: 9 })).map(({ name }) => name);
    expect(await found('B')).toEqual(['B', 'a/b', 'abc', 'b']);
    expect(await found('_')).toEqual(['a_c']);
    for (const search of ['%', '!', '\\', "'", '\0']) expect(await found(search)).toEqual([]);
  });

  test('a page of the log never splits a generation, and pruning raises the floor', async () => {
    const store = await open(newLocation());
    await decide(store, await create(store, '1', 'r'), { entries: ['x', 'y', 'z'].map(entry) });
    expect((await store.log('1', 0, 2)).map(({ name }) => name)).toEqual(['r', 'x', 'y', 'z']);
    await store.maintenance.prune({ log: Date.now() + 1, answers: 0 });
    expect([await store.log('1', 0, 2), (await store.byId('1')).logFloor]).toEqual([[], 2]);
  });

  test('a page of the log is bounded by bytes, and a larger entry is read in pieces', async () => {
    const store = await open(newLocation());
    const push = (count) => ({
      type: 'push',
      actor: { tokenId: 'a', name: '😀' },
      updates: Array.from({ length: count }, (_, at) => ({
        ref: `refs/${'\xff'.repeat(500)}${at}`,
        old: '0',
        new: '1',
      })),
      pushOptions: ['last'],
    });
    const generations = [[push(600)], [push(1), push(600)], [push(1), push(2500), push(1)], [push(1)]];
    await create(store, '1', 'r');
    for (const entries of generations) await decide(store, await store.byId('1'), { entries });

    const pages = [];
    const read = [];
    for await (const rows of logPages(store, '1', 1, 100)) {
      pages.push(rows.map((row) => `${row.generation}.${row.index}${row.isUnread ? ' unread' : ''}`));
      for (const row of rows) {
        const whole = {};
        for await (const { updateCount, ...fragment } of fragmentsOf(store, '1', row)) addFragment(whole, fragment);
        read.push(whole);
      }
    }
    expect(pages).toEqual([['2.0', '3.0', '3.1'], ['4.0', '4.1 unread', '4.2 unread'], ['5.0']]);
    expect(read).toEqual(generations.flat());

    const fragments = fragmentsOf(store, '1', (await store.log('1', 3, 1))[1]);
    await fragments.next();
    await store.maintenance.prune({ log: Date.now() + 1, answers: 0 });
    await expect(Readable.from(fragments).toArray()).rejects.toMatchObject({ code: 'log_gap' });
  });

  test('the values to keep, and a lost answer, are found in and after entries that fill a page', async () => {
    const store = await open(newLocation());
    const before = await create(store, '1', 'r').then(() => store.byId('1'));
    const updates = Array.from({ length: 12_000 }, (_, at) => ({
      ref: 'r'.repeat(200),
      old: '0'.repeat(40),
      new: `${at}`,
    }));
    const refusals = updates.map((_, at) => [at + 1, { code: 'conflict', message: 'm'.repeat(200) }]);
    for (const more of [
      { updates, forwarded: { id: 'other', transaction: 'other', refusals: [] } },
      { updates: [{ ref: 'r', old: '1', new: 'last' }], forwarded: { id: 'lost', transaction: 't', refusals } },
    ]) {
      await decide(store, await store.byId('1'), { entries: [{ type: 'push', ...author, ...more }] });
    }

    const batches = [];
    for await (const oids of loggedValues(store, '1', 0)) batches.push(oids);
    expect(new Set(batches.flat()).size).toBe(12_001);
    expect(Math.max(...batches.map(({ length }) => length))).toBeLessThan(12_000);

    const cluster = { node: () => ({ call: async () => {} }) };
    const write = { subtransactions: Array(12_001).fill({}) };
    const { outcome, verdicts } = await resolveForwarded({ store, cluster }, before, store.era, 'lost', write);
    expect(outcome).toEqual({ repoId: '1', transaction: 't', generation: 3 });
    expect(verdicts.flatMap(({ effect }, at) => (effect ? at : []))).toEqual([0]);
  });

  test('a page of the log is short only at its end, even while the oldest entries are pruned', async () => {
    const store = await open(newLocation());
    await create(store, '1', 'r');
    for (let more = 0; more < 4; more++) await decide(store, await store.byId('1'));
    const pruning = store.database.db.deleteFrom('log').where('generation', '=', 1);
    const executor = store.database.db.getExecutor();
    const provide = Object.getPrototypeOf(executor).provideConnection;
    executor.provideConnection = async (query) => {
      delete executor.provideConnection;
      const result = await provide.call(executor, query);
      await pruning.execute();
      return result;
    };
    expect(await store.log('1', 0, 2)).toHaveLength(2);
    expect((await store.log('1', 0, 2)).map(({ generation }) => generation)).toEqual([2, 3]);
  });

  test('a removed node stays removed when it is registered again, until it is recalled', async () => {
    const { members } = await open(newLocation());
    await members.register({ name: 'n', address: { host: 'h', port: 1 } }, author);
    await members.setState('n', 'removed', author);
    await members.register({ name: 'n', address: { host: 'h', port: 2 } }, author);
    expect(await members.nodes()).toEqual([{ name: 'n', address: { host: 'h', port: 2 }, state: 'removed' }]);
    await members.recall({ name: 'n', address: { host: 'h', port: 3 } }, author);
    expect(await members.nodes()).toEqual([{ name: 'n', address: { host: 'h', port: 3 }, state: 'draining' }]);
  });

  test('a former name is written only with its decision, and belongs to whoever had it last', async () => {
    const store = await open(newLocation());
    const [first, second] = [await create(store, '1', 'r'), await create(store, '2', 's')];
    const at = (time) => ({ formerNames: [{ name: 'old', time }] });
    expect(await decide(store, { ...first, epoch: 9 }, at(9))).toEqual({ kind: 'fenced' });
    expect(await decide(store, first, { name: 's', ...at(9) })).toEqual({ kind: 'name_taken' });
    expect(await store.formerNames.lastHolder('old')).toBeUndefined();
    await decide(store, first, at(5));
    await decide(store, second, at(4));
    expect(await store.formerNames.lastHolder('old')).toEqual({ repo: '1', time: 5 });
    await decide(store, await store.byId('2'), at(6));
    expect(await store.formerNames.of(['1', '2'])).toEqual(new Map([['2', at(6).formerNames]]));
    await create(store, '3', 'old');
    expect(await store.formerNames.of(['1', '2'])).toEqual(new Map());
    await store.maintenance.purge(await store.byId('2'), author);
    expect(await store.formerNames.lastHolder('old')).toBeUndefined();
  });

  test('nothing is decided for a purged repository, even in an epoch that began after the purge', async () => {
    const store = await open(newLocation());
    const purged = await store.maintenance.purge(await create(store, '1', 'r'), author);
    const raised = await store.raiseEpoch('1', purged.epoch, purged.epoch + 1, 'late');
    expect(await decide(store, raised, { name: 'r', deletedAt: null })).toEqual({ kind: 'fenced' });
    expect(await store.byId('1')).toMatchObject({ generation: 1, name: '' });
  });

  test('a repository keeps its newest 100 former names', async () => {
    const store = await open(newLocation());
    const names = Array.from({ length: 101 }, (_, time) => ({ name: `n${time}`, time }));
    await decide(store, await create(store, '1', 'r'), { formerNames: names.slice(0, 100) });
    expect(await store.formerNames.lastHolder('n0')).toBeDefined();
    await decide(store, await store.byId('1'), { formerNames: names.slice(100) });
    expect(await store.formerNames.lastHolder('n0')).toBeUndefined();
    expect((await store.formerNames.of(['1'])).get('1')).toEqual(names.slice(1));
  });

  test('a store of the first format gains the renames in its log, and keeps its version', async () => {
    const location = await newLocation();
    const database = connect(location);
    onTestFinished(() => database.db.destroy());
    const { db } = database;
    await migrate(database, MIGRATIONS.slice(0, 1));
    const { columns } = (await db.introspection.getTables()).find(({ name }) => name === 'repositories');
    let time = 0;
    for (const [id, names, isDeleted] of [
      ['1', ['a', 'b', 'c', 'd']],
      ['2', ['b', 'e']],
      ['3', ['c'], true],
    ]) {
      for (const [index, name] of names.entries()) {
        const logged = JSON.stringify({ ...entry(name), type: index === 0 ? 'create' : 'rename' });
        const row = { repo: id, generation: index + 1, position: 0, round: '', checksum: '', time: ++time };
        await db
          .insertInto('log')
          .values({ ...row, entry: logged })
          .execute();
      }
      const record = { ...planned(id, names.at(-1)), generation: names.length, deletedAt: isDeleted ? ++time : null };
      const row = Object.entries(toRow(record)).filter(([column]) => columns.some(({ name }) => name === column));
      await db.insertInto('repositories').values(Object.fromEntries(row)).execute();
    }
    const store = await open(location);
    const holders = await Promise.all([...'abcde'].map((name) => store.formerNames.lastHolder(name)));
    expect(holders.map((holder) => holder?.repo)).toEqual(['1', '2', undefined, undefined, undefined]);
    expect(await store.byName('d')).toMatchObject({ id: '1', provisionalHead: false });
    // The first release starts only if this is so.
    const versions = await db.selectFrom('migrations').select('version').execute();
    expect(Math.max(...versions.map(({ version }) => version))).toBe(1);
  });

  test('an addition runs once, and stops no release that lacks it', async () => {
    const database = connect(await newLocation());
    onTestFinished(() => database.db.destroy());
    const all = [['create table t (v integer)'], { adds: ['insert into t values (1)'] }, ['update t set v = v + 1']];
    for (const known of [2, 1, 2, 3, 3]) await migrate(database, all.slice(0, known));
    expect(await database.db.selectFrom('t').selectAll().execute()).toEqual([{ v: 2 }]);
    await expect(migrate(database, all.slice(0, 2))).rejects.toThrow('its format is version 3');
  });

  test('migrations run once each, in order, and not at all if one fails', async () => {
    const database = connect(await newLocation());
    onTestFinished(() => database.db.destroy());
    const first = ['create table t (v integer)', 'insert into t values (1)'];
    const second = ['update t set v = v + 1'];
    await migrate(database, [first]);
    await expect(migrate(database, [first, second, ['not sql']])).rejects.toThrow('syntax');
    await migrate(database, [first, second]);
    await migrate(database, [first, second]);
    expect(await database.db.selectFrom('t').selectAll().execute()).toEqual([{ v: 2 }]);
    await expect(migrate(database, [first])).rejects.toThrow('its format is version 2');
  });
});

withPostgres('coordinators that create one store at the same moment agree on its cluster', async () => {
  const url = await postgres.database();
  const stores = await Promise.all([open(url), open(url), open(url)]);
  expect(new Set(stores.map((store) => store.clusterId)).size).toBe(1);
});

withPostgres('a store goes on after its server has restarted, and knows that it did', async () => {
  const store = await open(postgres.database());
  const record = await create(store, '1', 'r');
  await postgres.kill();
  await expect(store.byId('1')).rejects.toMatchObject({ code: 'unavailable' });
  await postgres.start();
  expect(await until('the store answers', () => store.byId('1'))).toEqual(record);
  expect(store.era).toBe(1);
});

withPostgres('a decision from before a restart is fenced, even if it is the first to connect', async () => {
  const store = await open(postgres.database());
  const previous = await create(store, '1', 'r');
  const decision = { previous, next: { ...previous, generation: 2 }, entries: [entry('r')], answers: [] };
  await postgres.kill();
  await postgres.start();
  expect(await until('the store answers', () => store.decide({ ...decision, era: 0 }))).toEqual({ kind: 'fenced' });
  expect(await store.decide({ ...decision, era: 1 })).toEqual({ kind: 'decided' });
});

withPostgres('a message about the store leaves its password out', async () => {
  const url = postgres.url('absent').replace('comitia@', 'comitia:hunter2@');
  await expect(openStore(url)).rejects.toThrow(`cannot open the store postgres://127.0.0.1:${postgres.port}/absent: `);
});

test('a write that found the store locked does not keep later ones from committing', async () => {
  const path = newPath();
  const store = await open(path);
  const rival = new Database(path);
  rival.exec('begin immediate');
  await expect(store.reserve(planned('1', 'r'))).rejects.toMatchObject({ code: 'unavailable' });
  rival.exec('rollback');
  await store.members.register({ name: 'n', address: { host: 'h', port: 1 } }, author);
  expect(rival.prepare('select name from nodes').all()).toEqual([{ name: 'n' }]);
  rival.close();
});

test.each([
  ['store', (path) => openStore(path)],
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
