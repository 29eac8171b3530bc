import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { errorsLogged, nothingLeft } from '../helpers/leftovers.js';
import { ORIGIN, Pair, startBoth, stopBoth, Twins } from './helpers/twins.js';

const MAIN = 'refs/heads/main';
const NOWHERE = [false, false, false];

let cluster;
beforeAll(async () => {
  cluster = await startBoth();
});
afterAll(() => stopBoth(cluster));

describe.each(['sha1', 'sha256'])('a push with %s does what it does in a plain repository', (format) => {
  async function seeded() {
    const twins = await Twins.create(cluster, { format });
    const client = await twins.init();
    const commits = [await client.commit('one'), await client.commit('two')];
    expect(await client.push('main')).toMatchObject({ code: 0, results: { [MAIN]: '*' } });
    return { twins, client, commits };
  }

  /** A clone of depth one, with a branch `cut` whose history is neither in the clone nor on the server. */
  async function withCutHistory(twins) {
    const elsewhere = await twins.init();
    await elsewhere.commit('far one');
    const root = await elsewhere.commit('far two');
    const clone = await twins.clone('--depth=1');
    await clone.git('fetch', '-q', '--depth=1', `file://${elsewhere.repos[0].dir}`, 'main:cut');
    await clone.git('checkout', '-q', 'cut');
    const tip = await clone.commit('far three');
    await clone.git('checkout', '-q', 'main');
    return { clone, cut: [root, tip] };
  }

  test('fast-forward, force and lease', async () => {
    const { twins, client, commits } = await seeded();
    const three = await client.commit('three');
    expect(await client.push('main')).toMatchObject({ results: { [MAIN]: ' ' }, refs: { [MAIN]: three } });
    expect(await client.push('main')).toMatchObject({ code: 0, results: { [MAIN]: '=' } });
    expect(await client.push('main~1:main')).toMatchObject({ code: 1, refs: { [MAIN]: three } });
    expect(await client.push('--force', 'main~1:main')).toMatchObject({ code: 0, refs: { [MAIN]: commits[1] } });
    expect(await client.push(`--force-with-lease=main:${three}`, 'main~2:main')).toMatchObject({ code: 1 });
    expect(await client.push('--force-with-lease', 'main~2:main')).toMatchObject({ refs: { [MAIN]: commits[0] } });
    await twins.fsck();
  });

  test('deletion, but not of the default branch', async () => {
    const { client, commits } = await seeded();
    await client.push('main:side', 'main:refs/tags/v1');
    expect((await client.push('--delete', 'refs/heads/absent')).code).toBe(0);
    const { code, results, refs, stdout } = await client.push('--delete', 'side', 'main', 'v1');
    expect(results).toEqual({ 'refs/heads/side': '-', [MAIN]: '!', 'refs/tags/v1': '-' });
    expect({ code, refs }).toEqual({ code: 1, refs: { [MAIN]: commits[1] } });
    expect(stdout).toContain('refs/heads/main is the default branch, which a push may not delete');
  });

  test('--mirror, with tags of every kind and refs outside heads and tags', async () => {
    const { twins, client } = await seeded();
    await client.push('main:doomed');
    await client.git('remote', 'remove', 'origin');
    await client.git('config', 'remote.origin.url', ORIGIN);
    await client.git('tag', '-m', 'inner', 'inner');
    await client.git('tag', '-m', 'outer', 'outer', 'inner');
    await client.git('tag', 'tree', 'main^{tree}');
    await client.git('notes', 'add', '-m', 'a note');
    await client.git('update-ref', 'refs/changes/01/1/1', 'main~1');
    await client.git('replace', 'main', 'main~1');
    const { code, refs } = await client.push('--mirror');
    expect({ code, refs }).toEqual({ code: 0, refs: await client.repos[0].refs() });
    expect(Object.keys(refs)).toHaveLength(7);
    await (await twins.clone('--mirror')).git('fsck');
  });

  test('one refused ref does not stop the others, and its objects stay out', async () => {
    const { twins, client, commits } = await seeded();
    await client.push('main:a', 'main:x/y');
    const good = await client.commit('good');
    const bad = await client.commit('bad');
    const { code, results, refs, stdout } = await client.push('main:a/b', 'main~1:main', 'main:x', 'main:refs/funny');
    expect(results).toEqual({ 'refs/heads/a/b': '!', [MAIN]: ' ', 'refs/heads/x': '!', 'refs/funny': '!' });
    expect(code).toBe(1);
    expect(refs).toEqual({ [MAIN]: good, 'refs/heads/a': commits[1], 'refs/heads/x/y': commits[1] });
    expect(stdout).toContain('refs/heads/a/b cannot be created while refs/heads/a exists');
    expect(await twins.have(bad)).toEqual(NOWHERE);
    expect(await twins.have(await client.git('rev-parse', 'main:file'))).toEqual(NOWHERE);
    await twins.fsck();
  });

  test('a and a/b replace each other in one push', async () => {
    const { client, commits } = await seeded();
    await client.push('main:a');
    expect((await client.push(':a', 'main:a/b')).refs).toEqual({ [MAIN]: commits[1], 'refs/heads/a/b': commits[1] });
    expect((await client.push(':a/b', 'main:a')).refs).toEqual({ [MAIN]: commits[1], 'refs/heads/a': commits[1] });
  });

  test('a branch takes only a commit', async () => {
    const { client } = await seeded();
    await client.git('tag', '-m', 'tag', 'tag');
    const specs = ['main^{tree}:refs/heads/tree', 'tag:refs/heads/tag', 'main:file:refs/tags/blob'];
    const { results, stdout } = await client.push(...specs);
    expect(results).toMatchObject({ 'refs/heads/tree': '!', 'refs/heads/tag': '!' });
    expect(stdout).toMatch(/\*\t.*refs\/tags\/blob/);
    expect(stdout).toContain('is a tree, not a commit');
  });

  test('--atomic applies all or nothing', async () => {
    const { twins, client, commits } = await seeded();
    const tip = await client.commit('three');
    for (const bad of ['main:main/below', 'main:refs/funny', 'main^{tree}:refs/heads/tree']) {
      const { code, refs } = await client.push('--atomic', 'main', 'main:side', bad);
      expect({ code, refs }).toEqual({ code: 1, refs: { [MAIN]: commits[1] } });
    }
    expect(await twins.have(tip)).toEqual(NOWHERE);
    expect((await client.push('--atomic', 'main', 'main:side')).refs).toEqual({ [MAIN]: tip, 'refs/heads/side': tip });
  });

  test('push options are taken, and logged', async () => {
    const { twins, client } = await seeded();
    await client.commit('three');
    expect((await client.push('-o', 'ci.skip', '-o', 'título=a b', 'main')).code).toBe(0);
    const { entries } = await cluster.ok('GET', `/repos/${twins.name}/log`);
    expect(entries.at(-1).pushOptions).toEqual(['ci.skip', 'título=a b']);
  });

  test('from a shallow clone whose history the server has', async () => {
    const { twins } = await seeded();
    const clone = await twins.clone('--depth=1');
    const tip = await clone.commit('three');
    expect(await clone.push('main')).toMatchObject({ code: 0, refs: { [MAIN]: tip } });
    await twins.fsck();
  });

  test('from a shallow clone whose history the server lacks, alone and beside a good ref', async () => {
    const { twins } = await seeded();
    const { clone, cut } = await withCutHistory(twins);
    const alone = await clone.push('cut');
    expect(alone).toMatchObject({ code: 1, stdout: expect.stringContaining('shallow update not allowed') });

    const tip = await clone.commit('three');
    await clone.git('tag', '-m', 'on the cut', 'on-cut', 'cut');
    const { results, refs } = await clone.push('cut', 'main', 'on-cut');
    expect(results).toEqual({ 'refs/heads/cut': '!', [MAIN]: ' ', 'refs/tags/on-cut': '!' });
    expect(refs).toEqual({ [MAIN]: tip });
    for (const oid of cut) expect(await twins.have(oid)).toEqual(NOWHERE);
    await twins.fsck();
  });

  test('from a partial clone', async () => {
    const { twins } = await seeded();
    const clone = await twins.clone('--filter=blob:none');
    const tip = await clone.commit('three');
    expect(await clone.push('main')).toMatchObject({ code: 0, refs: { [MAIN]: tip } });
    await twins.fsck();
  });

  test('progress comes from the server, unless the client is quiet', async () => {
    const { client } = await seeded();
    const text = 'a line that is long enough to be worth a delta\n'.repeat(50);
    await client.commit(text);
    await client.commit(`${text}more`);
    // A small pack is not staged, and has no progress of its own.
    await client.commit(randomBytes(100_000), 'large');
    const { stderr } = await client.push('--progress', 'main');
    expect(stderr).toMatch(/remote: Resolving deltas: 100%.*done/);
    expect(stderr).toMatch(/remote: Generation 3 is committed on node-\d, node-\d/);
    await client.commit(`${text}still more`);
    expect(await client.compare('push', '--quiet', 'origin', 'main')).toMatchObject({ code: 0, stderr: '' });
  });

  test('a client with the other hash is refused', async () => {
    const { twins } = await seeded();
    const other = new Pair(twins);
    await other.git('init', '-q', '-b', 'main', `--object-format=${format === 'sha1' ? 'sha256' : 'sha1'}`);
    await other.commit('one');
    const { code, stderr } = await other.compare('push', ORIGIN, 'main:other');
    expect(code).not.toBe(0);
    expect(stderr).toContain('hash algorithm');
    expect(Object.keys(await twins.refs())).toEqual([MAIN]);
  });
});

test('none of this left anything behind, logged an error or needed a repair', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
  expect(await cluster.repairs()).toBe(0);
});
