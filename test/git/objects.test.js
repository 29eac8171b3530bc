import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, expectReplicas, harmless, nothingLeft } from '../helpers/leftovers.js';
import { change, commit, deltaOn, object, packOf, tree } from './helpers/pack.js';
import { rawPush } from './helpers/wire.js';

const MAIN = 'refs/heads/main';
const NEW = 'refs/heads/new';
const ACCEPTED = ['unpack ok', `ok ${NEW}`];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

/** Pushes the first of these objects with the stock client. */
async function pushObjects(client, objects, url = 'origin') {
  for (const { type, data } of objects) {
    await client.git('hash-object', '-w', '--literally', '--stdin', '-t', type, { input: data });
  }
  return client.try('push', url, `${objects[0].oid}:${NEW}`);
}

function withTree(mode, name) {
  const blob = object('blob', 'text');
  const inner = tree(['100644', 'file', blob]);
  const root = tree([mode, name, inner]);
  return [commit(root), root, inner, blob];
}

describe('an old history', () => {
  test.each([
    ['badTimezone', change({ author: 'A <a@example.com> 1700000000 +051800' }).objects],
    ['missingSpaceBeforeDate', change({ author: 'A <a@example.com>1700000000 +0000' }).objects],
    ['zeroPaddedFilemode', withTree('040000', 'folder')],
  ])('with %s is accepted and cloned', async (fault, objects) => {
    const { name, client } = await cluster.seed();
    expect(await pushObjects(client, objects)).toMatchObject({ code: 0 });
    const clone = await Repo.clone(cluster.dir, cluster.gitUrl(name));
    expect(await clone.git('rev-parse', 'origin/new')).toBe(objects[0].oid);
    expect((await clone.try('fsck', '--strict')).stderr).toContain(fault);
  });

  test('with a .git folder is refused', async () => {
    const { name, client } = await cluster.seed();
    await harmless(cluster, name, async () => {
      const { code, stderr } = await pushObjects(client, withTree('40000', '.git'));
      expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining('hasDotgit') });
    });
  });

  test('with another fault is refused until --fsck-ignore allows it', async () => {
    const { name, client } = await cluster.seed();
    const { objects, oid } = change({ author: 'Nobody 1700000000 +0000' });
    await harmless(cluster, name, async () => {
      const { code, stderr } = await pushObjects(client, objects);
      expect(code).toBe(1);
      expect(stderr).toContain(`remote unpack failed: the pack is refused: object ${oid}: missingEmail`);
    });
    // Only newer Git has the second, and an older one would die of it.
    cluster.coordinator.args.push('--fsck-ignore', 'missingEmail', '--fsck-ignore', 'largePathname');
    await cluster.coordinator.restart();
    expect(await pushObjects(client, objects)).toMatchObject({ code: 0 });
    for (const replica of await cluster.settled(name)) expect((await replica.refs())[NEW]).toBe(oid);
  });
});

describe('a pack that holds an object twice', () => {
  const base = object('blob', 'the base of a delta');
  const derived = deltaOn(base, ', and more');
  const root = tree(['100644', 'a', base], ['100644', 'b', derived]);
  const tip = commit(root);

  test.each([
    ['a commit', [tip, tip, root, base, derived]],
    ['a delta', [tip, root, base, derived, derived]],
    ['the base of a delta', [tip, root, base, base, derived]],
  ])('is accepted when that is %s', async (_, objects) => {
    const { name, commits } = await cluster.seed();
    expect(await rawPush(cluster, name, [[ZERO, tip.oid, NEW]], packOf(objects))).toEqual(ACCEPTED);
    await expectReplicas(cluster, name, { [MAIN]: commits[1], [NEW]: tip.oid });
  });

  test('is accepted when it is thin, and when it creates the repository', async () => {
    const first = tree(['100644', 'a', base]);
    const start = commit(first);
    await rawPush(cluster, 'twice', [[ZERO, start.oid, MAIN]], packOf([start, first, first, base]));
    expect(await rawPush(cluster, 'twice', [[ZERO, tip.oid, NEW]], packOf([tip, tip, root, derived]))).toEqual(
      ACCEPTED,
    );
    await expectReplicas(cluster, 'twice', { [MAIN]: start.oid, [NEW]: tip.oid });
  });

  test('is checked like any other', async () => {
    const { name } = await cluster.seed();
    const faulty = commit(root, { author: 'A <a@example.com> never +0000' });
    const orphan = commit(root, { parent: '1'.repeat(40) });
    const packs = [
      [tip, root, base, base],
      [tip, base, base, derived],
      [faulty, root, base, base, derived],
      [orphan, root, base, base, derived],
    ];
    await harmless(cluster, name, async () => {
      for (const objects of packs) {
        const report = await rawPush(cluster, name, [[ZERO, objects[0].oid, NEW]], packOf(objects));
        expect(report).toEqual([expect.stringMatching(/^unpack the pack is refused: /), `ng ${NEW} unpacker error`]);
      }
    });
  });
});

test('a ref may point at what another ref of its push brought, although that one is refused', async () => {
  const { name, commits } = await cluster.seed();
  const shared = change({ parent: commits[1] });
  const own = change({ parent: shared.oid });
  const commands = [
    [ZERO, own.oid, `${MAIN}/below`],
    [ZERO, shared.oid, NEW],
  ];
  const report = await rawPush(cluster, name, commands, packOf([...own.objects, ...shared.objects]));
  expect(report).toEqual(['unpack ok', expect.stringMatching(/^ng /), `ok ${NEW}`]);
  await expectReplicas(cluster, name, { [MAIN]: commits[1], [NEW]: shared.oid });
  for (const replica of await cluster.settled(name)) {
    for (const { oid } of own.objects) expect(await replica.has(oid)).toBe(false);
  }
});

test('none of this left anything behind or logged an error', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});
