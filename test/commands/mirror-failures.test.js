import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { revive } from '../helpers/checks.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo } from '../helpers/git.js';
import { harmless } from '../helpers/leftovers.js';
import { descendants } from '../helpers/processes.js';
import { mirror } from './helpers/commands.js';
import { cluster, holdPack, mirroredBefore, server, upstreamWith, useUpstream } from './helpers/mirrors.js';

useUpstream({ args: ['--max-pack-size', '1MiB'] });

describe('a failed download changes nothing, and creates nothing', () => {
  const sabotage = (beforePack) => () => void Object.assign(server, { beforePack });
  const addObject = async (upstream, type, input) =>
    upstream.git('hash-object', '-w', '--literally', '--stdin', '-t', type, { input });

  test.each([
    ['there is no such repository', ({ url }) => `${url}-absent`, /cannot download .*not found/],
    ['the server wants credentials', () => void Object.assign(server, { login: 'a:b' }), /asks for credentials/],
    ['the pack breaks off', sabotage(({ response, body }) => response.end(body.subarray(0, -40))), /cannot download/],
    [
      'the pack is corrupt',
      sabotage(({ body }) => body.fill(0x55, body.indexOf('PACK') + 20, body.indexOf('PACK') + 40)),
      /cannot download/,
    ],
    [
      'an object is malformed',
      async ({ upstream }) => {
        const tree = await upstream.git('rev-parse', 'HEAD^{tree}');
        const text = `tree ${tree}\nauthor Nobody 1 +0000\ncommitter Nobody 1 +0000\n\n`;
        writeFileSync(join(upstream.dir, '.git/refs/heads/bad'), `${await addObject(upstream, 'commit', text)}\n`);
      },
      /missingEmail/,
    ],
    [
      'a branch is not a commit',
      async ({ upstream }) => {
        writeFileSync(join(upstream.dir, '.git/refs/heads/bad'), `${await upstream.git('rev-parse', 'v1')}\n`);
      },
      /refs\/heads\/bad/,
    ],
    [
      'the upstream is shallow',
      async ({ upstream }) => {
        await upstream.commit('four');
        return server.urlOf(await Repo.clone(cluster.dir, `file://${upstream.dir}`, '--depth=1'));
      },
      /is shallow/,
    ],
    [
      'the pack is over the limit',
      async ({ upstream }) => void (await upstream.commit(randomBytes(2 ** 21))),
      /--max-pack-size/,
    ],
  ])('if %s', async (_, spoil, why) => {
    const made = await mirroredBefore();
    const url = (await spoil(made)) ?? made.url;
    await harmless(cluster, made.name, async () => {
      for (const name of [made.name, 'never']) {
        const { status, error } = await mirror(cluster, name, url);
        expect(error?.message).toMatch(why);
        expect([400, 413]).toContain(status);
      }
    });
    expect((await cluster.api('GET', '/repos/never')).status).toBe(404);
  });

  test('if the download passes the limit, without waiting for its end', async () => {
    const { upstream, url, name } = await mirroredBefore();
    await upstream.commit(randomBytes(2 ** 21));
    server.beforePack = ({ response, body }) => {
      response.write(body.subarray(0, -100_000));
      return once(response, 'close');
    };
    await harmless(cluster, name, async () => {
      for (const target of [name, 'never']) {
        const { status, error } = await mirror(cluster, target, url);
        expect([status, error.message]).toEqual([413, 'the pack is over the limit of 1048576 bytes (--max-pack-size)']);
      }
    });
    expect(server.requests.filter(({ method }) => method === 'GET')).toHaveLength(3);
  });

  test('if the upstream has the other hash', async () => {
    const { name } = await mirroredBefore();
    const { url } = await upstreamWith('--object-format=sha256');
    await harmless(cluster, name, async () => {
      expect((await mirror(cluster, name, url)).error.message).toBe(
        'the repository uses sha1, and the upstream sha256',
      );
    });
  });

  test('if the node that downloads dies', async () => {
    const { url, name } = await mirroredBefore();
    await harmless(cluster, name, async () => {
      const held = holdPack();
      const answer = mirror(cluster, name, url);
      await held.reached;
      await cluster.nodes.find(({ pid }) => descendants(pid).some(({ command }) => command.includes(url))).kill();
      expect(await answer).toMatchObject({ status: 503 });
      held.release();
      await revive(cluster);
    });
  });
});

describe('a first mirror that fails after its download', () => {
  // The vote on the refs begins with this call, and so does the deletion that follows its failure.
  const trapVote = (action, skip) =>
    cluster.coordinator.trap('before', POINTS.Writer.gatherQuorum, action, {
      code: 'overloaded',
      skip,
    });

  test('leaves the name free', async () => {
    const { url, name } = await upstreamWith();
    await trapVote('fail');
    expect(await mirror(cluster, name, url)).toMatchObject({ status: 429 });
    expect((await cluster.api('GET', `/repos/${name}`)).status).toBe(404);
    expect(await mirror(cluster, name, url)).toMatchObject({ status: 200, generation: 2 });
  });

  test('keeps what somebody has pushed to it, even at the last moment', async () => {
    const { upstream, url, name } = await upstreamWith();
    await trapVote('fail');
    const deletion = await trapVote('hold', 1);
    const answer = mirror(cluster, name, url);
    await Promise.race([deletion.sprung, answer]);
    // A small pack would leave an idle Git process behind for a while.
    await upstream.commit(randomBytes(100_000));
    await upstream.git('push', '-q', cluster.gitUrl(name), 'main:refs/heads/a');
    deletion.release();
    expect(await answer).toMatchObject({ status: 429 });
    expect(Object.keys(await cluster.refs(name))).toEqual(['refs/heads/a']);
  });
});
