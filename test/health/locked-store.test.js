import Database from 'libsql';
import { expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { expectWell, signsOnce } from './signs.js';

test('an SQLite store that another program keeps locked is shown before any write, and recovers', async ({
  onTestFinished,
}) => {
  const cluster = await Cluster.start({ nodes: 1 });
  onTestFinished(() => cluster.stop());
  const { name, client, commits } = await cluster.seed();
  const rival = new Database(cluster.store);
  onTestFinished(() => rival.close());
  rival.exec('pragma busy_timeout = 10000; begin immediate');
  const cause = 'the store takes no writes: database is locked';
  const { status, ready, readyForReads } = await signsOnce(cluster, (view) => view.storeProblem === cause);
  expect([status.code, ready.status, readyForReads]).toEqual([1, 503, 200]);
  expect((await client.try('push', 'origin', 'main:other')).stderr).toContain(cause);
  expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': commits[1] });
  rival.exec('rollback');
  await expectWell(cluster);
  await client.git('push', 'origin', 'main:other');
});
