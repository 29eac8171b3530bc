import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { checkDisk } from '../../dist/common/disk-check.js';
import { Scratch } from '../../dist/node/storage/scratch.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { CAN_MOUNT, Disks, testWithDisks } from '../helpers/disks.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { openFiles } from '../helpers/processes.js';
import { findProgram, testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { Doors, WITH_EVERY_DOOR } from './doors.js';
import { expectWell, signsOnce } from './signs.js';

const MIB = 2 ** 20;
/** A pack of this size does not fit in the coordinator's memory. */
const LARGE = 300_000;
const ALL_OK = { http: 'ok', ssh: 'ok', api: 'ok', gitaly: 'ok' };

const test = CAN_MOUNT ? testNeeding('ssh', 'ssh-keygen') : testWithDisks;

let disks;
let cluster;
let doors;
let nodeDisks;
let storeDisk;
let spoolDisk;
beforeAll(async () => {
  if (!CAN_MOUNT || !findProgram('ssh-keygen')) return;
  disks = await Disks.start();
  nodeDisks = [];
  cluster = await Cluster.start({
    coordinator: false,
    nodeArgs: ['--min-free-space', '1MiB'],
    launcher(name, dir) {
      if (name === 'coordinator') return [...disks.launcher, 'env', `TMPDIR=${spoolDisk.dir}`];
      nodeDisks.push(disks.mount(join(dir, name)));
      return disks.launcher;
    },
  });
  storeDisk = disks.mount(join(cluster.dir, 'store'), { bytes: 16 * MIB });
  spoolDisk = disks.mount(join(cluster.dir, 'spool'), { bytes: 16 * MIB });
  cluster.coordinator = await cluster.startCoordinator(WITH_EVERY_DOOR, join(storeDisk.dir, 'store.db'));
  doors = await Doors.open(cluster);
});
afterEach(async () => {
  if (!cluster) return;
  for (const disk of [...nodeDisks, storeDisk, spoolDisk]) disk.free();
  await expectWell(cluster);
  await doors.client.commit(randomBytes(LARGE));
  await doors.client.git('push', '--force', 'origin', 'HEAD:refs/heads/recovered');
});
afterAll(async () => {
  await cluster?.stop();
  await disks?.stop();
});

async function expectWritesRefused({ status, ready, readyForReads, view }, cause, size) {
  expect(status.code).toBe(1);
  expect(status.stdout).toContain(cause);
  expect(status.stdout).toContain(`${view.nodes.filter((node) => !node.writeProblem).length} of 3 healthy`);
  expect(view.writes.why).toContain(cause);
  expect(ready).toEqual({ status: 503, why: expect.stringContaining(cause) });
  const [storage] = (await doors.gitaly('ServerInfo', {})).responses[0].storage_statuses;
  expect(storage).toMatchObject({ readable: true, writeable: false });

  const refs = await cluster.refs(doors.name);
  const naming = expect.stringContaining(cause);
  expect(await doors.write(size)).toEqual({ http: naming, ssh: naming, api: naming, gitaly: naming });
  expect(await cluster.refs(doors.name)).toEqual(refs);

  expect([view.reads.state, readyForReads]).toEqual(['ok', 200]);
  await Repo.clone(cluster.dir, cluster.gitUrl(doors.name), '--bare', '--single-branch');
}

async function holdDiskChecks() {
  const traps = await Promise.all(cluster.nodes.map((node) => node.trap('before', POINTS.DiskWatch.check, 'hold')));
  await Promise.all(traps.map(({ sprung }) => sprung));
  return traps;
}

test('one node that is out of inodes is shown, and writes go on without it', async () => {
  nodeDisks[0].fillInodes();
  const { status, ready, metric, view } = await signsOnce(cluster, ({ nodes }) =>
    nodes[0].writeProblem?.includes('inodes'),
  );
  expect(status.code).toBe(1);
  expect(status.stdout).toContain('node-1: its disk is out of inodes');
  expect(metric('comitia_node_writable', { node: 'node-1' })).toBe(0);
  expect(metric('comitia_node_disk_free_inodes', { node: 'node-1' })).toBeLessThan(128);
  expect([view.writes.state, ready.status]).toEqual(['ok', 200]);
  expect(await doors.write()).toEqual(ALL_OK);
});

test.each([
  ['fillInodes', 'its disk is out of inodes'],
  ['fillBytes', 'its disk is full'],
  ['makeReadOnly', 'its disk cannot be written: EROFS: read-only file system'],
])("after %s on every node's disk, writes are refused and reads go on", async (fault, cause) => {
  await cluster.settled(doors.name);
  // The first writes meet the fault before any check has. They are large, since the journal could still take a small one.
  const traps = await holdDiskChecks();
  for (const disk of nodeDisks) disk[fault]();
  const errors = await doors.write(LARGE);
  for (const trap of traps) trap.release();
  for (const error of Object.values(errors)) expect(error).toContain(cause);

  const signs = await signsOnce(cluster, ({ nodes }) => nodes.every((node) => node.writeProblem?.includes(cause)));
  expect(signs.view.writes.state).toBe('refused');
  expect(signs.metric('comitia_node_writable')).toBe(0);
  await expectWritesRefused(signs, cause);
});

test("a small push that only the journals could take is kept until Git's files can be written", async () => {
  const [{ name, path, client }, traps] = [await cluster.seed(), await holdDiskChecks()];
  const repairs = await cluster.repairs();
  await Promise.all([cluster.settled(name), cluster.settled(doors.name)]);
  const tip = await client.commit('three');
  for (const disk of nodeDisks) disk.fillInodes();
  await client.git('push', 'origin', 'main');
  for (const trap of traps) trap.release();
  expect((await cluster.api('GET', `${path}/commits`)).body.error.message).toContain('its disk is out of inodes');
  await Repo.clone(cluster.dir, cluster.gitUrl(doors.name), '--bare', '--single-branch');

  for (const disk of nodeDisks) disk.free();
  expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name))).git('rev-parse', 'HEAD')).toBe(tip);
  await cluster.settled(name);
  expect(await cluster.repairs()).toBe(repairs);
});

test.each([
  ['fillBytes', 'the store takes no writes: its disk is full'],
  ['makeReadOnly', 'the store takes no writes: its disk cannot be written: EROFS'],
])("after %s on the store's disk, writes are refused and reads go on", async (fault, cause) => {
  storeDisk[fault]();
  const signs = await signsOnce(cluster, (view) => view.storeProblem?.includes(cause));
  expect(signs.view.writes.state).toBe('refused');
  expect([signs.metric('comitia_store_up'), signs.metric('comitia_store_writable')]).toEqual([1, 0]);
  expect((await cluster.listed(doors.name)).health).toMatchObject({
    state: 'unavailable',
    readable: true,
    why: expect.stringContaining(cause),
  });
  await expectWritesRefused(signs, cause);
});

test.each([
  ['fillBytes', 'spool folder (TMPDIR) is full'],
  ['fillInodes', 'spool folder (TMPDIR) is out of inodes'],
  ['makeReadOnly', 'spool folder (TMPDIR) cannot be written: EROFS'],
])('after %s on the spool folder, large packs are refused and all else goes on', async (fault, cause) => {
  spoolDisk[fault]();
  const signs = await signsOnce(cluster, ({ coordinators }) => coordinators[0].spoolProblem?.includes(cause));
  expect(signs.view.writes.state).toBe('partial');
  expect(signs.metric('comitia_spool_writable')).toBe(0);
  await expectWritesRefused(signs, cause, LARGE);
  await doors.client.git('push', 'origin', `${doors.commits[0]}:refs/heads/small-${fault}`);
  expect((await cluster.listed(doors.name)).health.spoolProblem).toContain(cause);

  // A clone of 60,000 branches sends a request of this size.
  const fetched = await fetch(`${cluster.url}/${doors.name}.git/git-upload-pack`, {
    method: 'POST',
    headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/x-git-upload-pack-request' },
    body: `${`0032want ${doors.commits[0]}\n`.repeat(60_000)}00000009done\n`,
  });
  expect(await fetched.text()).toMatch(/^0008NAK\nPACK/);
});

test('a disk without a size does not count as full', async () => {
  const { outside } = disks.mount(join(cluster.dir, 'unlimited'), { bytes: 0 });
  expect((await checkDisk(outside, { bytes: MIB, inodes: 4 })).problem).toBeUndefined();
  // A repair asks this before it copies a replica.
  expect((await new Scratch(outside, { gitProcesses: 4 }).space()).freeBytes).toBeGreaterThan(MIB);
});

test('a push that outgrows the spool folder halfway is told so', async () => {
  const { name, client } = await cluster.seed();
  await client.commit(randomBytes(12 * MIB));
  spoolDisk.fillBytes(2 * MIB);
  for (const remote of ['origin', `ssh://${cluster.coordinator.sshAddress}/${name}`]) {
    const { code, stderr } = await client.try('-c', 'pack.compression=0', 'push', remote, 'main', {
      env: doors.user.env,
    });
    expect(code).not.toBe(0);
    expect(stderr).toContain('spool folder (TMPDIR) is full');
  }
});

test('the fetch cache gives way to pushes when the spool folder fills', async () => {
  const { name, client } = await cluster.seed();
  await client.commit(randomBytes(3 * MIB));
  await client.git('push', 'origin', 'main');
  const isCached = () => openFiles(cluster.coordinator.pid).some((path) => path.includes('.fetch'));
  // The cache regains the room that an earlier test took only at the next check of the disk.
  await until(
    'a clone is cached',
    () => Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare').then(isCached),
    20_000,
  );
  spoolDisk.fillBytes();
  await until('the cached answer is dropped', () => !isCached(), 20_000);
});
