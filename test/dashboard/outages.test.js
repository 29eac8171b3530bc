/** A cluster that begins empty, grows to more repositories than any one answer lists, and then fails in several ways. */

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished } from 'vitest';
import { forEachAtOnce } from '../../dist/common/async.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { CAN_MOUNT, Disks, testWithDisks } from '../helpers/disks.js';
import { Repo, run } from '../helpers/git.js';
import { findProgram } from '../helpers/programs.js';
import { card, columnOf, rowsOf, signIn } from './browser.js';
import { soon, test, useDashboard } from './harness.js';

const NAMES = Array.from({ length: 300 }, (_, index) => `${index < 180 ? 'others' : 'team'}/r${index + 100}`);
const TEAM = NAMES.filter((name) => name.startsWith('team/'));

const diskTest = findProgram('chromium') ? testWithDisks : test;
const disk = {};
let disks;
afterAll(() => disks?.stop());
const rig = useDashboard(async () => {
  if (!CAN_MOUNT) return { cluster: await Cluster.start() };
  disks = await Disks.start();
  const launcher = (name, dir) => {
    if (name === 'coordinator') return [...disks.launcher, 'env', `TMPDIR=${disk.spool.dir}`];
    disk[name] = disks.mount(join(dir, name), { bytes: 2 ** 28, inodes: 12_000 });
    return disks.launcher;
  };
  const cluster = await Cluster.start({ coordinator: false, launcher, nodeArgs: ['--min-free-space', '1MiB'] });
  for (const name of ['store', 'spool']) disk[name] = disks.mount(join(cluster.dir, name));
  cluster.store = join(disk.store.dir, 'store.db');
  cluster.coordinator = await cluster.startCoordinator();
  return { cluster };
});

let growing;
/** Creates the repositories once, and returns a token for those of the team. */
function grow() {
  const { cluster } = rig;
  growing ??= forEachAtOnce(NAMES, 8, (name) => cluster.ok('POST', '/repos', { name })).then(() =>
    cluster.ok('POST', '/tokens', { name: 'team', role: 'write', repos: ['team/*'], expiresIn: 3600 }),
  );
  return growing;
}

/** The rows of every page of the list, from the page that is open on. */
async function allRows(page) {
  const rows = [];
  for (;;) {
    await soon(async () => (await rowsOf(page, 'By name')).at(-1)?.[0] ?? rows.at(-1)?.[0]).not.toBe(rows.at(-1)?.[0]);
    rows.push(...(await rowsOf(page, 'By name')));
    const next = page.getByRole('link', { name: 'Next page' });
    if ((await next.count()) === 0) return rows;
    await next.click();
  }
}

const headline = (page) => page.locator('h1').textContent();
const textOf = (page, name) => card(page, name).textContent();

test('a fresh cluster says where its token is, and has a push command to copy', async () => {
  const { cluster } = rig;
  const page = await rig.open('', { token: null, permissions: ['clipboard-read'] });
  expect(await page.locator('form').textContent()).toMatch(/\.comitia\/admin-token.*COMITIA_ADMIN_TOKEN_FILE/);
  await signIn(page, TOKEN);
  await card(page, 'There is no repository yet').getByRole('button', { name: 'Copy' }).click();
  const command = await page.evaluate(() => navigator.clipboard.readText());
  expect(await page.content()).not.toContain(TOKEN);

  const local = await Repo.init(cluster.dir);
  const commit = await local.commit('first');
  const askPass = join(cluster.dir, 'ask-pass');
  writeFileSync(askPass, `#!/bin/sh\necho ${TOKEN}\n`, { mode: 0o755 });
  const { code, stderr } = await run('sh', ['-c', command], { cwd: local.dir, env: { GIT_ASKPASS: askPass } });
  expect(code, stderr).toBe(0);
  expect(await cluster.refs('demo')).toEqual({ 'refs/heads/main': commit });
  await soon(() => columnOf(page, 'Repositories', 0)).toEqual(['demo']);
  expect(await card(page, 'There is no repository yet').count()).toBe(0);
  await cluster.ok('DELETE', '/repos/demo');
});

test('with a node down, paging shows each repository once, and the filter shows the unhealthy', async () => {
  const { cluster } = rig;
  await grow();
  const { replicas } = await cluster.ok('POST', '/repos', { name: 'single', replicationFactor: 1 });
  onTestFinished(() => cluster.ok('DELETE', '/repos/single'));
  const page = await rig.open('repos?unhealthy=true');
  await soon(() => textOf(page, 'By name')).toContain('There is no unhealthy repository.');

  const node = cluster.nodes.find(({ name }) => name !== replicas[0].node);
  await node.kill();
  await soon(() => page.locator('.heading').textContent()).toContain('1 of 301 are healthy');
  const unhealthy = NAMES.map((name) => [name, 'under-replicated', `${node.name} is offline`, '1']);
  expect(await allRows(page)).toEqual(unhealthy);

  // In a larger cluster, the server's pages come back short.
  const short = await rig.open('', { token: null });
  await short.route(/unhealthy=true&.*limit=[3-5]\d/, (route) =>
    route.continue({
      url: route
        .request()
        .url()
        .replace(/limit=\d+/, 'limit=15'),
    }),
  );
  await short.goto(`${rig.url}/#/repos?unhealthy=true`);
  await signIn(short, TOKEN);
  await soon(() => rowsOf(short, 'By name')).toEqual(unhealthy.slice(0, 50));

  await page.getByRole('link', { name: 'All', exact: true }).click();
  await soon(async () => (await columnOf(page, 'By name', 0))[0]).toBe(NAMES[0]);
  expect(await allRows(page)).toEqual(unhealthy.toSpliced(180, 0, ['single', 'healthy', replicas[0].node, '1']));
});

test('with two nodes stopped, every row and page says why, and the overview counts the refused pushes', async () => {
  const { cluster } = rig;
  const { token } = await grow();
  const local = await Repo.init(cluster.dir);
  await local.commit('refused');
  await Promise.all(cluster.nodes.slice(1).map((node) => node.kill('SIGTERM')));
  const overview = await rig.open();
  await soon(() => headline(overview)).toBe('Writes are refused. Reads work.');
  expect(await textOf(overview, 'Writes')).toMatch(/refusednone failed.*300 of 300 repositories.*node-2.*node-3/);
  for (const name of NAMES.slice(0, 2)) {
    expect((await local.try('push', cluster.gitUrl(name), 'main')).stderr).toContain('no quorum');
  }
  await soon(() => textOf(overview, 'Writes')).toContain('2 writes failed in the last 5 min');
  await soon(() => overview.locator('.key.bad').textContent()).toMatch(/^failed in \d min 2$/);

  const why = 'it can be read, but a write needs 2 replicas; node-2 is offline; node-3 is offline';
  const scoped = await rig.open('repos?unhealthy=true', { token });
  expect(await allRows(scoped)).toEqual(TEAM.map((name) => [name, 'unavailable', why, '1']));
  await scoped.getByRole('link', { name: TEAM.at(-1) }).click();
  await soon(() => headline(scoped)).toBe(`${TEAM.at(-1)}unavailable`);
  await scoped.getByRole('link', { name: 'Replicas' }).click();
  await soon(() => scoped.locator('.why').textContent()).toBe(why);
  expect(await scoped.locator('.heading').textContent()).toContain('Writes are refused · Reads work');

  await cluster.nodes[0].kill('SIGTERM');
  await soon(() => headline(overview)).toBe('Writes are refused. Reads fail.');
  expect(await textOf(overview, 'Reads')).toContain('no node answers');
});

diskTest.each([
  ['nodes out of inodes', ['node-1', 'node-2'], 'fillInodes', 'node-2', /inodes/],
  ['full disks on the nodes', ['node-2', 'node-3'], 'fillBytes', 'node-3', /disk is full/],
  ['a full disk under the store', ['store'], 'fillBytes', 'Store', /store takes no writes.*full/],
])('the overview and the last of the rows name %s', async (_, names, fault, title, cause) => {
  const { token } = await grow();
  const overview = await rig.open();
  const scoped = await rig.open(`repos?search=${TEAM.at(-1)}`, { token });
  const row = async () => (await rowsOf(scoped, 'By name'))[0]?.slice(1, 3);
  await soon(async () => (await row())?.[0]).toBe('healthy');
  try {
    for (const name of names) disk[name][fault]();
    await soon(() => headline(overview)).toBe('Writes are refused. Reads work.');
    for (const name of ['Writes', title, 'Changes']) await soon(() => textOf(overview, name)).toMatch(cause);
    await soon(row).toEqual(['unavailable', expect.stringMatching(cause)]);
  } finally {
    for (const name of names) disk[name].free();
  }
  await soon(() => headline(overview)).toBe('Every replica is current');
  await soon(() => overview.locator('.change').first().textContent()).toContain('takes writes again after');
});

diskTest('the overview and the page of a repository name a spool folder that is full or read-only', async () => {
  const { id } = await rig.cluster.ok('POST', '/repos', { name: 'spooled' });
  const page = await rig.open();
  const repoPage = await rig.open(`repos/${id}/replicas`);
  for (const [fault, cause] of [
    ['fillBytes', /spool folder.*full/],
    ['makeReadOnly', /spool folder.*read-only/],
  ]) {
    try {
      disk.spool[fault]();
      await soon(() => headline(page)).toBe('Some writes are refused. Reads work.');
      for (const name of ['Writes', 'Coordinator', 'Changes']) await soon(() => textOf(page, name)).toMatch(cause);
      await soon(() => repoPage.locator('main').textContent()).toContain('Large writes are refused · Reads work');
      await soon(() => repoPage.locator('main').textContent()).toMatch(cause);
    } finally {
      disk.spool.free();
    }
    await soon(() => headline(page)).toBe('Every replica is current');
  }
});
