import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { TOKEN } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { harmless } from '../helpers/leftovers.js';
import { until } from '../helpers/wait.js';
import { finalTable, headsOnDisks, MAIN, mirror } from './helpers/commands.js';
import { cluster, expectCopy, holdPack, mirroredBefore, server, upstreamWith, useUpstream } from './helpers/mirrors.js';

const ALL = ['committed', 'committed', 'committed'];

useUpstream();

test.each(['sha1', 'sha256'])('an import with %s creates the repository, and downloads once', async (format) => {
  const { upstream, url, name } = await upstreamWith(`--object-format=${format}`, '-b', 'trunk');
  const answer = await mirror(cluster, name, url);
  expect(answer).toEqual({ status: 200, transaction: expect.any(String), subtransactions: 1, generation: 2 });
  expect(await finalTable(cluster, answer)).toEqual([
    ['set refs/heads/a, set refs/heads/trunk, set refs/pull/1/head, 1 more', ...ALL],
    ['exit 0', ...ALL],
  ]);
  await expectCopy(name, upstream);
  expect(await cluster.ok('GET', `/repos/${name}`)).toMatchObject({ objectFormat: format, defaultBranch: 'trunk' });
  expect(server.requests.filter(({ method }) => method === 'GET')).toHaveLength(1);

  await upstream.commit('three');
  expect(await mirror(cluster, name, url)).toMatchObject({ generation: 3 });
  await expectCopy(name, upstream);
});

describe('a refresh', () => {
  test('forces and prunes in one write, lets a become a/b, and copies HEAD', async () => {
    const { upstream, url, name } = await mirroredBefore();
    await cluster.ok('POST', `/repos/${name}/refs`, { updates: [{ ref: 'refs/heads/only-here', new: 'main' }] });
    await upstream.git('branch', '-m', 'a', 'a/b');
    await upstream.git('tag', '-f', 'v1');
    await upstream.git('update-ref', 'refs/pull/1/head', 'a/b');
    await upstream.git('symbolic-ref', 'HEAD', 'refs/heads/a/b');
    const answer = await mirror(cluster, name, url);
    expect(answer).toMatchObject({ status: 200, generation: 4 });
    const table = await finalTable(cluster, answer);
    expect(table[0]).toEqual(['delete refs/heads/a, delete refs/heads/only-here', ...ALL]);
    await expectCopy(name, upstream);
    expect((await cluster.ok('GET', `/repos/${name}/log?after=3`)).entries).toMatchObject([{ type: 'mirror' }]);

    await upstream.git('branch', '-m', 'a/b', 'a');
    expect(await mirror(cluster, name, url)).toMatchObject({ status: 200 });
    await expectCopy(name, upstream);
  });

  test('downloads only what is new, and changes nothing if nothing is', async () => {
    const { upstream, url, name } = await upstreamWith();
    await upstream.commit(randomBytes(100_000), 'large');
    const sizes = [];
    server.beforePack = ({ body }) => void sizes.push(body.length);
    await mirror(cluster, name, url);
    await upstream.commit('three');
    await mirror(cluster, name, url);
    await harmless(cluster, name, async () => {
      expect(await mirror(cluster, name, url)).toMatchObject({ status: 200, subtransactions: 0, generation: 3 });
    });
    expect(sizes.map((size) => size > 100_000)).toEqual([true, false]);
    await expectCopy(name, upstream);
  });

  test('from an empty upstream prunes everything only when that is asked for', async () => {
    const { name } = await mirroredBefore();
    const empty = await Repo.init(cluster.dir, '-b', 'unborn');
    const url = server.urlOf(empty);
    await harmless(cluster, name, async () => {
      for (const dryRun of [undefined, true])
        expect(await mirror(cluster, name, { url, dryRun })).toMatchObject({
          status: 409,
          error: { reason: 'empty_source' },
        });
      expect(await cluster.cli('repo', 'mirror', name, url)).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(/would delete 4 refs.*--allow-empty/),
      });
    });
    expect((await cluster.cli('repo', 'mirror', name, url, '--allow-empty')).code).toBe(0);
    await expectCopy(name, empty);
    // Where there is nothing to lose, there is nothing to ask for.
    for (const target of [name, `${name}-empty`]) {
      expect(await mirror(cluster, target, url)).toMatchObject({ status: 200 });
      await expectCopy(target, empty);
    }
  });

  test("keeps HEAD if the upstream's names no branch", async () => {
    const { upstream, url, name } = await mirroredBefore();
    await upstream.git('checkout', '-q', '--detach');
    await upstream.commit('on no branch');
    expect(await mirror(cluster, name, url)).toMatchObject({ status: 200 });
    await expectOnEveryDisk(cluster, name, await upstream.refs());
    expect(await headsOnDisks(cluster, name)).toEqual([MAIN, MAIN, MAIN]);
  });

  test('moves a protected branch forward, and changes nothing if it would force it', async () => {
    const { upstream, url, name } = await mirroredBefore();
    await cluster.ok('PUT', `/repos/${name}/protections`, { rules: [{ pattern: MAIN }] });
    expect(await mirror(cluster, name, url)).toMatchObject({ status: 200 });
    await expectCopy(name, upstream);
    await upstream.git('commit', '-q', '--amend', '-m', 'rewritten');
    await upstream.git('branch', 'new');
    await harmless(cluster, name, async () => {
      expect(await mirror(cluster, name, url)).toMatchObject({ status: 403, error: { code: 'protected', ref: MAIN } });
    });
  });

  test('goes on without a node, which catches up', async () => {
    const { upstream, url, name } = await mirroredBefore();
    await cluster.nodes[0].kill();
    expect(await mirror(cluster, name, url)).toMatchObject({ status: 200 });
    await revive(cluster);
    await expectCopy(name, upstream);
  });

  test('holds up no write while it downloads, and then overrides that', async () => {
    const { upstream, url, name } = await mirroredBefore();
    const held = holdPack();
    const answer = mirror(cluster, name, url);
    await held.reached;
    await cluster.ok('POST', `/repos/${name}/refs`, { updates: [{ ref: MAIN, new: 'a' }] });
    held.release();
    expect(await answer).toMatchObject({ status: 200, generation: 4 });
    await expectCopy(name, upstream);
  });
});

describe('a dry run', () => {
  test('lists what the mirror then does, and changes nothing', async () => {
    const { upstream, url, name } = await mirroredBefore();
    await upstream.git('branch', '-m', 'a', 'b');
    await upstream.git('symbolic-ref', 'HEAD', 'refs/heads/b');
    let answer;
    await harmless(cluster, name, async () => {
      answer = await mirror(cluster, name, { url, dryRun: true });
      const { code, stdout } = await cluster.cli('repo', 'mirror', name, url, '--dry-run');
      expect(code).toBe(0);
      expect(stdout).toMatch(/^delete +refs\/heads\/a .*^create +refs\/heads\/b .*^update +refs\/heads\/main /ms);
      expect(stdout).toContain(`would change 3 refs of ${name}, and make b its default branch`);
    });
    await mirror(cluster, name, url);
    const [{ updates, defaultBranch }] = (await cluster.ok('GET', `/repos/${name}/log?after=2`)).entries;
    expect(answer).toMatchObject({ status: 200, generation: 2, preview: { creates: false, updates, defaultBranch } });
    expect((await mirror(cluster, name, { url, dryRun: true })).preview).toEqual({ creates: false, updates: [] });
  });

  test('creates nothing, and is never taken for the mirror under one idempotency key', async () => {
    const { url, name } = await upstreamWith();
    const key = { 'idempotency-key': name };
    const { preview } = await mirror(cluster, name, { url, dryRun: true }, key);
    expect(preview).toMatchObject({ creates: true, defaultBranch: 'main', updates: { length: 4 } });
    expect((await cluster.api('GET', `/repos/${name}`)).status).toBe(404);
    expect(await mirror(cluster, name, url, key)).toMatchObject({ status: 200, generation: 2 });
  });
});

test('thousands of refs, with names that are not UTF-8 among them, take one vote to add and one to prune', async () => {
  const { upstream, url, name } = await upstreamWith();
  const tip = await upstream.git('rev-parse', 'HEAD');
  const names = ['x\xfe', 'x\xff', ...Array.from({ length: 2000 }, (_, index) => `t${index}`)];
  const packedRefs = join(upstream.dir, '.git/packed-refs');
  writeFileSync(packedRefs, names.map((tag) => `${tip} refs/tags/${tag}\n`).join(''), 'latin1');
  expect(await mirror(cluster, name, url)).toMatchObject({ status: 200, subtransactions: 1 });
  for (const replica of await cluster.settled(name)) expect(await replica.refs()).toEqual(await upstream.refs());
  writeFileSync(packedRefs, '');
  expect(await mirror(cluster, name, url)).toMatchObject({ status: 200, subtransactions: 1 });
  await expectCopy(name, upstream);
});

test('two imports that race for one name both succeed', async () => {
  const { upstream, url, name } = await upstreamWith();
  const held = holdPack();
  const slow = mirror(cluster, name, url);
  await held.reached;
  server.beforePack = undefined;
  expect(await mirror(cluster, name, url)).toMatchObject({ status: 200, generation: 2 });
  held.release();
  expect(await slow).toMatchObject({ status: 200, generation: 2 });
  await expectCopy(name, upstream);
});

describe('progress', () => {
  test('is printed by comitia repo mirror, unless it is told to be quiet', async () => {
    const { url, name } = await upstreamWith();
    const { code, stdout, stderr } = await cluster.cli('repo', 'mirror', name, url, '--trace');
    expect(code).toBe(0);
    expect(stderr).toMatch(/Receiving objects: 100%.*Copying objects to node-1, node-2, node-3\nVoting on 4 refs\n$/s);
    expect(stderr).not.toContain(cluster.dir);
    expect(stdout).toMatch(new RegExp(`^SUBTRANSACTION .*^Mirrored ${name} at generation 2.\n$`, 'ms'));
    expect(await cluster.cli('repo', 'mirror', name, url, '--quiet')).toMatchObject({ code: 0, stderr: '' });
  });

  test('begins before the download ends, and the mirror goes on if its client leaves', async () => {
    const { upstream, url, name } = await upstreamWith();
    const held = holdPack();
    const response = await fetch(`${cluster.url}/api/v1/repos/${name}/mirror`, {
      method: 'POST',
      headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json', accept: 'application/x-ndjson' },
      body: JSON.stringify({ url }),
    });
    expect(response.headers.get('content-type')).toBe('application/x-ndjson');
    await held.reached;
    await response.body.cancel();
    held.release();
    await until('the mirror is done', async () => MAIN in (await cluster.refs(name)));
    await expectCopy(name, upstream);
  });
});

test('a name that a rename frees during the download does not become a second repository', async () => {
  const { url, name } = await upstreamWith();
  const held = holdPack();
  const answer = mirror(cluster, name, url);
  await held.reached;
  await cluster.ok('POST', '/repos', { name });
  await cluster.ok('PATCH', `/repos/${name}`, { name: `${name}-renamed` });
  held.release();
  expect(await answer).toMatchObject({ status: 404 });
  expect((await cluster.api('GET', `/repos/${name}`)).status).toBe(404);
});
