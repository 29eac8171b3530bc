import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';

let cluster;

beforeAll(async () => {
  cluster = await Cluster.start({
    nodeEnv: (index) => ({ COMITIA_ZONE: `zone-${index}` }),
    args: ['--zone', 'zone-1'],
  });
});
afterAll(() => cluster?.stop());

/** Returns a function that gives the names of the nodes that have reached the point since. */
async function watch(point, matching) {
  const reached = [];
  for (const node of cluster.nodes) {
    const { sprung } = await node.trap('before', point, 'watch', { matching });
    void sprung.then(() => reached.push(node.name));
  }
  // A node reports in order, so any earlier report has arrived once it has answered this.
  return () => Promise.all(cluster.nodes.map((node) => node.isRunning && node.peakMemory())).then(() => reached);
}

test("listings follow the coordinator's writes without asking a node, and match Git's own", async () => {
  const { name, path, client, commits } = await cluster.seed();
  const compare = async (url = 'origin') => {
    const [replica] = await cluster.settled(name);
    for (const version of [0, 2]) {
      const args = ['-c', `protocol.version=${version}`, 'ls-remote', '--symref'];
      const listed = await client.git(...args, url);
      await until("Git's files have the refs", async () => listed === (await client.git(...args, replica.dir)));
    }
  };
  await client.git('tag', '-a', '-m', 'Tag', 'annotated');
  await client.git('push', 'origin', 'annotated');
  await compare();
  const asked = await watch(POINTS.RefTable.under);
  await client.git('push', 'origin', `${commits[0]}:refs/heads/other`, 'annotated:refs/tags/again');
  await client.git('push', 'origin', ':refs/tags/annotated');
  await cluster.ok('PATCH', path, { defaultBranch: 'other' });
  await compare();
  expect(Object.keys(await cluster.refs(name))).toEqual(['refs/heads/main', 'refs/heads/other', 'refs/tags/again']);
  expect(await asked()).toEqual([]);

  // Only a node knows what a new tag points at.
  await client.git('tag', '-a', '-m', 'Tag', 'newer', commits[0]);
  await client.git('push', 'origin', 'newer');
  await compare();
  expect(await asked()).toHaveLength(1);
  await cluster.ok('DELETE', path);
  expect((await client.try('ls-remote', 'origin')).stderr).toContain('there is no repository');
});

test('a coordinator reads in its zone, and elsewhere while that node is down', async () => {
  const { name, path, client } = await cluster.seed();
  const served = await watch(POINTS.TransactionManager.read, (await cluster.listed(name)).id);
  for (let read = 0; read < 6; read++) {
    await client.commit(`change ${read}`);
    await client.git('push', 'origin', 'main');
    await until('every replica has it', async () =>
      (await cluster.listed(name)).replicas.every(({ state }) => state === 'current'),
    );
    await cluster.ok('GET', `${path}/commits`);
  }
  expect(await served()).toEqual(['node-2']);
  await cluster.nodes[1].kill();
  await Repo.clone(cluster.dir, cluster.gitUrl(name));
  expect((await served()).length).toBeGreaterThan(1);
  await cluster.nodes[1].start();
});

test('the metrics count the listings that come from memory', async () => {
  const { client } = await cluster.seed();
  const counts = async () => {
    const { sum } = await scrape(cluster.coordinator);
    return ['lookups_total', 'hits_total', 'bytes'].map((name) => sum(`comitia_ref_cache_${name}`));
  };
  await client.git('ls-remote', 'origin');
  const [lookups, hits] = await counts();
  await client.git('ls-remote', 'origin');
  expect(await counts()).toEqual([lookups + 1, hits + 1, expect.toSatisfy((bytes) => bytes > 0)]);
});

test('a coordinator warns if no node is in its zone', async () => {
  const warning = () => cluster.coordinator.logs.find(({ msg }) => msg.endsWith('check --zone'));
  expect(warning()).toBeUndefined();
  cluster.nodes[1].env.COMITIA_ZONE = 'elsewhere';
  await cluster.nodes[1].restart();
  expect(await until('it warns', warning)).toMatchObject({ zone: 'zone-1', zones: ['zone-0', 'elsewhere', 'zone-2'] });
});
