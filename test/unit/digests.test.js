import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { SCAN_PAGE_SIZE } from '../../dist/coordinator/cluster/inventory.js';
import { discover, fullScan } from '../../dist/coordinator/repair/scans.js';
import { protocolCalls } from '../../dist/node/protocol-calls.js';
import { Journal } from '../../dist/node/storage/journal.js';
import { Replicas } from '../../dist/node/transaction/replicas.js';
import { openStore } from '../../dist/store/open.js';
import { reservation } from '../../dist/store/store.js';

const COUNT = 2 * SCAN_PAGE_SIZE + 10;
const STATE = { generation: 2, checksum: 'checksum', round: 'round' };
/** The store has the even numbers. */
const idOf = (number) => number.toString(16).padStart(32, '0');
const IDS = Array.from({ length: COUNT }, (_, index) => idOf(2 * index + 2));
const [FIRST, END_OF_PAGE, START_OF_PAGE, LAST] = [0, SCAN_PAGE_SIZE - 1, SCAN_PAGE_SIZE, COUNT - 1].map(
  (at) => IDS[at],
);
const EDGES = [FIRST, END_OF_PAGE, START_OF_PAGE, LAST];
/** The name of the node that has this repository begins with the name of the node under test. */
const ELSEWHERE = IDS[700];

const dir = mkdtempSync(join(tmpdir(), 'comitia-digests-'));
const wiped = new Set();
let store;
let journal;
let node;
let seen;

const install = (repo, state) => journal.install(repo, { metadata: { ...STATE, ...state }, changes: [] });

/** Until the end of the test, the node has this state of a repository, or no state. */
async function setOnNode(repo, state) {
  await journal.forget(repo);
  if (state) await install(repo, state);
  onTestFinished(async () => {
    await journal.forget(repo);
    if (IDS.includes(repo) && repo !== ELSEWHERE) await install(repo);
  });
}

beforeAll(async () => {
  [store, journal] = await Promise.all([openStore(join(dir, 'store.db')), Journal.open(join(dir, 'journal.db'), 'a')]);
  const create = async (id) => {
    const replicas = id === ELSEWHERE ? ['ab'] : ['a', 'ab'];
    await store.reserve({ ...reservation({ id, name: id, objectFormat: 'sha1', head: 'h', replicas }), ...STATE });
    if (id !== ELSEWHERE) await install(id);
  };
  await Promise.all(IDS.map(create));
});
beforeEach(() => {
  const replicas = new Replicas(undefined, journal, undefined, (repo) => !wiped.has(repo));
  const handlers = protocolCalls({ replicas, journal });
  seen = { calls: [], checked: [], recovered: [] };
  const call = async (method, request) => {
    seen.calls.push(method);
    return handlers[method](request);
  };
  node = { name: 'a', healthy: true, handlers, call };
});
afterEach(() => wiped.clear());
afterAll(async () => {
  await Promise.all([store.close(), journal.close()]);
  rmSync(dir, { recursive: true });
});

/** Runs the two scans of a starting coordinator. */
async function scan() {
  const deps = {
    store,
    cluster: { nodes: [node], node: () => node },
    routines: { signal: new AbortController().signal, start() {} },
    reconciler: { check: async (repo) => void seen.checked.push(repo) },
    rollbackGuard: {
      detectRollback: async (record, _, generation) => generation > record.generation,
      recover: async (repo) => void seen.recovered.push(repo),
    },
  };
  await discover(deps, node);
  await fullScan(deps);
  return { ...seen, checked: [...new Set(seen.checked)], detailed: seen.calls.filter((call) => call !== 'digest') };
}

test('a node that agrees with the store is asked only for digests', async () => {
  expect(await scan()).toMatchObject({ calls: Array(6).fill('digest'), checked: [], recovered: [] });
});

test.each(EDGES)('a replica that is ahead of the store is found at %s', async (repo) => {
  await setOnNode(repo, { generation: 3 });
  expect(await scan()).toMatchObject({ recovered: [repo], detailed: ['holdings', 'inventory'] });
});

const UNKNOWN = [1, 2 * SCAN_PAGE_SIZE - 1, 2 * SCAN_PAGE_SIZE + 1, 2 * COUNT + 1].map(idOf);
test.each(UNKNOWN)('a repository that the store has lost is found at %s', async (repo) => {
  await setOnNode(repo, {});
  expect((await scan()).recovered).toEqual([repo]);
});

test.each([
  ['is behind', { generation: 1 }],
  ['has another round', { round: 'other' }],
  ['has another checksum', { checksum: 'other' }],
  ['is not in the journal', undefined],
])('a replica that %s is checked', async (_, state) => {
  for (const repo of EDGES) await setOnNode(repo, state);
  expect(await scan()).toMatchObject({ checked: EDGES, recovered: [] });
});

test.each(EDGES)('a folder that is gone is found at %s', async (repo) => {
  wiped.add(repo);
  expect(await scan()).toMatchObject({ checked: [repo], detailed: ['inventory'] });
});

test('a copy that is not assigned to the node is checked', async () => {
  await setOnNode(ELSEWHERE, {});
  expect((await scan()).checked).toEqual([ELSEWHERE]);
});

test('a node of an older release, which has no digests, is compared in detail', async () => {
  delete node.handlers.digest;
  wiped.add(START_OF_PAGE);
  await setOnNode(LAST, { generation: 3 });
  expect(await scan()).toMatchObject({ checked: [START_OF_PAGE, LAST], recovered: [LAST] });
});
