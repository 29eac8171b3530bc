import { expect, onTestFinished } from 'vitest';
import { decide } from '../../dist/coordinator/write/decision.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { create, decisionAfter, open } from './harness.js';

const test = testNeeding('postgres');
const MAIN = 'refs/heads/main';

/** The URL names the standby first. */
async function startPair() {
  const primary = await Postgres.start();
  onTestFinished(() => primary.stop());
  const direct = await primary.database();
  const standby = await primary.startStandby();
  onTestFinished(() => standby.stop());
  const url = `${direct.replace('@', `@127.0.0.1:${standby.port},`)}?target_session_attrs=read-write`;
  return { primary, standby, url, direct };
}

test('a coordinator follows a failover, and says why while there is no primary', async () => {
  const { primary, standby, url } = await startPair();
  const cluster = await Cluster.start({ nodes: 1, store: url });
  onTestFinished(() => cluster.stop());
  const { name, path, commits } = await cluster.seed();
  const swap = () =>
    cluster.api('POST', `${path}/refs`, { updates: [{ ref: MAIN, old: commits[1], new: commits[0] }] });
  await primary.kill();
  const { status, body } = await swap();
  expect(status).toBe(503);
  expect(body.error.message).toContain(`no host is the primary. 127.0.0.1:${standby.port}: it is a standby`);
  await standby.promote();
  expect((await swap()).status).toBe(200);
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[0] });
});

test('a frozen primary is left for the promoted standby, and is not used when it wakes', async () => {
  const { primary, standby, url, direct } = await startPair();
  const store = await open(url);
  const record = await create(store, 'r');
  primary.freeze();
  // The decision takes the open connection, so it is really sent. The read waits for a new one.
  const decision = decide(store, decisionAfter(record, 0));
  await new Promise(setImmediate);
  const read = store.byId('r');
  await standby.promote();
  expect(await read).toMatchObject({ generation: 1 });
  // The former primary may still commit it, and show it to a reader.
  expect((await decision).kind).toBe('unknown');
  expect(store.era).toBe(1);
  expect(await store.decide(decisionAfter(await store.byId('r'), 1))).toEqual({ kind: 'decided' });

  primary.thaw();
  await until('the former primary answers', () => primary.query(direct, 'select'));
  const reversed = await open(`${direct.replace(/\/store/, `,127.0.0.1:${standby.port}$&`)}`);
  expect((await reversed.byId('r')).generation).toBe(2);
  await standby.kill();
  await expect(store.byId('r')).rejects.toThrow('it is a former primary');

  // Once the other host is a standby again, the older timeline is what the operator has chosen.
  standby.write('data/standby.signal', '');
  await standby.start();
  expect(await store.byId('r')).toMatchObject({ generation: 1 });
  expect(store.era).toBe(2);
});
