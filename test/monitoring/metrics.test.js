import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Activity, viewActivity } from '../../dist/coordinator/telemetry/activity.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { run } from '../helpers/git.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { ALERTS, labelsIn, scrape } from './scrape.js';

let cluster;
let repo;
beforeAll(async () => {
  cluster = await Cluster.start();
  repo = await cluster.seed();
});
afterAll(() => cluster?.stop());

const now = () => scrape(cluster.coordinator);
const write = (name, fields) =>
  cluster.api('POST', `${repo.path}/refs`, { updates: [{ ref: `refs/tags/${name}`, new: 'main', ...fields }] });
const reaches = (name, labels, value) =>
  until(`${name} is ${value}`, async () => (await now()).sum(name, labels) === value);

testNeeding('promtool')('promtool finds no fault in what is served', async () => {
  const { code, stdout, stderr } = await run('promtool', ['check', 'metrics'], { input: (await now()).text });
  expect(code, stdout + stderr).toBe(0);
});

test('every series that an alert selects is served, and the manual lists exactly what is', async () => {
  const { sum, text } = await now();
  const selectors = [...readFileSync(ALERTS, 'utf8').matchAll(/(comitia_\w+)(\{.*?\})?/g)];
  expect(selectors.length).toBeGreaterThan(10);
  for (const [selector, name, labels = ''] of selectors) {
    expect(sum(name), selector).toBeDefined();
    for (const [key, values] of Object.entries(labelsIn(labels)))
      for (const value of values.split('|')) expect(sum(name, { [key]: value }), selector).toBeDefined();
  }
  const manual = readFileSync(new URL('../../docs/monitoring.md', import.meta.url), 'utf8');
  const names = (source, pattern) => Array.from(source.matchAll(pattern), ([, name]) => name).sort();
  expect(names(manual, /^\| `((?:comitia|process)_\w+)`/gm)).toEqual(
    names(text, /^# TYPE ((?!comitia_node_process_)\w+)/gm),
  );
});

test('writes, phases, votes and subtransactions are counted, on the coordinator and on each node', async () => {
  const before = await now();
  await write('one');
  await cluster.settled(repo.name);
  await repo.client.git('push', 'origin', 'main:a', 'main:b', 'main:c');
  await cluster.settled(repo.name);
  expect((await write('one', { old: repo.commits[0] })).status).toBe(409);
  await cluster.settled(repo.name);
  const after = await now();
  const rise = (...series) => after.sum(...series) - (before.sum(...series) ?? 0);
  expect(rise('comitia_writes_total', { outcome: 'committed' })).toBe(2);
  expect(rise('comitia_writes_total', { outcome: 'refused' })).toBe(1);
  expect(rise('comitia_requests_total', { door: 'http', route: 'writeRefs', code: 'conflict' })).toBe(1);
  expect(rise('comitia_transaction_subtransactions_count', { kind: 'round' })).toBe(3);
  expect(rise('comitia_transaction_subtransactions_sum', { kind: 'round' })).toBe(5);
  for (const [phase, count] of Object.entries({ vote: 3, precommit: 2, decide: 2, commit: 2 }))
    expect(rise('comitia_phase_duration_seconds_count', { phase })).toBe(count);
  for (const { name: node } of cluster.nodes) {
    expect(rise('comitia_votes_total', { node, result: 'agreed' })).toBe(3);
    expect(rise('comitia_node_call_duration_seconds_count', { node, method: 'commit' })).toBe(2);
    expect(after.sum('comitia_node_disk_free_bytes', { node })).toBeGreaterThan(0);
    expect(after.sum('comitia_node_process_resident_memory_bytes', { node })).toBeGreaterThan(0);
  }

  const { transactions } = await cluster.ok('GET', '/transactions?limit=2');
  expect(transactions).toMatchObject([
    { repo: repo.name, outcome: 'unchanged', writes: [{ type: 'refs', actor: { name: 'admin' } }] },
    { outcome: 'committed', writes: [{ type: 'push' }], subtransactionCount: 3, subtransactions: [{ index: 0 }] },
  ]);
  expect(await cluster.ok('GET', '/transactions?repoId=none')).toEqual({ transactions: [] });
  const all = after.sum('comitia_writes_total');
  await until('the activity has every write', async () => {
    const { seconds } = await cluster.ok('GET', '/activity');
    return seconds.reduce((total, { writes }) => total + writes, 0) === all;
  });
});

test('any token may scrape, and nothing that a client names becomes a label', async () => {
  const { token } = await cluster.ok('POST', '/tokens', { name: 'chosen', role: 'read', repos: [], expiresIn: 60 });
  const { id } = await cluster.ok('GET', repo.path);
  for (const path of ['/chosen', '/chosen.git/info/refs', '/api/v1/repos/chosen', '/chosen%zz'])
    await fetch(cluster.url + path, { headers: { authorization: `Bearer ${token}` } });
  expect((await scrape(cluster.coordinator, token)).text).not.toMatch(new RegExp(`chosen|${repo.name}|${id}`));
});

test('a replica that votes against the quorum is counted', async () => {
  const [replica] = await cluster.settled(repo.name);
  const blob = await replica.git('hash-object', '-w', '--stdin', { input: 'only on one replica' });
  expect((await write('dissent', { new: blob })).status).toBe(404);
  await reaches('comitia_votes_total', { node: 'node-1', result: 'outvoted' }, 1);
  expect((await now()).sum('comitia_votes_total', { result: 'outvoted' })).toBe(1);
  await cluster.settled(repo.name);
});

test('waiting writes and a replica that trails are seen', async () => {
  const slow = await cluster.nodes[0].trap('before', POINTS.TransactionManager.vote, 'hold');
  const store = await cluster.coordinator.trap('after', POINTS.SqlStore.decide, 'hold');
  const writes = [write('first')];
  await store.sprung;
  writes.push(write('second'), write('third'));
  await reaches('comitia_waiting_writes', {}, 2);
  store.release();
  await Promise.all(writes);
  await reaches('comitia_node_lag_rounds', { node: 'node-1' }, 2);
  slow.release();
  await reaches('comitia_node_lag_rounds', {}, 0);
});

test('a node goes, returns behind, and is repaired', async () => {
  const node = { node: 'node-3' };
  const repairs = (await now()).sum('comitia_repairs_total');
  await cluster.nodes[2].kill();
  await reaches('comitia_node_up', node, 0);
  for (const name of ['missed', 'missed-too']) await write(name);
  const { sum } = await now();
  expect(sum('comitia_repositories', { health: 'under_replicated' })).toBe(1);
  expect([sum('comitia_node_git_running', node), sum('comitia_node_git_running')]).toEqual([undefined, 0]);

  const copy = await cluster.coordinator.trap('before', POINTS.NodeLink.call, 'hold', {
    matching: '"copy"',
  });
  await cluster.nodes[2].start();
  await copy.sprung;
  await reaches('comitia_node_lag_generations', node, 2);
  expect((await now()).sum('comitia_repairs_running')).toBe(1);
  copy.release();
  await reaches('comitia_repairs_total', {}, repairs + 1);
  await reaches('comitia_node_stale_replicas', {}, 0);
});

test('a repair that fails is counted, and so is the one that follows', async () => {
  const before = await now();
  await cluster.nodes[2].kill();
  await write('missed-again');
  // A repair tries both peers before it fails.
  for (let peer = 0; peer < 2; peer++)
    await cluster.coordinator.trap('before', POINTS.NodeLink.call, 'fail', {
      matching: '"copy"',
    });
  await cluster.nodes[2].start();
  await reaches('comitia_repair_failures_total', {}, before.sum('comitia_repair_failures_total') + 1);
  await reaches('comitia_repairs_total', {}, before.sum('comitia_repairs_total') + 1);
});

test('a node that returns during a count of the replicas does not pass for caught up', async () => {
  const { coordinator, nodes } = cluster;
  await nodes[2].kill();
  await write('missed-once-more');
  const count = await coordinator.trap('after', POINTS.FreshReads.get, 'hold', { matching: '[""]' });
  const copy = await coordinator.trap('before', POINTS.NodeLink.call, 'hold', {
    matching: '"copy"',
  });
  const view = cluster.ok('GET', '/cluster');
  await count.sprung;
  await nodes[2].start();
  await copy.sprung;
  count.release();
  const { nodes: seen } = await view.finally(copy.release);
  expect(seen[2]).toMatchObject({ healthy: true, staleReplicas: 1 });
  await cluster.settled(repo.name);
});

test('without the store, the rest is still served', async () => {
  await cluster.coordinator.trap('before', POINTS.Deliveries.backlogs, 'fail', { code: 'unavailable' });
  const { sum } = await now();
  expect([sum('comitia_store_up'), sum('comitia_repositories'), sum('comitia_node_up')]).toEqual([0, undefined, 3]);
  expect((await now()).sum('comitia_store_up')).toBe(1);
});

test('percentiles over several coordinators are within 5%', () => {
  const [fast, slow] = [new Activity(), new Activity()];
  for (let ms = 1; ms <= 1000; ms++) (ms <= 700 ? fast : slow).note(ms, ms > 990);
  const seconds = [...fast.seconds, ...slow.seconds].map((second) => ({ ...second, time: 5 }));
  const [second] = viewActivity(seconds, 6000).seconds;
  expect(second).toMatchObject({ writes: 1000, failed: 10 });
  expect(Math.abs(second.p50Ms / 500 - 1)).toBeLessThan(0.05);
  expect(Math.abs(second.p99Ms / 990 - 1)).toBeLessThan(0.05);
  expect(viewActivity(seconds, 400_000).seconds).toEqual([]);
});
