import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { errorsLogged, expectReplicas, nothingLeft } from '../helpers/leftovers.js';
import { change, commit, object, packOf, tree } from './helpers/pack.js';
import { get, rawPush } from './helpers/wire.js';

const MAIN = 'refs/heads/main';
const branch = (name) => `refs/heads/${name}`;

/** The nodes leave a pack to Git if it has a file with such a name. */
const UNUSUAL = { file: 'file~1' };
const CHECKERS = [
  ['the nodes', {}],
  ['Git', UNUSUAL],
];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

/** Holds one round until all these pushes wait, so that the next carries them, and their packs, together. */
async function inOneRound({ name, path }, pushes) {
  const { coordinator } = cluster;
  const held = await coordinator.trap('before', POINTS.Round.precommit, 'hold');
  const first = cluster.ok('POST', `${path}/refs`, { updates: [{ ref: branch('first'), new: 'main' }] });
  await held.sprung;
  const reports = [];
  for (const [command, pack] of pushes) {
    const queued = await coordinator.trap('after', POINTS.WriteQueue.add, 'watch');
    reports.push(rawPush(cluster, name, [command], pack));
    await queued.sprung;
  }
  held.release();
  await first;
  return (await Promise.all(reports)).map((report) => report.join('\n'));
}

async function expectAbsent(name, objects) {
  for (const replica of await cluster.settled(name)) {
    for (const { oid } of objects) expect(await replica.has(oid)).toBe(false);
  }
}

test.each(CHECKERS)('checked by %s, small pushes succeed together, also with the same objects', async (_, kind) => {
  const seed = await cluster.seed();
  const [a, b] = [change(kind), change(kind)];
  const pushes = Object.entries({ a, b, again: a }).map(([name, { oid, pack }]) => [[ZERO, oid, branch(name)], pack]);
  expect(await inOneRound(seed, pushes)).toEqual(pushes.map(([[, , ref]]) => `unpack ok\nok ${ref}`));
  const refs = Object.fromEntries(pushes.map(([[, oid, ref]]) => [ref, oid]));
  await expectReplicas(cluster, seed.name, { [MAIN]: seed.commits[1], [branch('first')]: seed.commits[1], ...refs });
});

const incomplete = change();
const malformed = change({ author: 'Nobody 1 +0000' });
const stale = change();

function withGitmodules(text) {
  const blob = object('blob', text);
  const root = tree(['100644', '.gitmodules', blob]);
  const objects = [commit(root), root, blob];
  return { oid: objects[0].oid, objects, pack: packOf(objects) };
}

test.each([
  ['is incomplete', ZERO, { ...incomplete, pack: packOf(incomplete.objects.slice(0, 2)) }, /pack is refused/],
  ['has a malformed object', ZERO, malformed, /missingEmail/],
  [
    'makes Git quote the words of a full disk',
    ZERO,
    withGitmodules('[submodule "a"]\n\turl = "-a\\nfatal: write error: No space left on device"\n'),
    /gitmodulesUrl/,
  ],
  ['is for a ref that is refused', '1'.repeat(40), stale, /does not exist, but was expected/],
  ['Git checks, for a ref that is refused,', '1'.repeat(40), change(UNUSUAL), /does not exist, but was expected/],
])('a small pack that %s fails alone in its round, and its objects stay out', async (_, old, bad, why) => {
  const seed = await cluster.seed();
  const [a, b] = [change(), change()];
  const reports = await inOneRound(seed, [
    [[ZERO, a.oid, branch('a')], a.pack],
    [[old, bad.oid, branch('bad')], bad.pack],
    [[ZERO, b.oid, branch('b')], b.pack],
  ]);
  expect(reports).toEqual([`unpack ok\nok ${branch('a')}`, expect.stringMatching(why), `unpack ok\nok ${branch('b')}`]);
  const [, tip] = seed.commits;
  const refs = { [MAIN]: tip, [branch('first')]: tip, [branch('a')]: a.oid, [branch('b')]: b.oid };
  await expectReplicas(cluster, seed.name, refs);
  await expectAbsent(seed.name, bad.objects);
});

test('a warning from Git refuses neither its own push nor the next', async () => {
  const { name } = await cluster.seed();
  const conflicted = withGitmodules('<<<<<<< HEAD\n');
  const blob = object('blob', 'more');
  const root = tree(['100644', '.gitmodules', conflicted.objects[2]], ['100644', 'more', blob]);
  const next = commit(root, { parent: conflicted.oid });
  const ref = branch('warned');
  expect(await rawPush(cluster, name, [[ZERO, conflicted.oid, ref]], conflicted.pack)).toContain(`ok ${ref}`);
  expect(await rawPush(cluster, name, [[conflicted.oid, next.oid, ref]], packOf([next, root, blob]))).toContain(
    `ok ${ref}`,
  );
});

test('the file modes of old tools are taken, and read as Git reads them', async () => {
  const { name, path } = await cluster.seed();
  const blob = object('blob', 'old');
  const folder = tree(['100664', 'shared', blob], ['100775', 'tool', blob]);
  const root = tree(['040000', 'bin', folder]);
  const tip = commit(root);
  const ref = branch('old');
  expect(await rawPush(cluster, name, [[ZERO, tip.oid, ref]], packOf([tip, root, folder, blob]))).toContain(
    `ok ${ref}`,
  );
  const raw = await get(cluster, `/api/v1${path}/raw?rev=old&path=bin/shared`);
  expect([raw.text, raw.headers['comitia-mode']]).toEqual(['old', '100644']);
  const author = { name: 'Test', email: 'test@example.com' };
  const files = [{ path: 'bin/tool', content: 'new' }];
  await cluster.ok('POST', `${path}/commits`, { branch: 'old', message: 'Edit', author, files });
  const { entries } = await cluster.ok('GET', `${path}/tree?rev=old&path=bin`);
  expect(entries.map(({ mode }) => mode)).toEqual(['100644', '100755']);
});

test.each(CHECKERS)(
  'checked by %s, a pack that only a refused push completes leaves no ref dangling',
  async (_, kind) => {
    const seed = await cluster.seed();
    const { oid, objects } = change(kind);
    const tipOnly = change();
    const [refused, leaning] = await inOneRound(seed, [
      [['1'.repeat(40), tipOnly.oid, branch('refused')], packOf([...tipOnly.objects, ...objects.slice(1)])],
      [[ZERO, oid, branch('leaning')], packOf(objects.slice(0, 1))],
    ]);
    expect(refused).toContain(`ng ${branch('refused')}`);
    const refs = { [MAIN]: seed.commits[1], [branch('first')]: seed.commits[1] };
    await expectReplicas(cluster, seed.name, leaning.includes('\nok ') ? { ...refs, [branch('leaning')]: oid } : refs);
    await expectAbsent(seed.name, tipOnly.objects);
  },
);

test.each(CHECKERS)('beside small packs checked by %s, a push may name what a larger push brings', async (_, kind) => {
  const seed = await cluster.seed();
  const [small, refused, large] = [change(kind), change(kind), change({ size: 100_000 })];
  const reports = await inOneRound(seed, [
    [[ZERO, small.oid, branch('small')], small.pack],
    [['1'.repeat(40), refused.oid, branch('refused')], refused.pack],
    [[ZERO, large.oid, branch('large')], large.pack],
    [[ZERO, large.oid, branch('same')], packOf([])],
  ]);
  expect(reports.map((report) => report.includes('\nok '))).toEqual([true, false, true, true]);
  const [, tip] = seed.commits;
  const values = { main: tip, first: tip, small: small.oid, large: large.oid, same: large.oid };
  const refs = Object.fromEntries(Object.entries(values).map(([name, oid]) => [branch(name), oid]));
  await expectReplicas(cluster, seed.name, refs);
});

test('none of this left anything behind, logged an error or needed a repair', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
  expect(await cluster.repairs()).toBe(0);
});
