/** Installs the package as its users do. It needs the npm registry, so only `npm run test:install` runs it. */

import { cpSync, existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Sandbox } from '../cli/harness.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';

const box = new Sandbox();
// npm has put the checkout's tools on PATH, where they would hide one that an install lacks.
box.env.PATH = process.env.PATH.split(delimiter)
  .filter((folder) => !folder.includes('node_modules'))
  .join(delimiter);
const NETWORK = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) =>
      /_proxy$|^NODE_EXTRA_CA_CERTS$|^npm_config_(registry|userconfig)$/i.test(name),
    ),
  ),
  // Asking the registry about each package takes half of an install's time, so only one install does that again.
  npm_config_prefer_offline: 'true',
};
const source = box.path('source');
let tarball;
let clientTarball;

async function succeed(command, args, options) {
  const { status, stdout, stderr } = await box.spawn(command, args, options).done;
  if (status !== 0) throw new Error(`${command} ${args.join(' ')}:\n${stdout}${stderr}`);
  expect(stderr).not.toContain('EBADENGINE');
  return stdout.trim();
}

/** The log level is set, because a quieter one in the user's settings would hide the warning `EBADENGINE`. */
const npm = (cwd, ...args) => succeed('npm', args, { cwd, env: { ...NETWORK, npm_config_loglevel: 'warn' } });

async function freshClone(name) {
  await box.git(['clone', '-q', source, name]);
  return box.path(name);
}

function newProject(name) {
  box.write(`${name}/package.json`, '{"private": true, "type": "module"}');
  return box.path(name);
}

/** Runs a command that starts `up`, pushes to it, loads the dashboard, and gives the cluster to `more`. */
async function expectToServe(cwd, [command, ...args], more) {
  const run = box.spawn(command, [...args, '--listen', '127.0.0.1:0'], { cwd, env: NETWORK });
  const [, url] = await run.printed(/ready at (\S+),.* status.*\n\n/s);
  const token = (await succeed('cat', ['.comitia/admin-token'], { cwd })).trim();
  const remote = `${url.replace('://', `://x:${token}@`)}/demo.git`;
  const commit = await box.commit(cwd);
  await box.git(['push', '-q', remote, 'main']);
  expect(await box.git(['ls-remote', remote, 'main'])).toBe(`${commit}\trefs/heads/main`);
  await more?.({ url, token, commit });
  await expectDashboard(url);
  expect((await run.signal('SIGTERM')).status).toBe(0);
}

/** The page, and whatever it and its modules load. */
async function expectDashboard(url) {
  const page = await fetch(url);
  expect([page.status, page.headers.get('content-type')]).toEqual([200, expect.stringContaining('text/html')]);
  const linksIn = (text, pattern, base) => Array.from(text.matchAll(pattern), ([, link]) => new URL(link, base).href);
  const assets = new Set(linksIn(await page.text(), /<(?:script|link)\b[^>]*\b(?:src|href)="([^":]+)"/g, url));
  expect([...assets]).toContainEqual(expect.stringMatching(/\.js$/));
  for (const asset of assets) {
    const answer = await fetch(asset);
    expect([asset, answer.status]).toEqual([asset, 200]);
    for (const link of linksIn(await answer.text(), /(?:from|import) '(\.[^']+)'/g, asset)) assets.add(link);
  }
}

const PROGRAM = `
import { Client } from 'comitia/client';
import * as voting from 'comitia/voting';

const [url, token] = process.argv.slice(2);
const { refs } = await new Client({ url, token }).refs('demo');
console.log(JSON.stringify({ refs, voting: Object.keys(voting) }));
`;

async function expectToWork(name, ...installArgs) {
  const cwd = newProject(name);
  await npm(cwd, 'install', ...installArgs);
  const installed = join(cwd, 'node_modules/comitia');
  for (const file of ['dist/client/index.d.ts', 'dist/voting/index.d.ts', 'deploy/comitia-node.service'])
    expect([file, existsSync(join(installed, file))]).toEqual([file, true]);
  const program = box.write(`${name}/program.js`, PROGRAM);
  await expectToServe(cwd, [join(cwd, 'node_modules/.bin/comitia'), 'up'], async ({ url, token, commit }) => {
    expect(JSON.parse(await succeed('node', [program, url, token], { cwd }))).toEqual({
      refs: [{ ref: 'refs/heads/main', oid: commit }],
      voting: expect.arrayContaining(['Transaction']),
    });
  });
}

beforeAll(async () => {
  // The files as they are now, committed or not.
  const listed = await succeed('git', ['ls-files', '-z', '-co', '--exclude-standard'], { cwd: process.cwd() });
  for (const file of listed.split('\0').filter(existsSync)) cpSync(file, join(source, file));
  for (const args of ['init -q', 'add -A', 'commit -q -m source']) await box.git(args.split(' '), { cwd: source });

  const clone = await freshClone('packed');
  box.write('packed/deploy/.env', 'COMITIA_ADMIN_TOKEN=secret\n');
  await npm(clone, 'pack', '--pack-destination', box.dir);
  tarball = box.path(readdirSync(box.dir).find((name) => name.endsWith('.tgz')));
  await npm(join(clone, 'packages/client'), 'pack', '--pack-destination', box.dir);
  clientTarball = box.path(readdirSync(box.dir).find((name) => name.startsWith('comitia-client-')));
  // Nothing that is installed may lean on it.
  rmSync(clone, { recursive: true });
});
afterAll(() => box.close());

test("the tarball leaves out the Compose file's secrets", async () => {
  const files = (await succeed('tar', ['-tzf', tarball])).split('\n');
  expect(files).toContain('package/deploy/compose.yaml');
  expect(files).not.toContain('package/deploy/.env');
});

// It gets the newest versions that the ranges allow, as a user does, and so notices one that needs a newer Node.
test('from the tarball', () => expectToWork('from-tarball', '--no-prefer-offline', tarball));

const TYPED_PROGRAM = `
import { Client, type FeedEvent, isComitiaError } from 'comitia-client';

const client = new Client({ url: URL, token: TOKEN });
await client.createRepository({ name: 'alone' });
const events: FeedEvent[] = (await client.events({ prefix: 'alone' })).events;
// @ts-expect-error A repository needs a name.
const refusal: unknown = await client.createRepository({}).catch((error) => error);
console.log(events.map(({ type, repo }) => type + ' ' + repo).join(), isComitiaError(refusal, 'invalid'));
`;

test('the client installs alone, has its types, and talks to a server', async ({ onTestFinished }) => {
  const cwd = newProject('client-only');
  await npm(cwd, 'install', '--offline', clientTarball);
  expect(readdirSync(join(cwd, 'node_modules'))).toEqual(['.package-lock.json', 'comitia-client']);
  const installed = join(cwd, 'node_modules/comitia-client');
  expect(readdirSync(installed)).toEqual(['LICENSE', 'README.md', 'dist', 'package.json']);
  const versionIn = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')).version;
  expect(versionIn(installed)).toBe(versionIn('.'));

  const cluster = await Cluster.start({ nodes: 1 });
  onTestFinished(() => cluster.stop());
  box.write('client-only/main.ts', TYPED_PROGRAM.replace('URL', `'${cluster.url}'`).replace('TOKEN', `'${TOKEN}'`));
  // The package's own declarations are checked too, with a browser's types and then with Node's.
  const tsc = [resolve('node_modules/typescript/bin/tsc'), 'main.ts', '--strict', '--module', 'nodenext'];
  await succeed('node', [...tsc, '--lib', 'es2023,dom'], { cwd });
  const nodeTypes = ['--types', 'node', '--typeRoots', resolve('node_modules/@types')];
  await succeed('node', [...tsc, '--lib', 'es2023', ...nodeTypes], { cwd });
  expect(await succeed('node', ['main.js'], { cwd })).toBe('create alone true');
});

test('from a git URL', () => expectToWork('from-git', `git+${pathToFileURL(source)}`));

test('from the tarball, globally', async () => {
  const cwd = newProject('anywhere');
  await npm(cwd, 'install', '--global', '--prefix', box.path('global'), tarball);
  await expectToServe(cwd, [box.path('global/bin/comitia'), 'up']);
});

test('npm start in a fresh clone', async () => expectToServe(await freshClone('started'), ['npm', 'start', '--']));

test('npm test in a fresh clone', async () => {
  expect(await npm(await freshClone('tested'), 'test', '--', 'test/voting/examples')).toMatch(/\d+ passed/);
});

test('npm ci in a fresh clone builds it', async () => {
  const clone = await freshClone('built');
  await npm(clone, 'ci');
  expect(await succeed(join(clone, 'dist/cli/main.js'), ['--version'])).toMatch(/^\d+\.\d+\.\d+/);
});
