/**
 * A node of release 0.1.0 is killed in the middle of its work, and this checkout is started on its folder. It is the
 * cluster's only node, so no peer can repair it. The coordinator is this checkout's, because traps work only there.
 */

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect } from 'vitest';
import { BUILD_TIMEOUT_MS } from '../helpers/cache.js';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { testUnless } from '../helpers/programs.js';
import { BIN } from '../helpers/server.js';
import { buildRelease, RELEASES, whyMissing } from './releases.js';

const [COMMIT] = RELEASES;
const missing = whyMissing(COMMIT);
const test = testUnless(missing);

let release;
let cluster;
/** By how far its last round had come, each repository with the refs that it must have. */
const repositories = {};

/** Makes the release leave every committed round in its journal, and sync no ref. */
function withoutCheckpoints() {
  const upkeep = new URL('../node/upkeep.js', pathToFileURL(release.bin));
  const patch = `import { Upkeep } from '${upkeep}'; Upkeep.prototype.checkpoint = async () => {};`;
  return { NODE_OPTIONS: `--import=data:text/javascript;base64,${btoa(patch)}` };
}

/** Begins a push that moves one ref, creates one and deletes one. With `at`, it gets no further than the decision. */
async function beginPush(state, format, at) {
  const { name, client, commits } = await cluster.seed(`--object-format=${format}`);
  await client.git('push', 'origin', 'main:gone');
  const [replica] = await cluster.settled(name);
  const tip = await client.commit('three');
  const before = { 'refs/heads/main': commits[1], 'refs/heads/gone': commits[1] };
  const after = { 'refs/heads/main': tip, 'refs/heads/new': tip };
  repositories[state] = { name, client, replica, refs: at === 'before' ? before : after };
  const hold = at && (await cluster.coordinator.trap(at, POINTS.SqlStore.decide, 'hold'));
  const pushing = client.try('push', '--atomic', 'origin', 'main', 'main:new', ':gone');
  if (hold) await hold.sprung;
  else expect(await pushing).toMatchObject({ code: 0 });
}

beforeAll(async () => {
  if (missing) return;
  release = await buildRelease(COMMIT);
  cluster = await Cluster.start({ bin: release.bin, nodes: 1, nodeEnv: withoutCheckpoints, coordinator: false });
  cluster.bin = BIN;
  cluster.coordinator = await cluster.startCoordinator();
  await beginPush('committed', 'sha1');
  await beginPush('committed, with ref files that a power cut has garbled', 'sha256');
  await beginPush('precommitted and decided', 'sha1', 'after');
  await beginPush('precommitted and not decided', 'sha1', 'before');
  const [node] = cluster.nodes;
  await Promise.all([node.kill(), cluster.coordinator.kill()]);

  const { dir } = repositories['committed, with ref files that a power cut has garbled'].replica;
  for (const file of ['main', 'new', 'main.lock']) writeFileSync(join(dir, 'refs/heads', file), '');
  node.bin = BIN;
  node.env.NODE_OPTIONS = process.env.TEST_NODE_OPTIONS;
  await revive(cluster);
}, BUILD_TIMEOUT_MS);
afterAll(() => cluster?.stop());

test.each([
  'committed',
  'committed, with ref files that a power cut has garbled',
  'precommitted and decided',
  'precommitted and not decided',
])('a replica whose last round was %s is whole, and takes the next push', async (state) => {
  const { name, client, replica, refs } = repositories[state];
  await expectOnEveryDisk(cluster, name, refs);
  const next = await client.commit('four');
  await client.git('push', 'origin', 'main');
  await expectOnEveryDisk(cluster, name, { ...refs, 'refs/heads/main': next });
  await cluster.tidy([replica]);
  expect(await cluster.repairs()).toBe(0);
});

test('the release then refuses the folder, and leaves it as it is', async () => {
  const [node] = cluster.nodes;
  const { name, client } = repositories.committed;
  await client.commit('only in the journal');
  await client.git('push', 'origin', 'main');
  const refs = await cluster.refs(name);
  await node.kill();
  node.bin = release.bin;
  await expect(node.start()).rejects.toThrow(/cannot open the journal .*its format is version 2/);
  node.bin = BIN;
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, refs);
});
