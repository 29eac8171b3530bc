import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster.stop());

const keyed = async (key, method, path, body) => {
  const { status, body: answer } = await cluster.api(method, path, body, { 'idempotency-key': key });
  return { status, body: answer };
};
const create = (ref) => ({ updates: [{ ref, old: ZERO, new: 'main' }] });

describe('idempotency keys', () => {
  test('a write applies once, however often and however concurrently it is sent', async () => {
    const { path } = await cluster.seed();
    const answers = await Promise.all(
      Array.from({ length: 8 }, () => keyed('once', 'POST', `${path}/refs`, create('refs/heads/x'))),
    );
    expect(answers).toEqual(
      Array(8).fill({ status: 200, body: { transaction: answers[0].body.transaction, generation: 3 } }),
    );
    const reordered =
      '{ "updates": [{"new": "main", "old": "0000000000000000000000000000000000000000", "ref": "refs/heads/x"}] }';
    expect(await keyed('once', 'POST', `${path}/refs`, reordered)).toEqual(answers[0]);
    expect((await cluster.ok('GET', path)).generation).toBe(3);
  });

  test('another request under the same key is refused', async () => {
    const [{ path }, other] = [await cluster.seed(), await cluster.seed()];
    await keyed('taken', 'POST', `${path}/refs`, create('refs/heads/x'));
    for (const request of [
      ['POST', `${path}/refs`, create('refs/heads/y')],
      ['POST', `${other.path}/refs`, create('refs/heads/x')],
      ['DELETE', path],
    ]) {
      expect(await keyed('taken', ...request)).toMatchObject({
        status: 422,
        body: { error: { code: 'idempotency_mismatch' } },
      });
    }
    expect((await keyed('k'.repeat(256), 'DELETE', path)).status).toBe(400);
  });

  test('a refusal, and a write that changed nothing, are repeated even once they would apply', async () => {
    const { name, path, commits } = await cluster.seed();
    const requests = [
      ['refused', 'POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', old: commits[0], new: commits[1] }] }],
      ['unchanged', 'POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', new: commits[1] }] }],
      ['absent', 'DELETE', '/repos/later'],
    ];
    const sendAll = () => Promise.all(requests.map((request) => keyed(...request)));
    const first = await sendAll();
    expect(first.map(({ status }) => status)).toEqual([409, 200, 404]);
    await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/main', new: commits[0] }] });
    await cluster.ok('POST', '/repos', { name: 'later' });
    expect(await sendAll()).toEqual(first);
    expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': commits[0] });
  });

  test('creating, renaming and deleting answer as they did the first time, also after a restart', async () => {
    const requests = [
      ['create', 'POST', '/repos', { name: 'keyed' }],
      ['rename', 'PATCH', '/repos/keyed', { name: 'rekeyed' }],
      ['delete', 'DELETE', '/repos/rekeyed'],
    ];
    const first = [];
    for (const request of requests) first.push(await keyed(...request));
    expect(first.map(({ status }) => status)).toEqual([201, 200, 200]);
    await cluster.coordinator.restart();
    for (const [index, request] of requests.entries()) expect(await keyed(...request)).toEqual(first[index]);
    expect((await cluster.ok('GET', '/repos?prefix=keyed')).repos).toEqual([]);
  });

  test.each(['before', 'after'])('a retry settles a write whose coordinator died %s the decision', async (at) => {
    const { path } = await cluster.seed();
    const send = () => keyed(`died-${at}`, 'POST', `${path}/refs`, create('refs/heads/x'));
    await cluster.coordinator.trap(at, POINTS.SqlStore.decide, 'kill');
    await expect(send()).rejects.toThrow();
    await cluster.coordinator.restart();
    expect(await send()).toMatchObject({ status: 200, body: { generation: 3 } });
  });

  test('a 503 is not repeated', async () => {
    const { path } = await cluster.seed();
    const send = () => keyed('outage', 'POST', `${path}/refs`, create('refs/heads/x'));
    await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
    expect((await send()).status).toBe(503);
    await revive(cluster);
    expect((await send()).status).toBe(200);
  });
});

describe('the log', () => {
  test('has one entry for each write that changed something', async () => {
    const { path, commits } = await cluster.seed();
    await cluster.ok('POST', `${path}/refs`, {
      updates: [
        { ref: 'refs/heads/main', new: commits[0] },
        { ref: 'refs/heads/absent', new: ZERO },
      ],
    });
    await cluster.api('POST', `${path}/refs`, create('refs/heads/main'));
    const { id } = await cluster.ok('PATCH', path, { defaultBranch: 'next' });
    const common = {
      repoId: id,
      index: 0,
      actor: { tokenId: 'admin', name: 'admin' },
      time: expect.stringMatching(/^\d{4}-.*Z$/),
    };
    const first = await cluster.ok('GET', `${path}/log?limit=2`);
    const second = await cluster.ok('GET', `${path}/log?limit=2&cursor=${first.next}`);
    expect([...first.entries, ...second.entries]).toEqual([
      {
        ...common,
        generation: 1,
        type: 'create',
        updates: [],
        name: path.split('/')[2],
        defaultBranch: 'main',
        replicas: ['node-1', 'node-2', 'node-3'],
      },
      { ...common, generation: 2, type: 'push', updates: [{ ref: 'refs/heads/main', old: ZERO, new: commits[1] }] },
      {
        ...common,
        generation: 3,
        type: 'refs',
        updates: [{ ref: 'refs/heads/main', old: commits[1], new: commits[0] }],
      },
      { ...common, generation: 4, type: 'head', updates: [], defaultBranch: 'next' },
    ]);
    expect(second.next).toBeUndefined();
  });

  test('waits for the next entry, or gives an empty page', async () => {
    const { path } = await cluster.seed();
    expect(await cluster.ok('GET', `${path}/log?after=2&wait=0.1`)).toEqual({ entries: [] });
    const { sprung } = await cluster.coordinator.trap('before', POINTS.SqlStore.log, 'watch');
    const waiting = cluster.ok('GET', `${path}/log?after=2&wait=100`);
    await sprung;
    await cluster.ok('POST', `${path}/refs`, create('refs/heads/x'));
    expect((await waiting).entries).toMatchObject([{ generation: 3 }]);
  });

  test('says so when entries have expired, and a replica from before them is still repaired', async () => {
    const { name, path, commits } = await cluster.seed();
    await cluster.nodes[0].kill();
    await cluster.ok('POST', `${path}/refs`, create('refs/heads/x'));
    await cluster.coordinator.kill();
    cluster.coordinator = await cluster.startCoordinator(['--retention', '1s']);
    const expired = () => cluster.api('GET', `${path}/log?after=2`).then(({ status, body }) => status === 410 && body);
    expect((await until('the entries have expired', expired)).error.code).toBe('log_gap');
    expect(await cluster.ok('GET', `${path}/log?after=3`)).toEqual({ entries: [] });
    await revive(cluster);
    const [replica] = await cluster.settled(name);
    expect(await replica.refs()).toEqual({ 'refs/heads/main': commits[1], 'refs/heads/x': commits[1] });
  });
});
