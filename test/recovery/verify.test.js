import { randomBytes } from 'node:crypto';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { damagePack, MAIN, setAside, untilOnDisk } from './harness.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
beforeEach(() => revive(cluster));
afterAll(() => cluster.stop());

/** With a blob so large that damage in the middle of a pack hits it, and no commit or tree. */
async function seed() {
  const { name, path, client, commits } = await cluster.seed();
  const tip = await client.commit(randomBytes(200_000), 'large');
  await client.git('push', '-q', 'origin', 'main');
  const { id } = await cluster.ok('GET', path);
  return { id, name, path, tip, commits, replicas: await cluster.settled(name) };
}

const isSound = async (replica) => (await replica.try('fsck', '--no-dangling')).code === 0;

test('sound replicas are left alone', async () => {
  const { id, name } = await seed();
  expect(await cluster.cli('repo', 'verify', name)).toMatchObject({
    code: 0,
    stdout: `${name}: 3 of 3 replicas sound.\n`,
  });
  expect(cluster.nodes.flatMap((node) => setAside(node, id))).toEqual([]);
});

function removeFile(suffix) {
  return ({ dir }) => {
    const folder = join(dir, 'objects/pack');
    rmSync(
      join(
        folder,
        readdirSync(folder).find((file) => file.endsWith(suffix)),
      ),
    );
  };
}

test.each([
  ['a flipped byte', damagePack, [0]],
  ['a flipped byte on two nodes', damagePack, [0, 1]],
  ['a lost pack', removeFile('.pack'), [1]],
  ['a lost index', removeFile('.idx'), [2]],
])('repo verify finds %s, and has the replica replaced from a peer', async (_, damage, victims) => {
  const { id, name, tip, replicas } = await seed();
  for (const index of victims) {
    damage(replicas[index]);
    expect(await isSound(replicas[index])).toBe(false);
  }
  const { code, stdout } = await cluster.cli('repo', 'verify', name, '--json');
  const expected = victims.map((index) => ({ node: cluster.nodes[index].name, repaired: true }));
  expect([code, JSON.parse(stdout).findings], stdout).toMatchObject([0, expected]);
  for (const index of victims) {
    expect(await isSound(replicas[index])).toBe(true);
    expect(setAside(cluster.nodes[index], id)).toHaveLength(1);
  }
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

test('a damaged replica is kept while no sound one can be reached', async () => {
  const { id, name, tip, replicas } = await seed();
  damagePack(replicas[0]);
  damagePack(replicas[1]);
  await cluster.nodes[2].kill();
  const { code, stdout } = await cluster.cli('repo', 'verify', name);
  expect([code, stdout]).toEqual([1, expect.stringContaining('0 of 3 replicas sound')]);
  expect(cluster.nodes.flatMap((node) => setAside(node, id))).toEqual([]);
  expect(await cluster.refs(name)).toEqual({ [MAIN]: tip });

  await revive(cluster);
  expect((await cluster.cli('repo', 'verify', name)).code).toBe(0);
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

// Git sends a stored blob on without reading it, so only the client can notice.
test('a clone that is sent a damaged blob fails, and succeeds after repo verify', async () => {
  const { name, tip, replicas } = await seed();
  damagePack(replicas[0]);
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
  await expect(Repo.clone(cluster.dir, cluster.gitUrl(name))).rejects.toThrow(/bad object|corrupt/);
  await revive(cluster);
  expect((await cluster.cli('repo', 'verify', name)).code).toBe(0);
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
  expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('rev-parse', 'HEAD')).toBe(tip);
});

test('a clone that meets a damaged commit brings the verification forward', async () => {
  const { name, tip, replicas } = await seed();
  // Within the first object.
  damagePack(replicas[0], 60);
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill()));
  // The sound replicas are to be back by the time that it looks.
  const claim = await cluster.coordinator.trap('before', POINTS.StoreMaintenance.claimVerification, 'hold');
  await claim.sprung;
  await expect(Repo.clone(cluster.dir, cluster.gitUrl(name))).rejects.toThrow();
  await revive(cluster);
  claim.release();
  await until('it is replaced', () => isSound(replicas[0]));
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});

test('the background finds a damaged pack, and a ref that was moved by hand', async () => {
  const { name, tip, commits, replicas } = await seed();
  await cluster.coordinator.kill();
  damagePack(replicas[0]);
  await replicas[1].tamper('update-ref', MAIN, commits[0]);
  cluster.coordinator = await cluster.startCoordinator(['--verify-interval', '1s']);
  await until('it is replaced', () => isSound(replicas[0]));
  await untilOnDisk(replicas[1], MAIN, tip);
  await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
});
