import { rmSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { headsOnDisks, MAIN } from './helpers/commands.js';

const REFUSAL = 'This is a Comitia replica.';

let cluster;
let seed;
let refs;
beforeAll(async () => {
  cluster = await Cluster.start();
  seed = await cluster.seed();
  await seed.client.git('push', '-q', 'origin', 'main~1:refs/heads/a');
  refs = { [MAIN]: seed.commits[1], 'refs/heads/a': seed.commits[0] };
});
afterAll(() => cluster?.stop());

const expectRefusal = ({ code, stderr }) => {
  expect(stderr).toContain(REFUSAL);
  expect(code).not.toBe(0);
};

test.each([
  'update-ref refs/heads/main main~1',
  'update-ref -d refs/heads/a',
  'branch new',
  'branch -D a',
  'branch -m a b',
  'tag v1',
  'notes add -m text',
  'fetch . main:fetched',
])('git %s by hand inside a replica is refused', async (line) => {
  const [replica] = await cluster.settled(seed.name);
  expectRefusal(await replica.try(...line.split(' ')));
  expect(await replica.refs()).toEqual(refs);
});

test("a push to a replica's folder is refused", async () => {
  const [replica] = await cluster.settled(seed.name);
  expectRefusal(await seed.client.try('push', replica.dir, 'main:pushed'));
  await expectOnEveryDisk(cluster, seed.name, refs);
});

test('the command that the refusal names makes the change', async () => {
  const { name, commits } = await cluster.seed();
  const [replica] = await cluster.settled(name);
  const [, advice] = /comitia (git \S+ --) GIT-ARGUMENTS/.exec((await replica.try('branch', 'new')).stderr);
  expect(await cluster.cli(...advice.split(' '), 'branch', 'new')).toMatchObject({ code: 0 });
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/heads/new': commits[1] });
});

test('a replica that repair has made anew is guarded too', async () => {
  const [replica] = await cluster.settled(seed.name);
  await cluster.nodes[0].kill();
  rmSync(replica.dir, { recursive: true });
  await revive(cluster);
  await expectOnEveryDisk(cluster, seed.name, refs);
  expectRefusal(await replica.try('branch', 'new'));
});

test.each(['branch -c a copy', 'symbolic-ref HEAD refs/heads/a'])(
  'git %s, which Git may do without asking the hook, is undone by repair',
  async (line) => {
    const [replica] = await cluster.settled(seed.name);
    await replica.tamper(...line.split(' '));
    await expectOnEveryDisk(cluster, seed.name, refs);
    expect(await headsOnDisks(cluster, seed.name)).toEqual([MAIN, MAIN, MAIN]);
  },
);
