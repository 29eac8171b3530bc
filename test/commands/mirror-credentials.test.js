import { randomBytes } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parseSource } from '../../dist/operations/mirror.js';
import { GitServer } from '../helpers/git-server.js';
import { nothingLeft } from '../helpers/leftovers.js';
import { descendants } from '../helpers/processes.js';
import { findProgram } from '../helpers/programs.js';
import { mirror } from './helpers/commands.js';
import { cluster, expectCopy, holdPack, server, upstreamWith, useUpstream } from './helpers/mirrors.js';

/** Puts a `git` before the real one, which notes its arguments in `git-arguments`. */
function recordingGit(_, dir) {
  const bin = join(dir, 'bin');
  const script = `#!/bin/sh\nprintf '%s\\n' "$*" >>'${dir}/git-arguments'\nexec '${findProgram('git')}' "$@"\n`;
  mkdirSync(bin, { recursive: true });
  writeFileSync(join(bin, 'git'), script, { mode: 0o755 });
  return { PATH: bin + delimiter + process.env.PATH };
}

useUpstream({ nodeEnv: recordingGit });

test.each(
  ['file:///repo.git', '/repo.git', 'ssh://host/a', 'git://host/a', 'ext::cmd', 'host:a', '--help'].concat([
    'http://host/a?token=secret',
    'http://host/a#secret',
    'http://a=b/c',
    'http://u:secret%0A@host/a',
    'http://u:secret@/',
  ]),
)('the URL %s is refused, and not repeated', (url) => {
  expect(() => parseSource({ url })).toThrow(
    expect.objectContaining({ code: 'invalid', message: expect.not.stringMatching(/secret|host\//) }),
  );
});

describe('credentials', () => {
  const [username, marker] = [`user-${randomBytes(8).toString('hex')}`, randomBytes(8).toString('hex')];
  const password = `${marker} '"$x%s\\n@:/é`;
  const login = `${username}:${password}`;
  const secret = new RegExp([username, marker, Buffer.from(login).toString('base64').slice(0, 24)].join('|'));
  const inUrl = (url, word = password) => url.replace('//', `//${username}:${encodeURIComponent(word)}@`);

  /** The store, the journals, the replicas, the scratch repositories, and the arguments of every Git so far. */
  function filesWithSecret() {
    const files = readdirSync(cluster.dir, { recursive: true }).filter((file) => /^(store|node-|git-arg)/.test(file));
    expect(files).toEqual(expect.arrayContaining(['store.db', 'git-arguments']));
    return files.filter((file) => {
      const path = join(cluster.dir, file);
      return statSync(path, { throwIfNoEntry: false })?.isFile() && secret.test(readFileSync(path, 'latin1'));
    });
  }

  test('reach the upstream, and no command line, log, answer or file', async () => {
    const { upstream, url, name } = await upstreamWith();
    server.login = login;
    const held = holdPack();
    const first = mirror(cluster, name, { url, username, password }, { 'idempotency-key': 'first' });
    await held.reached;
    const running = cluster.nodes.flatMap(({ pid }) => descendants(pid)).map(({ command }) => command);
    expect(running.join('\n')).toMatch(/remote-http .*http:/);
    expect(running.join('\n')).not.toMatch(secret);
    expect(filesWithSecret()).toEqual([]);
    server.beforePack = undefined;
    held.release();

    const answers = [await first];
    await upstream.commit('three');
    for (const [key, source] of [inUrl(url), inUrl(url, `${marker}-wrong`), inUrl(`${url}-absent`)].entries()) {
      answers.push(await mirror(cluster, name, source, { 'idempotency-key': `key-${key}` }));
    }
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 400, 400]);
    expect(answers[2].error.message).toContain('Authentication failed');
    await expectCopy(name, upstream);
    await nothingLeft(cluster);
    const logs = [cluster.coordinator, ...cluster.nodes].map((process) => process.logs);
    expect(JSON.stringify([answers, logs, await cluster.ok('GET', `/repos/${name}/log`)])).not.toMatch(secret);
    expect(filesWithSecret()).toEqual([]);
    expect((await mirror(cluster, name, url)).error.message).toContain('asks for credentials');
  });

  test('do not follow a redirect to another server', async () => {
    const { url, name } = await upstreamWith();
    const other = await GitServer.start(cluster.dir);
    onTestFinished(() => other.stop());
    Object.assign(server, { login, redirectTo: other.origin });
    other.login = login;
    expect(await mirror(cluster, name, inUrl(url))).toMatchObject({ status: 400 });
    expect(server.requests.map((request) => request.login)).toContain(login);
    expect(new Set(other.requests.map((request) => request.login))).toEqual(new Set([undefined]));
  });
});
