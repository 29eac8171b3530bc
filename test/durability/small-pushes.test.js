/**
 * One node under `strace` takes small pushes and then writes Git's files. Each state in which a power cut could have
 * left its folder is rebuilt from the trace, and a node is started on it.
 */

import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join, relative } from 'node:path';
import { crc32 } from 'node:zlib';
import { afterAll, beforeAll, describe, expect } from 'vitest';
import { startNode } from '../../dist/node/start.js';
import { ROOT } from '../helpers/cache.js';
import { Cluster, SECRET } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { holdCheckpoints, holdPacking, holdRepairs } from '../helpers/pending.js';
import { findProgram, testNeeding } from '../helpers/programs.js';
import { SshUser } from '../helpers/ssh.js';
import { thinPack } from '../small-packs/corpus.js';
import { imagesAt, writeImage } from './images.js';
import { readTrace, straceInto } from './strace.js';

const PROGRAMS = ['strace', 'ssh', 'ssh-keygen'];
const test = testNeeding(...PROGRAMS);

/** With 2,100 tags, a node writes the two refs that change as loose files. A deletion then replaces them all. */
const STORIES = [
  { name: 'SHA-1, with packed refs', format: 'sha1', tags: 0, extra: 'main:topic/new' },
  { name: 'SHA-256, with loose refs', format: 'sha256', tags: 2100, extra: 'main:topic/new' },
  { name: 'SHA-256, with a deletion', format: 'sha256', extra: ':topic/new' },
];

/** Of the images that differ only in such files, one is tried. */
const TEMPORARY = /\.lock$|\/tmp_/;
/** The tests' bundle of the product writes here. */
const CODE_CACHE = join(ROOT, '.cache/v8');

let cluster;
let node;
let user;
let events;
/** By name, when each story's pushes `began`, were `answered` and were `checkpointed`, and the `refs` that they left. */
const told = {};
const repositories = {};

const now = () => (Date.now() + 1) * 1000;
const prose = (edit) => Array.from({ length: 100 }, (_, line) => `line ${line === edit ? 'edited' : line}\n`).join('');
let edits = 0;

async function seed({ format, tags }) {
  const { name, path, client, commits } = await cluster.seed(`--object-format=${format}`);
  const updates = Array.from({ length: tags }, (_, index) => ({ ref: `refs/tags/${index}`, new: commits[0] }));
  if (tags > 0) await cluster.ok('POST', `${path}/refs`, { updates });
  await client.commit(prose(edits++));
  await client.git('push', 'origin', 'main');
  return { name, client, replica: (await cluster.settled(name))[0] };
}

/** The first push has a delta against an object in a pack, and the second against an object that is pending. */
async function tell(story, hold) {
  repositories[story.format] ??= await seed(story);
  const { name, client, replica } = repositories[story.format];
  const began = now();
  for (const [remote, ...extra] of [['origin'], [`ssh://${cluster.coordinator.sshAddress}/${name}`, story.extra]]) {
    await client.commit(prose(edits++));
    expect((await thinPack(client, 'main', '^main~')).length).toBeLessThan(400);
    await client.git('push', remote, 'main', ...extra, { env: user.env });
  }
  const answered = now();
  const { id } = await cluster.listed(name);
  const done = await node.trap('after', POINTS.Journal.checkpoint, 'watch', { matching: id });
  hold.release();
  await done.sprung;
  const [next] = await holdCheckpoints([node]);
  const refs = await replica.refs();
  expect(refs['refs/heads/main']).toBe(await client.git('rev-parse', 'main'));
  told[story.name] = { began, answered, checkpointed: now(), refs, path: relative(node.dir, replica.dir) };
  return next;
}

beforeAll(async () => {
  if (!PROGRAMS.every((program) => findProgram(program))) return;
  cluster = await Cluster.start({
    nodes: 1,
    args: ['--node-timeout', '60s', '--ssh-listen', '127.0.0.1:0'],
    launcher(name, dir) {
      mkdirSync(join(dir, 'trace'), { recursive: true });
      return name === 'coordinator' ? [] : straceInto(join(dir, 'trace'), 2 ** 22);
    },
  });
  [node] = cluster.nodes;
  user = await SshUser.create(cluster);
  await cluster.ok('POST', '/keys', { key: user.publicKey, role: 'write', repos: ['**'] });
  await Promise.all([holdPacking(cluster), holdRepairs(cluster)]);
  // The check of the disk creates a file now and then.
  const watch = await node.trap('before', POINTS.DiskWatch.check, 'hold');
  let [[hold]] = await Promise.all([holdCheckpoints([node]), watch.sprung]);
  for (const story of STORIES) hold = await tell(story, hold);
  await node.kill();
  events = readTrace(join(cluster.dir, 'trace'));
});
afterAll(() => cluster?.stop());

const between = (from, to) => events.filter(({ start }) => start > from && start < to);

/** Starts a node on the image, and stops it, which makes it replay its journal. Returns what is wrong afterwards. */
async function faultsOf(image, { path, refs }) {
  const dir = mkdtempSync(join(cluster.dir, 'image-'));
  writeImage(image, dir);
  const faults = [];
  const complain = (...entry) => faults.push(entry.at(-1));
  const logger = { debug() {}, info() {}, warn: complain, error: complain };
  const listen = { host: '127.0.0.1', port: 0 };
  const limits = { gitProcesses: 4, gitQueue: 4, minFreeBytes: 0 };
  await (await startNode({ name: node.name, dir, listen, secrets: [SECRET], tls: {}, logger, ...limits })).close();
  const replica = new Repo(join(dir, path));
  const { code, stderr } = await replica.fsck();
  if (code !== 0) faults.push(stderr);
  else if (JSON.stringify(await replica.refs()) !== JSON.stringify(refs)) faults.push('it has other refs');
  rmSync(dir, { recursive: true });
  return faults;
}

/** The distinct images from the answer to the end of the checkpoint. The most is at risk just before a sync ends. */
function* imagesOf({ began, answered, checkpointed }, trace = events) {
  const syncs = between(answered, checkpointed).filter(({ kind }) => kind === 'sync');
  const seen = new Set();
  for (const moment of [checkpointed, answered, ...syncs.map(({ end }) => end)]) {
    for (const image of imagesAt(node.dir, trace, moment, began)) {
      const hash = createHash('sha1');
      for (const [path, bytes] of image)
        if (!TEMPORARY.test(path)) hash.update(`${path}\0${bytes?.length}\0${bytes ? crc32(bytes) : ''}`);
      const key = hash.digest('hex');
      if (!seen.has(key)) yield image;
      seen.add(key);
    }
  }
}

test("the trace rebuilds the node's folder byte for byte", () => {
  const onDisk = readdirSync(node.dir, { recursive: true, withFileTypes: true }).map((entry) => {
    const path = join(entry.parentPath, entry.name);
    return [relative(node.dir, path), entry.isFile() ? readFileSync(path) : null];
  });
  const digests = (entries) =>
    Object.fromEntries(entries.map(([path, bytes]) => [path, bytes && createHash('sha1').update(bytes).digest('hex')]));
  const [whole] = imagesAt(node.dir, events, Infinity, Infinity);
  expect(digests([...whole])).toEqual(digests(onDisk));
  expect(events.some(({ kind, path }) => kind === 'run' && path.endsWith('/git'))).toBe(true);
});

describe.each(STORIES.map(({ name }) => name))('%s', (name) => {
  test('a push over HTTP and one over SSH start no process, create no file, and write only to the journal', () => {
    const { began, answered } = told[name];
    const isOnDisk = ({ kind, path }) => (kind !== 'write' || path.startsWith('/')) && !path.startsWith(CODE_CACHE);
    const onDisk = between(began, answered).filter(isOnDisk);
    const done = onDisk.map(({ kind, path }) => `${kind} ${relative(node.dir, path).replace(/^journal.*/, 'journal')}`);
    expect(new Set(done)).toEqual(new Set(['write journal', 'sync journal']));
  });

  test("a power cut after the answer, or at any step of writing Git's files, loses nothing", async () => {
    let count = 0;
    for (const image of imagesOf(told[name])) {
      expect(await faultsOf(image, told[name]), [...image.keys()].join('\n')).toEqual([]);
      count++;
    }
    expect(count).toBeGreaterThan(5);
  });
});

test.each([
  ["the journal's log", 0, /\/journal.db-log$/],
  ['the pack', 0, /\.pack$/],
  ['its index', 0, /\.idx$/],
  ['the pack folder', 0, /objects\/pack$/],
  ['packed-refs', 0, /packed-refs/],
  ["the replica's folder", 0, /\.git$/],
  ['a loose ref', 1, /main\.lock$/],
  ['the folder of a loose ref', 1, /refs\/heads\/topic$/],
  ['the folder that loose refs were removed from', 2, /\/refs$/],
])('without the syncs of %s, a power cut would lose something', async (_, index, pattern) => {
  const story = told[STORIES[index].name];
  const isLeftOut = ({ kind, path, start }) => kind === 'sync' && start > story.began && pattern.test(path);
  let faults = [];
  for (const image of imagesOf(
    story,
    events.filter((event) => !isLeftOut(event)),
  )) {
    faults = await faultsOf(image, story);
    if (faults.length > 0) break;
  }
  expect(faults).not.toEqual([]);
});
