import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { until } from '../helpers/wait.js';

const MAIN = 'refs/heads/main';
const DROP = { dropUnreachable: true };
const EVERYWHERE = [true, true, true];
const NOWHERE = [false, false, false];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 4 });
});
beforeEach(() => revive(cluster));
afterAll(() => cluster?.stop());

const holders = async (name, oid) => Promise.all((await cluster.settled(name)).map((replica) => replica.has(oid)));
const nodeOf = (replica) => cluster.nodes.find(({ dir }) => replica.dir.startsWith(`${dir}/`));

/** A packed repository, with a bitmap, in which only the log still names the commit `lost`. */
async function forcedBack() {
  const seeded = await cluster.seed();
  const { name, path, client, commits } = seeded;
  const lost = await client.commit(`a secret of ${name}`, 'secret');
  await client.git('push', 'origin', 'main');
  await client.git('push', '--force', 'origin', `${commits[1]}:${MAIN}`);
  await cluster.ok('POST', `${path}/optimize`);
  const replicas = await cluster.settled(name);
  const spare = cluster.nodes.find((node) => !replicas.map(nodeOf).includes(node));
  return { ...seeded, lost, replicas, spare };
}

async function refill(name, replica) {
  rmSync(replica.dir, { recursive: true });
  await cluster.settled(name);
}

/** Drains a node until this repository has left it. */
async function move(path, { name }) {
  await cluster.ok('PATCH', `/cluster/nodes/${name}`, { state: 'draining' });
  await until('the replica has moved', async () =>
    (await cluster.ok('GET', path)).replicas.every(({ node }) => node !== name),
  );
  await cluster.ok('PATCH', `/cluster/nodes/${name}`, { state: 'active' });
}

/** Removes the pack that holds what no ref reaches, and has the node forget it. */
async function loseUnreachable(replica) {
  const folder = join(replica.dir, 'objects/pack');
  const files = readdirSync(folder);
  const kept = files.find((file) => file.endsWith('.bitmap')).replace('bitmap', '');
  for (const file of files) if (!file.startsWith(kept)) rmSync(join(folder, file));
  await nodeOf(replica).restart();
}

test('a replica that moves takes along what undo needs', async () => {
  const { name, path, lost, replicas } = await forcedBack();
  await move(path, nodeOf(replicas[0]));
  expect(await holders(name, lost)).toEqual(EVERYWHERE);
});

test('a move that began before a drop does not bring the objects to the new replica', async () => {
  const { name, path, lost, replicas, spare } = await forcedBack();
  // Without a bitmap, any way of copying sends the unreachable objects.
  for (const { dir } of replicas) {
    const folder = join(dir, 'objects/pack');
    for (const file of readdirSync(folder)) if (file.endsWith('.bitmap')) rmSync(join(folder, file));
  }
  const copied = await spare.trap('before', POINTS.Folder.init, 'hold', { matching: `"${name}"` });
  const moving = move(path, nodeOf(replicas[0]));
  await copied.sprung;
  await cluster.ok('POST', `${path}/optimize`, DROP);
  // The writer takes a new epoch for this, so the fence of the drop does not stop the move.
  await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/tags/later', new: 'main' }] });
  copied.release();
  await moving;
  expect(await holders(name, lost)).toEqual(NOWHERE);
});

test('a node that has missed a drop because it cannot write can be drained, and hands nothing on', async () => {
  const { name, path, lost, replicas } = await forcedBack();
  const full = nodeOf(replicas[0]);
  full.args.push('--min-free-space', '1000TiB');
  await full.restart();
  await revive(cluster);
  expect((await cluster.api('POST', `${path}/optimize`, DROP)).status).toBe(503);
  await move(path, full);
  full.args.splice(-2);
  await full.kill();
  await revive(cluster);
  expect(await holders(name, lost)).toEqual(NOWHERE);
});

test('a force-push can be undone after every replica has been refilled', async () => {
  const { name, path, lost, replicas } = await forcedBack();
  for (const replica of replicas) await refill(name, replica);
  expect(await holders(name, lost)).toEqual(EVERYWHERE);
  await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: MAIN, new: lost }] });
});

test('a replica that is refilled in the middle of a drop, from one whose turn has not come, drops again', async () => {
  const { name, path, lost, replicas } = await forcedBack();
  const { id } = await cluster.ok('GET', path);
  const secondTurn = await cluster.coordinator.trap('before', POINTS.NodeLink.stream, 'watch', {
    matching: `"optimize",{"repo":"${id}"`,
    skip: 1,
  });
  const held = await nodeOf(replicas[1]).trap('before', POINTS.TransactionManager.read, 'hold', {
    matching: `"repo":"${id}"`,
  });
  const dropping = cluster.ok('POST', `${path}/optimize`, DROP);
  await Promise.all([secondTurn.sprung, held.sprung]);
  await refill(name, replicas[0]);
  expect(await replicas[0].has(lost)).toBe(true);
  held.release();
  await dropping;
  expect(await holders(name, lost)).toEqual(NOWHERE);
});

test('a verification fetches what the log names for the replicas that lack it', async () => {
  const { name, path, lost, replicas } = await forcedBack();
  const lacking = replicas.slice(0, 2);
  await Promise.all(lacking.map(loseUnreachable));
  await revive(cluster);
  expect(await holders(name, lost)).toEqual([false, false, true]);
  const fault = `it lacks objects that the log names, such as ${lost}`;
  expect((await cluster.ok('POST', `${path}/verify`)).findings).toEqual(
    lacking.map((replica) => ({ node: nodeOf(replica).name, fault, repaired: true })),
  );
  expect(await holders(name, lost)).toEqual(EVERYWHERE);
  expect((await cluster.ok('POST', `${path}/verify`)).findings).toEqual([]);
});

test('a verification reports what no replica has, unless that was dropped on request', async () => {
  const { name, path, lost, replicas } = await forcedBack();
  await Promise.all(replicas.map(loseUnreachable));
  await revive(cluster);
  const verified = await cluster.cli('repo', 'verify', name);
  expect(verified).toMatchObject({ code: 1, stdout: expect.stringContaining(`${lost}, and so does every replica`) });
  await cluster.ok('POST', `${path}/optimize`, DROP);
  for (const replica of replicas) await refill(name, replica);
  expect((await cluster.ok('POST', `${path}/verify`)).findings).toEqual([]);
});

test.each([
  ['a verification', (path) => cluster.ok('POST', `${path}/verify`), false],
  ['its repair', () => {}, true],
])('a replica that missed a drop makes up for it at %s, and hands nothing back', async (_, prompt, fallsBehind) => {
  const { name, path, lost, replicas } = await forcedBack();
  await nodeOf(replicas[2]).kill();
  expect((await cluster.api('POST', `${path}/optimize`, DROP)).status).toBe(503);
  if (fallsBehind) await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/tags/later', new: 'main' }] });
  expect(await replicas[2].has(lost)).toBe(true);
  await revive(cluster);
  await prompt(path);
  await until('it has dropped them', async () => !(await replicas[2].has(lost)));
  expect(await holders(name, lost)).toEqual(NOWHERE);
});
