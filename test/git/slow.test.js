import { randomBytes } from 'node:crypto';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { pino } from 'pino';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { DEFAULT_LIMITS } from '../../dist/common/limits.js';
import { startHttp } from '../../dist/http/server.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, expectReplicas, harmless, nothingLeft, untilRunning } from '../helpers/leftovers.js';
import { until } from '../helpers/wait.js';
import { change } from './helpers/pack.js';
import * as wire from './helpers/wire.js';

const { Exchange, pushBody, rawPush } = wire;
const MAIN = 'refs/heads/main';
const NEW = 'refs/heads/new';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: ['--idle-timeout', '3s'] });
});
afterAll(() => cluster?.stop());

/** Sends half a push, and resolves when the server has dropped it: so the idle timeout has then passed. */
async function stallUntilDropped(name) {
  const { oid, pack } = change({ size: 1000 });
  const exchange = Exchange.post(cluster, name, 'receive-pack');
  await exchange.write(pushBody([[ZERO, oid, 'refs/heads/stalled']], pack.subarray(0, 500)));
  return exchange.answer();
}

test("a request has no time limit, although Node's default is 300 s", async () => {
  const servers = [];
  const note = ({ server }) => servers.push(server);
  subscribe('http.server.request.start', note);
  onTestFinished(() => void unsubscribe('http.server.request.start', note));
  const { address, close } = await startHttp({
    deps: { limits: DEFAULT_LIMITS, forwarding: { drained: async () => {} } },
    monitor: { requestEnded() {} },
    listen: { host: '127.0.0.1', port: 0 },
    tls: {},
    adminTokens: [],
    logger: pino({ level: 'silent' }),
  });
  onTestFinished(close);
  await fetch(`http://127.0.0.1:${address.port}/healthz`);
  expect(servers.map(({ requestTimeout, timeout }) => [requestTimeout, timeout])).toEqual([[0, 60_000]]);
});

test('a push that stalls is dropped, while one that trickles for longer goes on', async () => {
  const { name, commits } = await cluster.seed();
  const { oid, pack } = change({ size: 100_000 });
  const trickle = Exchange.post(cluster, name, 'receive-pack');
  await trickle.write(pushBody([[ZERO, oid, NEW]]));
  let sent = 0;
  let dropped;
  void stallUntilDropped(name).then((answer) => {
    dropped = answer;
  });
  await until('the stalled push is dropped', async () => {
    await trickle.write(pack.subarray(sent, ++sent));
    return dropped;
  });
  expect(dropped).toEqual({ complete: false });
  expect(wire.reportIn((await trickle.end(pack.subarray(sent)).answer()).text)).toEqual(['unpack ok', `ok ${NEW}`]);
  await nothingLeft(cluster);
  await expectReplicas(cluster, name, { [MAIN]: commits[1], [NEW]: oid });
});

describe('keep-alive packets carry a push past the idle timeout', () => {
  test.each([
    ['its pack is indexed', POINTS.Quarantine.lookUp],
    ['its round is held', POINTS.TransactionManager.precommit],
  ])('while %s', async (_, method) => {
    const { name, client } = await cluster.seed();
    const tip = await client.commit(randomBytes(100_000));
    const traps = await Promise.all(cluster.nodes.map((node) => node.trap('before', method, 'hold')));
    const stock = client.try('push', '--quiet', 'origin', 'main');
    await Promise.all(traps.map((trap) => trap.sprung));
    await stallUntilDropped(name);
    for (const trap of traps) trap.release();
    expect(await stock).toMatchObject({ code: 0, stderr: '' });
    await expectReplicas(cluster, name, { [MAIN]: tip });
  });
});

describe('a clone of more than the sockets hold', () => {
  const large = change({ size: 30 * 2 ** 20 });
  const name = 'large';
  beforeAll(async () => {
    await rawPush(cluster, name, [[ZERO, large.oid, MAIN]], large.pack);
  });
  const begin = async (protocol) => {
    const exchange = Exchange.post(cluster, name, 'upload-pack', wire.protocolHeader(protocol));
    await exchange.end(wire.fetchBody(protocol, large.oid)).begun;
    await untilRunning(cluster, 'upload-pack');
    return exchange;
  };

  test.each([0, 2])('leaves nothing if its client hangs up, in protocol v%i', (protocol) =>
    harmless(cluster, name, async () => (await begin(protocol)).hangUp()),
  );

  test('is dropped if its client stops reading, and holds up no push or other clone', async () => {
    const stalled = await begin(2);
    const { oid, pack } = change();
    expect(await rawPush(cluster, name, [[ZERO, oid, NEW]], pack)).toEqual(['unpack ok', `ok ${NEW}`]);
    const clone = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare');
    expect(await clone.refs()).toEqual({ [MAIN]: large.oid, [NEW]: oid });
    // Node gives a socket a second timeout if a write made progress during the first.
    await stallUntilDropped(name);
    await stallUntilDropped(name);
    await nothingLeft(cluster);
    expect((await stalled.answer()).complete).toBe(false);
  });

  test('does not end as if it were complete when its node dies', async () => {
    await cluster.settled(name);
    const exchange = await begin(2);
    await Promise.all(cluster.nodes.map((node) => node.kill()));
    expect((await exchange.answer()).complete).toBe(false);
    await Promise.all(cluster.nodes.map((node) => node.start()));
  });
});

test('none of this left anything behind or logged an error', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});
