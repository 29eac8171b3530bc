import { rmSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { GitServer } from '../helpers/git-server.js';
import { change, commit, object, packOf, tree } from './helpers/pack.js';
import { rawPush } from './helpers/wire.js';

const LIMIT = 1024;
const REFUSED = `folders nest deeper than the limit of ${LIMIT}`;
const DEEP = 'refs/heads/deep';

let cluster;
beforeAll(async () => {
  // With this stack, Git overflows on a walk 3,000 folders deep, as it does with the usual one on some tens of thousands.
  const smallStack = ['sh', '-c', 'ulimit -S -s 512; exec "$@"', 'sh'];
  cluster = await Cluster.start({ launcher: (name) => (name === 'coordinator' ? [] : smallStack) });
});
afterAll(() => cluster?.stop());

let files = 0;
/** Trees that put `inner`, by default a folder with a new file, `depth` folders deep. The outermost comes first. */
function nest(depth, inner) {
  const blob = object('blob', `file ${++files}`);
  const objects = inner ? [] : [blob, tree(['100644', 'f', blob])];
  for (let level = 0; level < depth; level++) objects.push(tree(['40000', 'd', objects.at(-1) ?? inner]));
  return objects.reverse();
}

function withCommit(trees, options) {
  const tip = commit(trees[0], options);
  return { oid: tip.oid, objects: [tip, ...trees] };
}

const push = async (name, { oid, objects }, ref = DEEP, old = ZERO) =>
  (await rawPush(cluster, name, [[old, oid, ref]], packOf(objects))).join('\n');
/** So many that Git is asked for the trees, and the node does not read the pack itself. */
const padding = () => Array.from({ length: 2100 }, () => object('blob', `file ${++files}`));

test.each([
  ['a small pack', () => []],
  ['a large pack', padding],
])('%s may reach the limit, which Git can clone, and may not pass it', async (_, extra) => {
  const { name } = await cluster.seed();
  expect(await push(name, withCommit([...nest(LIMIT + 1), ...extra()]))).toContain(REFUSED);
  const deepest = withCommit([...nest(LIMIT), ...extra()]);
  expect(await push(name, deepest)).toContain(`ok ${DEEP}`);
  expect(await (await Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare')).git('rev-parse', DEEP)).toBe(
    deepest.oid,
  );
});

test('a push that would create a repository is refused too', async () => {
  expect(await push('too-deep', withCommit(nest(3000)))).toContain(REFUSED);
  expect((await cluster.api('GET', '/repos/too-deep')).status).toBe(404);
});

test('the folders that earlier pushes brought count, also after a restart and in a delta', async () => {
  const { name } = await cluster.seed();
  const first = withCommit(nest(LIMIT - 1));
  expect(await push(name, first)).toContain(`ok ${DEEP}`);
  await cluster.settled(name);
  await Promise.all(cluster.nodes.map((node) => node.restart()));
  await revive(cluster);
  expect(await push(name, withCommit(nest(2, first.objects[1])), 'refs/heads/deeper')).toContain(REFUSED);

  // Git sends a tree that changes little as a delta against the one before.
  const client = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare');
  const siblings = Array.from({ length: 50 }, (_, index) => `100644 blob ${first.objects.at(-1).oid}\tfile-${index}\n`);
  const holding = (oid) => client.git('mktree', { input: `${siblings.join('')}040000 tree ${oid}\tfolder\n` });
  const pushTree = async (oid) => {
    const tip = await client.git('commit-tree', '-p', DEEP, '-m', 'wide', oid);
    await client.git('update-ref', DEEP, tip);
    return client.try('push', '--progress', 'origin', DEEP);
  };
  const full = await holding(first.objects[1].oid);
  expect((await pushTree(full)).code).toBe(0);
  expect((await pushTree(await holding(full))).stderr).toMatch(new RegExp(`\\(delta 1\\).*${REFUSED}`, 's'));
});

test('a small push reads no old folder that it leaves in place, and reads one that it moves down', async () => {
  const { name } = await cluster.seed();
  const [old, ...rest] = nest(LIMIT - 2);
  const rootOf = (inner, file) => {
    const blob = object('blob', file);
    const folder = tree(['40000', 'kept', inner], ['100644', 'readme', blob]);
    return [tree(['40000', 'src', folder]), folder, blob];
  };
  const first = withCommit([...rootOf(old, 'one'), old, ...rest]);
  expect(await push(name, first)).toContain(`ok ${DEEP}`);
  await cluster.settled(name);
  await Promise.all(cluster.nodes.map((node) => node.restart()));
  await revive(cluster);
  // Each tree that Git sends is one run of bytes: the two that the push replaces, and no third.
  let hasReadMore = false;
  const { sprung } = await cluster.nodes[0].trap('before', POINTS.ByteReader.run, 'watch', {
    skip: 2,
  });
  void sprung.then(() => {
    hasReadMore = true;
  });
  const second = withCommit(rootOf(old, 'two'), { parent: first.oid });
  expect(await push(name, second, DEEP, first.oid)).toContain(`ok ${DEEP}`);
  await cluster.settled(name);
  expect(hasReadMore).toBe(false);
  const [wrapper] = nest(1, old);
  const third = withCommit([...rootOf(wrapper, 'three'), wrapper], { parent: second.oid });
  // Git does not check a line that only looks like a parent. This one would vouch for the commit's own tree.
  const [tip, root] = third.objects;
  const forged = object('commit', tip.data.toString().replace('\n\n', `\nparent ${root.oid}\n\n`));
  for (const { oid, objects } of [{ oid: forged.oid, objects: [forged, ...third.objects.slice(1)] }, third]) {
    expect(await push(name, { oid, objects }, DEEP, second.oid)).toContain(REFUSED);
  }
  await sprung;
});

test('a tree that no pushed ref reaches is refused, since a ref could be pointed at it later', async () => {
  const { name } = await cluster.seed();
  const { oid, objects } = change();
  expect(await push(name, { oid, objects: [...objects, ...nest(LIMIT + 1)] })).toContain(REFUSED);
});

test('a tree that names the same folders over and over is measured once', async () => {
  const { name } = await cluster.seed();
  const trees = nest(0);
  for (let level = 0; level < 100; level++) trees.unshift(tree(['40000', 'a', trees[0]], ['40000', 'b', trees[0]]));
  expect(await push(name, withCommit(trees))).toContain(`ok ${DEEP}`);
});

test('a mirror is refused', async () => {
  const upstream = await Repo.init(cluster.dir, '--bare');
  const { oid, objects } = withCommit(nest(LIMIT + 1));
  await upstream.git('index-pack', '--stdin', { input: packOf(objects) });
  await upstream.git('update-ref', 'refs/heads/main', oid);
  const server = await GitServer.start(cluster.dir);
  try {
    const { status, body } = await cluster.api('POST', '/repos/mirrored/mirror', { url: server.urlOf(upstream) });
    expect([status, body.error.message]).toEqual([400, expect.stringContaining(REFUSED)]);
  } finally {
    server.stop();
  }
});

test('a tree that a replica already holds stops no repair, verification, housekeeping or backup', async () => {
  const { name, path, client } = await cluster.seed();
  const [away] = cluster.nodes;
  const [first, ...others] = await cluster.settled(name);
  const deep = withCommit(nest(3000));
  await away.kill();
  const input = packOf(deep.objects);
  await Promise.all(others.map((replica) => replica.git('index-pack', '--stdin', { input })));
  await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: DEEP, new: deep.oid }] });
  await revive(cluster);
  await cluster.settled(name);
  rmSync(first.dir, { recursive: true });
  await cluster.settled(name);
  expect(await first.has(deep.objects.at(-1).oid)).toBe(true);

  expect((await cluster.ok('POST', `${path}/verify`)).findings).toEqual([]);
  const bundle = await fetch(`${cluster.url}/api/v1${path}/bundle`, {
    method: 'POST',
    headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' },
    body: '{"have": []}',
  });
  expect((await bundle.arrayBuffer()).byteLength).toBeGreaterThan(3000 * 20);
  await client.git('push', 'origin', `:${DEEP}`);
  await cluster.ok('POST', `${path}/optimize`);
  await Repo.clone(cluster.dir, cluster.gitUrl(name));
});
