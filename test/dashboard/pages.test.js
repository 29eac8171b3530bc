import { expect } from 'vitest';
import { TOKEN } from '../helpers/cluster.js';
import { alertOf, card, columnOf as column, rowsOf, signIn } from './browser.js';
import { soon, test, useDashboard } from './harness.js';

const rig = useDashboard();
const mint = (fields) =>
  rig.cluster.ok('POST', '/tokens', { name: 'token', role: 'write', expiresIn: 3600, ...fields });
const create = (...refs) => ({ updates: refs.map((ref) => ({ ref, new: 'main' })) });

test('it shows nothing without a valid token, and forgets one at sign-out', async () => {
  const page = await rig.open('', { token: 'wrong' });
  await soon(() => page.getByRole('alert').textContent()).toMatch(/^Not signed in: /);
  expect(await page.locator('body').textContent()).not.toContain('node-1');

  await signIn(page, ` "${TOKEN}" `);
  await soon(() => card(page, 'node-1').textContent()).toMatch(/up.*Disk \d+% used[\d.,]+ \w+ free of .*Safe to stop/);
  await page.reload();
  await card(page, 'node-3').waitFor();
  expect([page.url(), await page.context().cookies()]).toEqual([`${rig.cluster.url}/#/`, []]);

  await page.getByRole('button', { name: 'Sign out' }).click();
  await page.getByLabel('Token').waitFor();
  expect(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]))).not.toContain(TOKEN);
  expect((await fetch(rig.cluster.url)).headers.get('content-security-policy')).toContain("default-src 'none'");
});

test('a malformed token is refused at the sign-in form', async () => {
  const page = await rig.open('', { token: null });
  for (const token of ['a\0b', 'a\x01b', 'a\x7fb', '   ', '""', 'ключ 🔑', 'x'.repeat(20_000)]) {
    await page.locator('[role=alert]').evaluate((alert) => alert.replaceChildren());
    await page.getByLabel('Token').evaluate((input, value) => Object.assign(input, { value }), token);
    await page.getByLabel('Token').press('Enter');
    await soon(() => alertOf(page)).toBe('Not signed in: the token is not valid.');
  }
  await signIn(page, TOKEN);
  await card(page, 'node-1').waitFor();
});

test("a revoked token is signed out of a finished transaction's page, even a paused one", async () => {
  const { cluster } = rig;
  const { path } = await cluster.seed();
  const { transaction } = await cluster.ok('POST', `${path}/refs`, create('refs/tags/seen'));
  await soon(async () => (await cluster.ok('GET', `/transactions/${transaction}`)).finished).toBe(true);
  const { id, token } = await mint({ role: 'admin', repos: ['**'] });
  const pages = [];
  for (const _ of ['live', 'paused']) {
    pages.push(await rig.open(`transactions/${transaction}`, { token }));
    await card(pages.at(-1), 'Votes').waitFor();
  }
  await pages[1].getByRole('button', { name: 'Pause' }).click();
  await cluster.ok('DELETE', `/tokens/${id}`);
  for (const page of pages) {
    await soon(() => alertOf(page)).toMatch(/^Not signed in: /);
    expect(await page.locator('body').textContent()).not.toContain('refs/tags/seen');
  }
});

test('a token sees only its own repositories, until it is revoked', async () => {
  const { cluster } = rig;
  const { id: named } = await cluster.ok('POST', '/repos', { name: 'named/Lib' });
  for (const name of ['mine/app', 'mine/lib', 'theirs/lib']) await cluster.ok('POST', '/repos', { name });
  const { id, token } = await mint({ role: 'read', repos: ['mine/*', `id:${named}`] });
  const [transaction] = (await cluster.ok('GET', '/transactions')).transactions;

  const page = await rig.open(`transactions/${transaction.id}`);
  await page.getByRole('link', { name: 'theirs/lib' }).waitFor();
  await page.getByRole('button', { name: 'Sign out' }).click();
  await signIn(page, token);
  await soon(() => page.getByRole('alert').textContent()).toMatch(/^This page cannot be shown/);
  expect(await page.locator('body').textContent()).not.toContain('theirs');
  await page.goto(`${cluster.url}/#/transactions`);
  await page.reload();
  await soon(() => alertOf(page)).toMatch(/^This page cannot be shown: this needs a cluster admin/);
  expect(await page.locator('nav a').allTextContents()).toEqual(['Repositories']);

  await page.getByRole('link', { name: 'Comitia' }).click();
  const names = () => column(page, 'By name', 0);
  await soon(names).toEqual(['mine/app', 'mine/lib', 'named/Lib']);
  await page.getByRole('searchbox').pressSequentially('LIB');
  await soon(names).toEqual(['mine/lib', 'named/Lib']);
  await page.getByRole('searchbox').fill('app');
  await soon(names).toEqual(['mine/app']);

  await cluster.ok('DELETE', `/tokens/${id}`);
  await soon(() => page.getByRole('alert').textContent()).toMatch(/^Not signed in: /);
});

test('a repository has its clone URL, replicas, refs and log, and follows writes and a rename', async () => {
  const { cluster } = rig;
  const { name, path, commits, client } = await cluster.seed();
  const tags = Array.from({ length: 20 }, (_, index) => `refs/tags/v${index + 10}`);
  for (const tag of tags) await cluster.ok('POST', `${path}/refs`, create(tag));
  const page = await rig.open('repos', { permissions: ['clipboard-read', 'clipboard-write'] });
  await page.getByRole('link', { name, exact: true }).click();
  await page.getByRole('link', { name: 'Replicas' }).click();
  await card(page, 'Replicas').waitFor();

  await page.getByRole('button', { name: 'Copy' }).click();
  expect(await page.locator('[name=copy]').textContent()).toBe('Copied');
  const url = await page.evaluate(() => navigator.clipboard.readText());
  expect(await client.git('ls-remote', url.replace('//', `//x:${TOKEN}@`), 'main')).toContain(commits[1]);
  await soon(() => column(page, 'Replicas', 1)).toEqual(Array(3).fill('current'));

  const all = ['refs/heads/main', ...tags];
  expect(await rowsOf(page, 'Refs')).toEqual(all.slice(0, 15).map((ref) => [ref, commits[1].slice(0, 10)]));
  await card(page, 'Refs').getByRole('link', { name: 'Next page' }).click();
  await soon(() => column(page, 'Refs', 0)).toEqual(all.slice(15));
  for (const [typed, found] of [
    ['main', ['refs/heads/main']],
    ['v2', tags.slice(10)],
    ['tags/v10', ['refs/tags/v10']],
    ['ain', []],
  ]) {
    await page.getByRole('searchbox').fill(typed);
    await soon(() => column(page, 'Refs', 0)).toEqual(found);
  }
  await soon(() => page.locator('[name=copy]').textContent()).toBe('Copy');
  await page.getByRole('searchbox').fill('refs/heads/');
  await soon(() => column(page, 'Refs', 0)).toEqual(['refs/heads/main']);

  const logged = async () => (await column(page, 'Log', 3)).map((change) => change.split(' ')[0]);
  expect(await logged()).toEqual(all.toReversed().slice(0, 15));
  await page.getByRole('link', { name: 'Older' }).click();
  await soon(logged).toEqual([...all.toReversed().slice(15), 'named']);
  await page.getByRole('link', { name: 'Newest' }).click();

  await client.git('push', '-q', 'origin', 'main:pushed');
  await soon(() => column(page, 'Refs', 0)).toEqual(['refs/heads/main', 'refs/heads/pushed']);
  await cluster.ok('PATCH', path, { name: 'renamed' });
  await soon(() => page.locator('h1').textContent()).toBe('renamedhealthy');
  await cluster.ok('DELETE', '/repos/renamed');
  await soon(() => page.locator('h1').textContent()).toBe('renameddeleted');
});

test("an empty repository's push command names its default branch, unless a shell would act on the name", async () => {
  const page = await rig.open();
  for (const [name, defaultBranch, pushed] of [
    ['plain', 'trunk', 'trunk'],
    ['odd', 'a;b$(c)', 'main'],
  ]) {
    const { id, url } = await rig.cluster.ok('POST', '/repos', { name, defaultBranch });
    await page.goto(`${rig.url}/#/repos/${id}`);
    const command = () => card(page, 'This repository is empty').locator('code').textContent();
    await soon(command).toBe(`git push ${url.replace('//', '//x@')} HEAD:refs/heads/${pushed}`);
  }
});

test('a log entry opens to all its updates, and links to its votes for a cluster admin', async () => {
  const { cluster } = rig;
  const { name, path } = await cluster.seed();
  const tags = Array.from({ length: 150 }, (_, index) => `refs/tags/t${index + 100}`);
  const { transaction } = await cluster.ok('POST', `${path}/refs`, create(...tags));
  const { id } = await cluster.listed(name);

  const scoped = await rig.open(`repos/${id}/replicas`, { token: (await mint({ role: 'read', repos: [name] })).token });
  await scoped.getByRole('link', { name: 'and 147 more' }).click();
  await soon(() => column(scoped, 'Updates', 0)).toEqual(tags.slice(0, 100));
  await scoped.getByRole('link', { name: 'Next page' }).click();
  await soon(() => column(scoped, 'Updates', 0)).toEqual(tags.slice(100));
  expect(await scoped.getByRole('link', { name: /votes|Next page/ }).count()).toBe(0);

  const page = await rig.open(`repos/${id}/replicas`);
  await card(page, 'Log').getByRole('link', { name: 'votes' }).first().click();
  await soon(async () => (await column(page, 'Votes', 1)).join()).toMatch(/^refs\/tags\/t100 .*147 more$/);
  expect(page.url()).toContain(transaction);
});

test('long and right-to-left ref names leave the vote table readable', async () => {
  const { client, commits } = await rig.cluster.seed();
  const long = `refs/heads/${Array(4).fill('w'.repeat(200)).join('/')}-end`;
  const refs = ['refs/heads/שלום/עולם', 'refs/heads/a\u200fb', long, `${long}/sub`];
  await client.try('push', 'origin', ...refs.map((ref) => `main:${ref}`));
  const [{ id }] = (await rig.cluster.ok('GET', '/transactions')).transactions;
  const page = await rig.open(`transactions/${id}`);
  const move = `0000000..${commits[1].slice(0, 7)}`;
  await soon(() => column(page, 'Votes', 1)).toEqual([
    `${refs[0]} ${move}`,
    `refs/heads/a\\u200fb ${move}`,
    expect.stringMatching(`^refs/heads/w+…w+-end ${move}$`),
    expect.stringMatching(/^refused: .*w…w+-end\/sub/),
  ]);

  const leftEdges = (cell, words) =>
    words.map((word) => {
      const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
      while (!walker.nextNode().data.includes(word));
      const [range, start] = [new Range(), walker.currentNode.data.indexOf(word)];
      range.setStart(walker.currentNode, start);
      range.setEnd(walker.currentNode, start + word.length);
      return range.getBoundingClientRect().left;
    });
  const first = card(page, 'Votes').locator('tbody td').nth(1);
  const edges = await first.evaluate(leftEdges, ['heads', 'שלום', 'עולם', '0000000', commits[1].slice(0, 7)]);
  expect(edges).toEqual(edges.toSorted((a, b) => a - b));

  await page.setViewportSize({ width: 360, height: 740 });
  const table = card(page, 'Votes').locator('.scrolls');
  expect(await table.evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);
});

test('a ref and a token name that contain HTML stay text, and fit a phone', async () => {
  const { cluster } = rig;
  const { name, path } = await cluster.seed();
  const ref = `refs/heads/"><img/src=x/onerror=alert(1)><i>&amp;${'x'.repeat(100)}`;
  const start = ref.slice(0, 32);
  const actor = `<script>alert(2)</script><i>${'y'.repeat(60)}`;
  const { token } = await mint({ name: actor, repos: [name] });
  const bytes = { refBase64: Buffer.from('refs/heads/\xff', 'latin1').toString('base64'), new: 'main' };
  await cluster.ok('POST', `${path}/refs`, { updates: [bytes, { ref: 'refs/heads/\u202egnp', new: 'main' }] });
  const written = await cluster.ok('POST', `${path}/refs`, create(ref), { authorization: `Bearer ${token}` });
  const { id } = await cluster.ok('GET', path);

  const page = await rig.open('', { viewport: { width: 360, height: 740 } });
  for (const [place, ...texts] of [
    ['', start],
    [`repos/${id}/replicas`, ref, actor, 'refs/heads/\\xff', 'refs/heads/\\u202egnp'],
    ['transactions', start, actor],
    [`transactions/${written.transaction}`, start, actor],
    ['repos', name],
  ]) {
    await page.goto(`${cluster.url}/#/${place}`);
    const main = page.locator(`main[data-key="${place}"]`);
    for (const text of texts) await soon(() => main.textContent()).toContain(text);
    expect(await main.locator('img, script, i').count()).toBe(0);
    const tooWide = (boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.textContent);
    expect(await page.locator('html, .scrolls').evaluateAll(tooWide), place).toEqual([]);
  }
});

test("the theme is the system's until it is chosen", async () => {
  const page = await rig.open('', { colorScheme: 'dark' });
  const isDark = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128);
  expect(await isDark()).toBe(true);
  await page.getByRole('button', { name: 'Theme' }).click();
  expect(await isDark()).toBe(false);
  await page.reload();
  await card(page, 'node-1').waitFor();
  expect(await isDark()).toBe(false);
});
