/** Behind a real nginx with deploy/nginx.conf, which decodes `%2F`, merges slashes and resolves dots. */

import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { REPOSITORY_ACTIONS } from '../../dist/api/paths.js';
import { Client } from '../../dist/client/index.js';
import { ROUTES } from '../../dist/http/routes/index.js';
import { Sandbox } from '../cli/harness.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { startNginx } from '../helpers/nginx.js';
import { freePort } from '../helpers/ports.js';
import { findProgram, testNeeding } from '../helpers/programs.js';

const nginxTest = testNeeding('nginx');
const author = { name: 'Test', email: 'test@example.com' };

const box = new Sandbox();
let cluster;
let url;
let client;
let stopNginx;
beforeAll(async () => {
  if (!findProgram('nginx')) return;
  const address = `127.0.0.1:${await freePort()}`;
  url = `http://${address}/git`;
  cluster = await Cluster.start({ nodes: 1, args: ['--public-url', url] });
  stopNginx = await startNginx(box.dir, address, [cluster.coordinator.address]);
  client = new Client({ url, token: TOKEN, retries: 0 });
});
afterAll(async () => {
  await stopNginx?.();
  await Promise.all([box.close(), cluster?.stop()]);
});

const start = (name) =>
  client.commit(name, { branch: 'main', message: name, author, files: [{ path: 'a/b', content: name }] });
const names = async (prefix) => (await client.repositories({ prefix })).repos.map(({ name }) => name);

test("the client knows every word that may follow a repository's name", async () => {
  const below = ROUTES.flatMap(({ path }) => /^\/repos\/:repo\/(.*)/.exec(path)?.[1] ?? []);
  expect(REPOSITORY_ACTIONS).toEqual(new Set(below));
});

nginxTest('the client reaches the repository that it names, whatever the name ends in', async () => {
  const all = ['team', 'team/a+b@c', 'team/log', 'team/log/refs', 'team/merges'];
  for (const name of all) await client.createRepository({ name });
  for (const name of all) {
    const { commit } = await start(name);
    expect(await client.repository(name)).toMatchObject({ name, url: `${url}/${name}.git` });
    expect((await client.refs(name)).refs).toEqual([{ ref: 'refs/heads/main', oid: commit }]);
    expect(await (await client.raw(name, { path: 'a/b' })).text()).toBe(name);
    expect((await client.log(name)).entries[0].name).toBe(name);
    expect((await client.updateRepository(name, { defaultBranch: 'next' })).name).toBe(name);
  }
  for (const name of all.slice(1)) expect((await client.deleteRepository(name)).name).toBe(name);
  expect(await names('team')).toEqual(['team']);
});

nginxTest('a name that nginx would tidy into another is refused', async () => {
  for (const name of ['kept', 'kept/inner']) await client.createRepository({ name });
  const untidy = ['kept/', '/kept', 'kept/.', 'other/../kept', 'kept//inner', 'kept%2Finner', 'kept?', 'kept#'];
  for (const name of untidy)
    await expect(client.deleteRepository(name), name).rejects.toMatchObject({ code: 'invalid' });
  await expect(client.revokeToken('../repos/kept')).rejects.toMatchObject({ code: 'invalid' });
  expect(await names('kept')).toEqual(['kept', 'kept/inner']);
});

nginxTest('a request by hand that could mean two repositories changes neither', async () => {
  for (const name of ['hand', 'hand/refs']) await client.createRepository({ name });
  const remove = (repo) => client.request({ method: 'DELETE', path: `/repos/${repo}` });
  await expect(remove('hand%2Frefs')).rejects.toThrow(/add \.git/);
  expect(await names('hand')).toEqual(['hand', 'hand/refs']);
  expect((await remove('hand%2Frefs.git')).name).toBe('hand/refs');
});

nginxTest('a key holds whether a request comes through nginx or not', async () => {
  await client.createRepository({ name: 'keyed/app' });
  const remove = (through) => through.deleteRepository('keyed/app', { idempotencyKey: 'delete' });
  expect(await remove(client)).toEqual(await remove(new Client({ url: cluster.url, token: TOKEN })));
});

nginxTest('Git and the command line work', async () => {
  const local = await Repo.init(cluster.dir);
  const tip = await local.commit(randomBytes(2 * 2 ** 20));
  const remote = `${url.replace('//', `//x:${TOKEN}@`)}/cli/app.git`;
  await local.git('push', remote, 'main');
  expect(await (await Repo.clone(cluster.dir, remote)).git('rev-parse', 'HEAD')).toBe(tip);
  box.env = { COMITIA_URL: `${url}/`, COMITIA_TOKEN: TOKEN };
  expect((await box.json(['repo', 'protect', 'cli/app', 'refs/heads/*'])).rules).toHaveLength(1);
  await box.git(['clone', '-q', '--bare', local.dir, 'old/tree.git']);
  await box.json(['repo', 'import', 'old', '--prefix', 'cli/']);
  expect((await box.json(['repo', 'show', 'cli/tree'])).name).toBe('cli/tree');
  expect(await cluster.refs('cli/tree')).toEqual({ 'refs/heads/main': tip });
});
