/** A node is killed at each step of writing Git's files. It is the only node, so no peer can repair it. */

import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { holdPacking, holdRepairs } from '../helpers/pending.js';

const RENAME = POINTS.Files.rename;
/** With this many refs, a node writes the few that have changed as loose files. */
const MANY_REFS = 2100;

/** The paths of loose refs are the only ones that are passed as buffers. */
const STEPS = [
  { step: 'with the pack and its index under temporary names', at: 'before', point: RENAME, matching: '.pack' },
  { step: 'with the pack in place, and not its index', at: 'after', point: RENAME, matching: '.pack' },
  { step: 'before the pack folder is synced', at: 'after', point: RENAME, matching: '.idx' },
  { step: 'with the objects written, and no ref', at: 'before', point: POINTS.RefFiles.update },
  { step: 'with packed-refs under its temporary name', at: 'before', point: RENAME, matching: 'packed-refs' },
  { step: 'with packed-refs in place', at: 'after', point: RENAME, matching: 'packed-refs' },
  { step: 'with a loose ref in place', at: 'after', point: RENAME, matching: 'Buffer', tags: MANY_REFS },
  { step: 'before the journal drops its records', at: 'before', point: POINTS.Journal.checkpoint },
  { step: 'after the journal has dropped its records', at: 'after', point: POINTS.Journal.checkpoint },
];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1 });
  await holdPacking(cluster);
});
afterAll(() => cluster?.stop());

test.each(STEPS.map((row) => [row.step, row]))('%s', async (_, { at, point, matching, tags = 0 }) => {
  const [node] = cluster.nodes;
  const repairs = await holdRepairs(cluster);
  const { name, path, client, commits } = await cluster.seed();
  const updates = Array.from({ length: tags }, (_, index) => ({ ref: `refs/tags/${index}`, new: commits[0] }));
  if (tags > 0) await cluster.ok('POST', `${path}/refs`, { updates });
  const tip = await client.commit('three');
  const [replica] = await cluster.settled(name);
  const before = await replica.refs();
  const beginning = await node.trap('before', POINTS.Maintenance.checkpoint, 'hold');
  await beginning.sprung;
  await client.git('push', 'origin', 'main', 'main:topic/new');
  await node.trap(at, point, 'kill', { matching });
  beginning.release();
  await node.exited;
  repairs.release();
  expect(await replica.fsck()).toMatchObject({ code: 0 });

  const after = { ...before, 'refs/heads/main': tip, 'refs/heads/topic/new': tip };
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, after);
  await cluster.tidy([replica]);
  // Each pack has its index, and no temporary file is left.
  const suffixes = readdirSync(join(replica.dir, 'objects/pack')).map((file) => file.replace(/^pack-\w+/, ''));
  expect(suffixes.join('')).toMatch(/^(\.idx\.pack)+$/);
  expect(await cluster.repairs()).toBe(0);
});
