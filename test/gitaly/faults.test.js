import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { utimesSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { bytes, Gitaly, joined, outcomeOf, packet, pushBody, repositoryOf, WITH_GRPC } from './client.js';

const MAIN = 'refs/heads/main';
const DECIDE = POINTS.SqlStore.decide;

let cluster;
let gitaly;
beforeAll(async () => {
  cluster = await Cluster.start({ args: WITH_GRPC });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
});
afterEach(() => revive(cluster));
afterAll(() => {
  gitaly?.close();
  return cluster?.stop();
});

const writeMain = (name, oid) =>
  gitaly.call('WriteRef', { repository: repositoryOf(name), ref: bytes(MAIN), revision: bytes(oid) });
const post = (name, data) => gitaly.call('PostReceivePack', [{ repository: repositoryOf(name), gl_id: 'u' }, { data }]);
const deletion = (name) => ({
  repository: repositoryOf(name),
  updates: [{ reference: bytes(MAIN), new_object_id: bytes(ZERO) }],
});

test('without a quorum every write is UNAVAILABLE and not applied, and reads go on', async () => {
  const { name, client, commits } = await cluster.seed();
  const repository = repositoryOf(name);
  await client.commit('three');
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));

  expect(await writeMain(name, commits[0])).toMatchObject({
    code: 'UNAVAILABLE',
    message: expect.stringContaining('no quorum'),
  });
  for (const [method, request] of [
    ['UpdateReferences', deletion(name)],
    ['DeleteRefs', { repository, refs: [bytes(MAIN)] }],
    ['RemoveRepository', { repository }],
    ['CreateRepository', { repository: repositoryOf('new') }],
    ['InfoRefsReceivePack', { repository }],
    ['SSHReceivePack', { repository, gl_id: 'u' }],
  ]) {
    expect(await gitaly.code(method, request), method).toBe('UNAVAILABLE');
  }
  const pushed = await post(name, await pushBody(client, MAIN, commits[1]));
  expect([pushed.code, joined(pushed, 'data')]).toEqual([
    'UNAVAILABLE',
    expect.stringContaining(`ng ${MAIN} no quorum`),
  ]);

  expect(await gitaly.ok('RefExists', { repository, ref: bytes(MAIN) })).toEqual({ value: true });
  expect((await gitaly.ok('ServerInfo', {})).storage_statuses).toMatchObject([{ readable: true, writeable: false }]);
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
});

test('a store that refuses the decision makes a write UNAVAILABLE', async () => {
  const { name, commits } = await cluster.seed();
  await cluster.coordinator.trap('before', POINTS.Sqlite.updateThenInsert, 'fail', { code: 'unavailable' });
  expect((await writeMain(name, commits[0])).code).toBe('UNAVAILABLE');
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
});

test.each(['WriteRef', 'PostReceivePack'])('%s is UNKNOWN if the store decides and falls silent', async (method) => {
  const { name, client, commits } = await cluster.seed();
  const next = method === 'WriteRef' ? commits[0] : await client.commit('three');
  await cluster.coordinator.trap('after', DECIDE, 'fail', { code: 'outcome_unknown' });
  for (let lookUp = 0; lookUp < 5; lookUp++) await cluster.coordinator.trap('before', POINTS.SqlStore.roundAt, 'fail');
  const outcome = method === 'WriteRef' ? writeMain(name, next) : post(name, await pushBody(client, MAIN, commits[1]));
  expect((await outcome).code).toBe('UNKNOWN');
  await expectOnEveryDisk(cluster, name, { [MAIN]: next });
});

test('UpdateReferences applies nothing if the connection breaks before the last message', async () => {
  const { name, commits } = await cluster.seed();
  const [host, port] = cluster.coordinator.grpcAddress.split(':');
  const links = [];
  const relay = createServer((near) => {
    const far = connect(port, host);
    links.push(near, far);
    for (const socket of links) socket.on('error', () => {});
    near.pipe(far).pipe(near);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  const relayed = new Gitaly(`127.0.0.1:${relay.address().port}`);

  const stream = relayed.open('UpdateReferences');
  await new Promise((sent) => stream.write(deletion(name), sent));
  // A later call on the same connection shows that the server has the message.
  await relayed.ok('ServerInfo', {});
  for (const socket of links) socket.destroy();
  expect((await outcomeOf(stream)).code).not.toBe('OK');
  relayed.close();
  relay.close();

  // This write queues behind the broken one, had that been taken.
  const marker = { repository: repositoryOf(name), ref: bytes('refs/tags/after'), revision: bytes(commits[0]) };
  await gitaly.ok('WriteRef', marker);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/tags/after': commits[0] });
});

test('a push that is cancelled in the middle of its pack leaves nothing behind', async () => {
  const { name, client, commits } = await cluster.seed();
  await client.commit(randomBytes(5_000_000));
  const { sprung } = await cluster.coordinator.trap('before', POINTS.Spool.read, 'watch');
  const stream = gitaly.open('PostReceivePack');
  stream.write({ repository: repositoryOf(name), gl_id: 'u' });
  const body = await pushBody(client, MAIN, commits[1]);
  for (const at of [0, 1_500_000, 3_000_000]) stream.write({ data: body.subarray(at, at + 1_500_000) });
  await sprung;
  stream.cancel();
  await cluster.tidy();
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
});

describe('a coordinator with its own storage name, and little patience', () => {
  let coordinator;
  let impatient;
  let large;
  beforeAll(async () => {
    // On a busy machine, Git could pause in this push for longer than the impatient coordinator allows.
    const { name, client } = await cluster.seed();
    const size = 16 * 2 ** 20;
    large = { name, size, commit: await client.commit(randomBytes(size)) };
    await client.git('-c', 'core.compression=0', 'push', '-q', 'origin', 'main');
    await cluster.settled(name);
    await cluster.coordinator.kill();
    const patience = ['--idle-timeout', '2s', '--client-wait', '5s'];
    coordinator = await cluster.startCoordinator([...WITH_GRPC, '--gitaly-storage', 'east', ...patience]);
    cluster.coordinator = coordinator;
    impatient = new Gitaly(coordinator.grpcAddress);
  });
  afterAll(() => impatient?.close());

  test('ends streams whose client has fallen silent', async () => {
    const { name, client, commits } = await cluster.seed();
    const first = { ...deletion(name), repository: repositoryOf(name, 'east'), gl_id: 'u' };
    await client.commit('three');
    const half = (await pushBody(client, MAIN, commits[1])).subarray(0, -30);
    const silentAfter = async (method, ...requests) => {
      const stream = impatient.open(method);
      for (const request of requests) stream.write(request);
      return (await outcomeOf(stream)).code;
    };
    const codes = await Promise.all([
      silentAfter('UpdateReferences'),
      silentAfter('UpdateReferences', first),
      silentAfter('SSHUploadPack', first),
      silentAfter('SSHUploadPack', { ...first, git_protocol: 'version=2' }),
      silentAfter('SSHReceivePack', first),
      silentAfter('PostReceivePack', first, { data: half }),
    ]);
    expect(codes).toEqual(Array(6).fill('DEADLINE_EXCEEDED'));
    expect(await impatient.code('RepositoryExists', { repository: repositoryOf(name) })).toBe('INVALID_ARGUMENT');
    await cluster.tidy();
    expect(await cluster.refs(name)).toEqual({ [MAIN]: commits[1] });
  });

  test('waits longer for an SSH client that works by itself, as in its pre-push hook', async () => {
    const { name, client, commits } = await cluster.seed();
    const commit = await client.commit('three');
    const body = await pushBody(client, MAIN, commits[1]);
    const first = { repository: repositoryOf(name, 'east'), gl_id: 'u', git_protocol: 'version=2' };
    const [push, fetch] = ['SSHReceivePack', 'SSHUploadPack'].map((method) => impatient.open(method));
    for (const stream of [push, fetch]) stream.write(first);
    await Promise.all([once(push, 'readable'), once(fetch, 'readable')]);
    // A stream that began later runs into --idle-timeout meanwhile.
    expect((await outcomeOf(impatient.open('UpdateReferences'))).code).toBe('DEADLINE_EXCEEDED');
    const outcomes = await Promise.all([push.end({ stdin: body }), fetch.end({ stdin: bytes('0000') })].map(outcomeOf));
    expect(outcomes.map(({ code }) => code)).toEqual(['OK', 'OK']);
    expect(await cluster.refs(name)).toEqual({ [MAIN]: commit });
  });

  test('does not run ahead of a client that has stopped reading', async () => {
    const { name, commit, size } = large;
    const seen = coordinator.logs.length;
    const stream = impatient.open('SSHUploadPack');
    stream.write({ repository: repositoryOf(name, 'east') });
    stream.write({ stdin: bytes(`${packet(`want ${commit} side-band-64k\n`)}0000${packet('done\n')}`) });
    // This library holds a stream back only once it has begun to read it.
    await once(stream, 'readable');
    await until('the server has given up', () =>
      coordinator.logs.slice(seen).some(({ msg }) => msg === 'stream is idle'),
    );
    const outcome = await outcomeOf(stream);
    expect(outcome.code).toBe('DEADLINE_EXCEEDED');
    expect(joined(outcome, 'stdout').length).toBeLessThan(size / 2);
  });

  test('finishes a write under way when it is told to stop, and ends a health watch', async () => {
    const { name } = await cluster.seed();
    const watch = impatient.open('Watch', '');
    watch.end({ service: '' });
    const watched = outcomeOf(watch);
    await once(watch, 'data');
    const { sprung, release } = await coordinator.trap('before', DECIDE, 'hold');
    const write = impatient.code('UpdateReferences', { ...deletion(name), repository: repositoryOf(name, 'east') });
    await sprung;

    const exited = coordinator.kill('SIGTERM');
    expect((await watched).responses).toEqual([{ status: 'SERVING' }, { status: 'NOT_SERVING' }]);
    release();
    expect(await write).toBe('OK');
    expect(await exited).toEqual([0, null]);
    await revive(cluster);
    expect(await cluster.refs(name)).toEqual({});
  });
});

test('a revision is not resolved to an old value while a replica replays its journal', async () => {
  // Packing, and the maintenance of other repositories, would spring the trap that is meant for the read.
  const cluster = await Cluster.start({ args: WITH_GRPC });
  const gitaly = new Gitaly(cluster.coordinator.grpcAddress);
  onTestFinished(() => {
    gitaly.close();
    return cluster.stop();
  });
  await cluster.coordinator.trap('before', POINTS.Housekeeping.optimize, 'hold', {
    matching: '"force":false',
  });
  const { name, path, commits } = await cluster.seed();
  const replicas = await cluster.settled(name);
  const trapAll = (...trap) => Promise.all(cluster.nodes.map((node) => node.trap(...trap)));
  await cluster.ok('POST', `${path}/optimize`);
  for (const routine of [POINTS.Maintenance.checkpoint, POINTS.Maintenance.mergePacks]) {
    await Promise.all((await trapAll('before', routine, 'hold')).map((trap) => trap.sprung));
  }
  await gitaly.ok('WriteRef', { repository: repositoryOf(name), ref: bytes(MAIN), revision: bytes(commits[0]) });
  await cluster.settled(name);

  const jobs = await trapAll('before', POINTS.GitSlots.run, 'hold', { matching: '["read",' });
  const copy = { repository: repositoryOf(name), ref: bytes('refs/heads/copy'), revision: bytes('main') };
  const copying = gitaly.ok('WriteRef', copy);
  const reader = await Promise.race(jobs.map((trap, index) => trap.sprung.then(() => index)));
  const node = cluster.nodes[reader];
  const replay = await node.trap('after', POINTS.RefFiles.dropLooseFiles, 'hold');
  // The node takes this for a folder that was restored, and loads the replica again.
  utimesSync(`${replicas[reader].dir}/config`, 1, 1);
  const writing = gitaly.ok('WriteRef', { ...copy, ref: bytes('refs/heads/other'), revision: bytes(commits[0]) });
  await replay.sprung;
  jobs[reader].release();
  await Promise.all([copying, writing]);
  expect(await cluster.refs(name)).toMatchObject({ 'refs/heads/copy': commits[0] });
});
