import { randomBytes } from 'node:crypto';
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { commit, object, packOf, tree } from '../git/helpers/pack.js';
import { revive } from '../helpers/checks.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, run, ZERO } from '../helpers/git.js';
import { BIN } from '../helpers/server.js';
import { interrupt } from './interrupt.js';

let cluster;
let seeded;
/** It holds two backups, and `first` and `second` are their reports. Tests change copies of it. */
let folder;
let first;
let second;
let firstRefs;

async function backup(...args) {
  const { code, stdout } = await cluster.cli('backup', ...args, '--json');
  return { code, ...JSON.parse(stdout) };
}

const manifestPath = (dir, report = second) => join(dir, 'manifests', `${report.backup}.json`);
const savedIn = (dir, report, name = seeded.name) =>
  JSON.parse(readFileSync(manifestPath(dir, report))).repos.find((repo) => repo.name === name);

function copy() {
  const dir = mkdtempSync(join(cluster.dir, 'copy-'));
  cpSync(folder, dir, { recursive: true });
  return dir;
}

beforeAll(async () => {
  cluster = await Cluster.start();
  folder = join(cluster.dir, 'backups');
  seeded = await cluster.seed();
  await cluster.ok('POST', '/repos', { name: 'empty' });
  const { client, name } = seeded;
  await client.commit(randomBytes(500_000), 'large');
  await client.git('tag', '-a', '-m', 'kept', 'kept');
  await client.git('push', '-q', 'origin', 'main', 'kept', 'main:gone', 'main:rewound');
  firstRefs = await cluster.refs(name);
  first = await backup('create', folder);
  await client.commit('three');
  await client.git('push', '-q', 'origin', 'main', ':gone');
  await client.git('push', '-q', 'origin', 'main:gone/below', '+main~3:rewound');
  second = await backup('create', folder);
});
afterAll(() => cluster?.stop());

test('a later backup adds only what has changed, in files that only their owner reads', async () => {
  expect(first).toMatchObject({ code: 0, repositories: 2, bundles: 2 });
  expect(first.bytes).toBeGreaterThan(500_000);
  expect(second).toMatchObject({ code: 0, repositories: 2, bundles: 1 });
  expect(second.bytes).toBeLessThan(2000);
  const dir = copy();
  expect(await backup('create', dir)).toMatchObject({ repositories: 2, bundles: 0 });
  expect(savedIn(dir, await backup('create', dir, '--full')).bundles).toHaveLength(1);
  for (const file of readdirSync(folder, { recursive: true }))
    expect(statSync(join(folder, file)).mode & 0o077).toBe(0);
  expect(await backup('verify', folder)).toEqual({ code: 0, backup: second.backup, repositories: 2, failed: [] });
});

test('plain git reads the bundles in order', async () => {
  const plain = await Repo.init(cluster.dir, '--bare');
  for (const { file } of savedIn(folder).bundles)
    await plain.git('fetch', '-q', '--prune', join(folder, file), '+refs/*:refs/*');
  expect(await plain.refs()).toEqual(await cluster.refs(seeded.name));
  await plain.git('fsck', '--strict');
});

test('verify finds a changed byte and a missing file, and the next backup makes up for the missing one', async () => {
  const dir = copy();
  const { file } = savedIn(dir).bundles[0];
  const bytes = readFileSync(join(dir, file));
  bytes[250_000] ^= 1;
  writeFileSync(join(dir, file), bytes);
  const found = { code: 1, repositories: 1, failed: [{ name: seeded.name, why: expect.stringContaining(file) }] };
  expect(await backup('verify', dir)).toMatchObject(found);
  expect(await backup('restore', dir, '--repo', seeded.name, '--as', 'never')).toMatchObject({
    ...found,
    repositories: 0,
  });
  expect((await cluster.api('GET', '/repos/never')).status).toBe(404);
  rmSync(join(dir, file));
  expect(await backup('verify', dir)).toMatchObject(found);
  expect(await backup('create', dir)).toMatchObject({ code: 0, bundles: 1 });
  expect((await backup('verify', dir)).code).toBe(0);
});

test('a manifest that is changed or cut off is damaged, and one of a newer format is refused by name', async () => {
  const dir = copy();
  const text = readFileSync(manifestPath(dir), 'utf8');
  const verifyWith = (content) => {
    writeFileSync(manifestPath(dir), content);
    return backup('verify', dir);
  };
  for (const content of [text.replace('"empty"', '"other"'), text.slice(0, -20)])
    expect(await verifyWith(content)).toMatchObject({ code: 1, error: { reason: 'damaged' } });
  expect((await verifyWith(`\ufeff${text.replaceAll('\n', '\r\n')}`)).code).toBe(0);
  const refusal = { code: 1, error: { message: expect.stringContaining('has backup format 2') } };
  expect(await verifyWith(text.replace('"format": 1', '"format": 2'))).toMatchObject(refusal);
  expect(await backup('create', dir)).toMatchObject(refusal);
});

test('a backup that is killed never passes for whole', async () => {
  const dir = copy();
  const trap = await cluster.coordinator.trap('before', POINTS.StoreRollbackGuard.check, 'hold');
  expect(await interrupt(cluster, ['backup', 'create', dir, '--full'], trap, 'SIGKILL')).toEqual([null, 'SIGKILL']);
  const refusal = { code: 1, error: { message: expect.stringMatching(`was interrupted.*--backup ${second.backup}`) } };
  expect(await backup('verify', dir)).toMatchObject(refusal);
  expect(await backup('restore', dir, '--repo', 'empty')).toMatchObject(refusal);
  expect((await backup('verify', dir, '--backup', second.backup)).code).toBe(0);
  expect(await backup('create', dir)).toMatchObject({ code: 0, bundles: 0 });
  expect((await backup('verify', dir)).code).toBe(0);
});

test('a backup that could not read a repository says so, and so does verify', async () => {
  const dir = copy();
  await Promise.all(cluster.nodes.map((node) => node.kill()));
  const report = await backup('create', dir, '--full');
  await revive(cluster);
  expect(report).toMatchObject({ code: 1, failed: [{ name: 'empty' }, { name: seeded.name }] });
  const { code, failed } = await backup('verify', dir);
  expect([code, failed[1].why]).toEqual([1, expect.stringContaining('has only an older state')]);
});

test('one repository goes into the live cluster, and replaces another only when told to', async () => {
  const { name } = seeded;
  const old = ['restore', folder, '--backup', first.backup, '--repo', name];
  const present = await cluster.refs(name);
  expect(await backup('restore', folder)).toMatchObject({ code: 1, error: { code: 'exists' } });
  expect(await backup(...old)).toMatchObject({ code: 1, failed: [{ why: expect.stringContaining('--overwrite') }] });
  expect(await backup(...old, '--as', 'beside')).toMatchObject({ code: 0, repositories: 1 });
  expect([await cluster.refs('beside'), await cluster.refs(name)]).toEqual([firstRefs, present]);

  await cluster.ok('DELETE', `/repos/${name}`);
  expect((await backup(...old)).code).toBe(0);
  expect(await cluster.refs(name)).toEqual(firstRefs);
  expect(await backup('restore', folder, '--repo', name, '--overwrite')).toMatchObject({ code: 0, failed: [] });
  expect(await cluster.refs(name)).toEqual(present);
});

test('protections come back beside those that the repository has by now', async () => {
  const { name, path } = await cluster.seed();
  const dir = join(cluster.dir, 'protected');
  const [saved, later] = ['refs/heads/main', 'refs/tags/**'].map((pattern) => ({
    pattern,
    allowForce: false,
    allowDelete: true,
  }));
  await backup('create', dir);
  // No ref moves, so this backup has no new bundle.
  await cluster.ok('PUT', `${path}/protections`, { rules: [saved] });
  expect(await backup('create', dir)).toMatchObject({ code: 0, bundles: 0 });
  await cluster.ok('PUT', `${path}/protections`, { rules: [later] });
  for (const _ of ['once', 'again']) expect((await backup('restore', dir, '--repo', name)).code).toBe(0);
  expect((await cluster.ok('GET', `${path}/protections`)).rules).toEqual([later, saved]);
  await cluster.ok('PUT', `${path}/protections`, { rules: [{ ...saved, allowForce: true, allowDelete: false }] });
  await backup('restore', dir, '--repo', name);
  expect((await cluster.ok('GET', `${path}/protections`)).rules).toEqual([{ ...saved, allowDelete: false }]);
});

test('under writes, a bundle is of the generation that the manifest names', async () => {
  const { name, path } = await cluster.seed();
  const dir = join(cluster.dir, 'busy');
  let isWriting = true;
  const writing = (async () => {
    for (let count = 0; isWriting; count++) {
      const updates = [
        { ref: `refs/tags/${count}`, new: 'main' },
        { ref: `refs/tags/${count - 1}`, new: ZERO },
      ];
      await cluster.ok('POST', `${path}/refs`, { updates });
    }
  })();
  const report = await backup('create', dir).finally(() => {
    isWriting = false;
  });
  await writing;
  const { bundles, generation } = savedIn(dir, report, name);
  const listed = await seeded.client.git('bundle', 'list-heads', join(dir, bundles[0].file));
  expect(listed.match(/refs\/tags\/.*/g)).toEqual([`refs/tags/${generation - 3}`]);
});

test('a tree that is too deep to push is backed up and verified, and only its own restore fails', async () => {
  const { name, path } = await cluster.seed();
  const objects = [object('blob', 'deep')];
  objects.push(tree(['100644', 'f', objects[0]]));
  for (let level = 0; level < 3000; level++) objects.push(tree(['40000', 'd', objects.at(-1)]));
  const tip = commit(objects.at(-1));
  const input = packOf([tip, ...objects]);
  for (const replica of await cluster.settled(name)) await replica.git('index-pack', '--stdin', { input });
  await cluster.ok('POST', `${path}/refs`, { updates: [{ ref: 'refs/heads/deep', new: tip.oid }] });
  const dir = join(cluster.dir, 'deep');
  expect(await backup('create', dir)).toMatchObject({ code: 0, failed: [] });

  // With this stack, Git overflows on that walk, as it does with the usual one on some tens of thousands of folders.
  const withSmallStack = async (...args) => {
    const command = ['-c', 'ulimit -S -s 512; exec "$@"', 'sh', process.execPath, BIN, ...args, '--json'];
    const env = { COMITIA_URL: cluster.url, COMITIA_TOKEN: TOKEN };
    return JSON.parse((await run('sh', command, { encoding: 'utf8', env })).stdout);
  };
  expect((await withSmallStack('backup', 'verify', dir)).failed).toEqual([]);
  const refusal = [{ why: expect.stringContaining('folders nest deeper than the limit') }];
  expect((await withSmallStack('backup', 'restore', dir, '--repo', name, '--as', 'deep')).failed).toMatchObject(
    refusal,
  );
  const [{ dir: source }] = await cluster.settled(name);
  expect((await withSmallStack('repo', 'import', source, '--prefix', 'deep/')).failed).toMatchObject(refusal);
  expect((await cluster.ok('GET', '/repos?prefix=deep')).repos).toEqual([]);
});
