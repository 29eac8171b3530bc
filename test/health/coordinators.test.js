import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect } from 'vitest';
import { openStore } from '../../dist/store/open.js';
import { POINTS } from '../helpers/fault-points.js';
import { Pair } from '../helpers/pair.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { expectWell, signsOnce } from './signs.js';

const test = testNeeding('postgres');

let pair;
let cluster;
let other;
beforeAll(async () => {
  pair = await Pair.start();
  ({ cluster, sender: other } = pair ?? {});
});
afterAll(() => pair?.stop());

const untilBothAnswer = () =>
  until('both answer', async () => (await cluster.ok('GET', '/cluster')).coordinators.length === 2);
const age = (ms) => pair.postgres.query(cluster.store, `update coordinators set seen = seen - ${ms}`);

test.each(['SIGKILL', 'SIGSTOP'])('after %s a coordinator is missing, until it is back', async (signal) => {
  await untilBothAnswer();
  other.signal(signal);
  await until('it is silent', async () => (await cluster.ok('GET', '/cluster')).missingCoordinators);
  await age(3600_000);
  const hasBeaten = `select from coordinators where seen > ${Date.now() - 60_000}`;
  await until(
    'the heartbeat has seen its age',
    async () => (await pair.postgres.query(cluster.store, hasBeaten)).length > 0,
  );
  const { view, status, metric, ready } = await signsOnce(cluster, () => true);
  expect(view.missingCoordinators).toEqual([{ address: other.address, lastSeenAt: expect.any(String) }]);
  expect(status.code).toBe(1);
  expect(status.stdout).toContain(`${other.address}: this coordinator does not answer`);
  expect(metric('comitia_coordinator_up', { coordinator: other.address })).toBe(0);
  expect([view.writes.state, ready.status]).toEqual(['ok', 200]);
  await pair.reunite();
  await expectWell(cluster);
});

test('a coordinator that is stopped cleanly is not missing, even while it finishes its requests', async () => {
  await untilBothAnswer();
  const trap = await other.trap('before', POINTS.SqlStore.byName, 'hold');
  const request = cluster.api('GET', '/repos/absent', undefined, {}, other);
  await trap.sprung;
  const stopped = other.kill('SIGTERM');
  await signsOnce(cluster, (view) => view.coordinators.length === 1 && !view.missingCoordinators);
  trap.release();
  await Promise.all([request, stopped]);
  await expectWell(cluster);
  const lastChange = async () => (await cluster.ok('GET', '/changes')).changes[0];
  await until('it is listed as having left', async () => (await lastChange()).condition === 'removed');
  await other.start();
});

test('a missing coordinator is forgotten on request or after a day, and a running one is not', async () => {
  const remove = (address) => cluster.cli('cluster', 'remove-coordinator', address);
  await untilBothAnswer();
  expect((await remove(other.address)).stderr).toContain('is running');
  expect((await remove('127.0.0.1:1')).stderr).toContain('there is no coordinator');
  await other.kill();
  expect(await remove(other.address)).toMatchObject({ code: 0 });
  await expectWell(cluster);

  await other.start();
  await other.kill();
  expect((await cluster.ok('GET', '/cluster')).missingCoordinators).toHaveLength(1);
  await age(25 * 3600_000);
  await expectWell(cluster);
  await other.start();
});

test("a coordinator's trouble with its spool folder or the store shows through the other", async () => {
  const spool = join(cluster.dir, 'spool');
  mkdirSync(spool);
  other.env.TMPDIR = spool;
  await other.restart();
  await untilBothAnswer();
  rmSync(spool, { recursive: true });
  const { view, status, metric, ready } = await signsOnce(cluster, ({ writes }) => writes.why);
  expect(view.writes.state).toBe('partial');
  expect(status.code).toBe(1);
  expect(status.stdout).toContain(`${other.address}: its spool folder (TMPDIR) cannot be written: ENOENT`);
  expect(metric('comitia_coordinator_writable', { coordinator: other.address })).toBe(0);
  expect([ready.status, (await fetch(`http://${other.address}/readyz`)).status]).toEqual([200, 503]);
  mkdirSync(spool);
  await expectWell(cluster);

  // The trap springs once, and a heartbeat's check of the store may get to it first.
  await until('its failed query shows', async () => {
    await other.trap('before', POINTS.SqlStore.ping, 'fail', { code: 'unavailable' });
    return (await cluster.ok('GET', '/cluster')).coordinators[1].storeProblem === 'injected fault';
  });
});

test('while the store takes no writes, both coordinators say so, and neither is missing', async () => {
  const readOnly = (value) => pair.postgres.configure({ default_transaction_read_only: value });
  await untilBothAnswer();
  const store = await openStore(cluster.store);
  await readOnly('on');
  const { view, status, ready, readyForReads } = await signsOnce(cluster, ({ writes }) => writes.state === 'refused');
  expect(view.coordinators).toHaveLength(2);
  expect(view.missingCoordinators).toBeUndefined();
  expect(status.code).toBe(1);
  expect(ready).toEqual({ status: 503, why: expect.stringContaining('the store takes no writes: it is read-only') });
  expect(readyForReads).toBe(200);
  // A coordinator finds the others although its own heartbeat fails.
  const listed = await store.members.heartbeat('127.0.0.1:1').finally(() => store.close());
  expect(listed).toEqual(view.coordinators.map(({ address }) => address).sort());
  await readOnly('off');
  await expectWell(cluster);
});
