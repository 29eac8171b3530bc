/** Who sees a repository's code, and how they clone it. */

import { expect, onTestFinished } from 'vitest';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { alertOf, card, columnOf, signIn } from './browser.js';
import { entriesOf, textsOf, useCodeBrowser } from './code-harness.js';
import { soon, test } from './harness.js';

const rig = useCodeBrowser(['--ssh-listen', '127.0.0.1:0']);
const mint = (repos) => rig.cluster.ok('POST', '/tokens', { name: 'reader', role: 'read', repos, expiresIn: 3600 });
const TABS = ['Code', 'History', 'Branches', 'Tags', 'Compare', 'Search'];

test('a visitor browses a public repository by its name, until it is made private', async () => {
  const { name, path, home } = await rig.repository({ files: { 'README.md': '# Open' } });
  await rig.cluster.ok('PATCH', path, { public: true });
  const page = await rig.open(`browse/${name}`, { token: null });
  await page.getByRole('heading', { name: 'Open' }).waitFor();
  expect([page.url(), await page.title()]).toEqual([`${rig.url}/#/${home}`, `${name} · Comitia`]);
  expect(await textsOf(page, 'nav a')).toEqual(TABS);
  const ssh = `ssh://git@${rig.cluster.coordinator.sshAddress}/${name}.git`;
  expect(await textsOf(page, '.copyable code')).toEqual([`${rig.url}/${name}.git`, ssh]);

  const outsider = await rig.open(home, { token: null });
  await card(outsider, 'Files').waitFor();
  await outsider.getByRole('button', { name: 'Sign in' }).click();
  await signIn(outsider, (await mint(['other'])).token);
  await card(outsider, 'Files').waitFor();
  expect(await textsOf(outsider, '.sections a')).toEqual(TABS);

  await rig.cluster.ok('PATCH', path, { public: false });
  await page.getByLabel('Token').waitFor();
  await soon(() => alertOf(outsider)).toContain('there is no repository');
  await signIn(page, TOKEN);
  await soon(() => entriesOf(page)).toEqual(['README.md']);
});

test('a read-only token sees the code, the size and the replicas, until it is revoked', async () => {
  const { name, home } = await rig.repository({ files: { secret: 'x' } });
  const { id, token } = await mint([name]);
  const page = await rig.open(home, { token });
  await soon(() => entriesOf(page)).toEqual(['secret']);
  await soon(() => page.locator('.heading').textContent()).toMatch(/healthy[1-9][\d.,]* (B|KiB) in Git$/);
  await page.getByRole('link', { name: 'Replicas' }).click();
  await soon(() => columnOf(page, 'Replicas', 1)).toEqual(['current']);
  await page.goBack();
  await soon(() => entriesOf(page)).toEqual(['secret']);
  await rig.cluster.ok('DELETE', `/tokens/${id}`);
  await soon(() => alertOf(page)).toMatch(/^Not signed in: /);
  expect(await page.locator('body').textContent()).not.toContain('secret');
});

test("the replicas' page keeps its former URLs, and is in reach when the code cannot be read", async () => {
  const { home, path } = await rig.repository({ files: { a: '' } }, { branch: 'topic', files: { b: '' } });
  const page = await rig.open(`${home}?search=top`);
  await soon(() => columnOf(page, 'Refs', 0)).toEqual(['refs/heads/topic']);
  const [node] = rig.cluster.nodes;
  await node.kill();
  await page.getByRole('link', { name: 'Code', exact: true }).click();
  await card(page, 'This cannot be shown').waitFor();
  expect(await textsOf(page, '.sections a')).toEqual([...TABS, 'Replicas']);
  await node.start();
  await soon(() => entriesOf(page)).toEqual(['a']);
  await rig.cluster.ok('DELETE', path);
  await card(page, 'Log').waitFor();
});

test('--public-ssh-url replaces the guess', async () => {
  const second = await Cluster.start({ nodes: 1, args: ['--public-ssh-url', 'ssh://git@git.example.com/'] });
  onTestFinished(() => second.stop());
  await second.ok('POST', '/repos', { name: 'a/b' });
  expect((await second.ok('GET', '/repos/a/b/basic-info')).sshUrl).toBe('ssh://git@git.example.com/a/b.git');
});
