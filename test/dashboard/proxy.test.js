/** Two coordinators on PostgreSQL, which nginx serves in turn under the path `/git/`. */

import { afterAll, beforeEach, expect } from 'vitest';
import { startNginx } from '../helpers/nginx.js';
import { Pair } from '../helpers/pair.js';
import { freePort } from '../helpers/ports.js';
import { testNeeding } from '../helpers/programs.js';
import { TOKEN } from '../helpers/tokens.js';
import { alertOf, card, columnOf, rowsOf, signIn } from './browser.js';
import { soon, useDashboard } from './harness.js';

const test = testNeeding('chromium', 'nginx', 'postgres');

let pair;
let stopNginx;
afterAll(async () => {
  await stopNginx?.();
  await pair?.stop();
});
const rig = useDashboard(async () => {
  const address = `127.0.0.1:${await freePort()}`;
  const url = `http://${address}/git`;
  pair = await Pair.start(['--public-url', url], []);
  stopNginx = await startNginx(pair.cluster.dir, address, [pair.writer.address, pair.sender.address]);
  return { cluster: pair.cluster, url };
}, ['nginx', 'postgres']);
beforeEach(() => pair?.reunite());

const author = { name: 'Test', email: 'test@example.com' };

/** Creates a repository with a commit, so that `coordinator` is its writer and has its traces. */
async function begin(name, coordinator) {
  const { id } = await rig.cluster.ok('POST', '/repos', { name }, {}, coordinator);
  const commit = { branch: 'main', message: name, author, files: [{ path: 'README.md', content: `# About ${name}` }] };
  const { transaction } = await rig.cluster.ok('POST', `/repos/id:${id}/commits`, commit, {}, coordinator);
  return { id, transaction };
}

test('every page works under the path, and has the transactions of both coordinators', async () => {
  const written = {
    'first/log': await begin('first/log', pair.writer),
    'second/log': await begin('second/log', pair.sender),
  };
  const page = await rig.open('', { token: null });
  const failed = [];
  page.on('response', (response) => response.status() >= 400 && failed.push(response.url()));
  // Without its last slash, the URL would make the page's relative links leave the path.
  await page.goto(rig.url);
  await signIn(page, TOKEN);
  for (const { address } of [pair.writer, pair.sender]) {
    await soon(() => card(page, `Coordinator ${address}`).locator('.pill').textContent()).toBe('up');
  }
  expect(await columnOf(page, 'Recent transactions', 1)).toEqual(expect.arrayContaining(Object.keys(written)));

  for (const [name, { transaction }] of Object.entries(written)) {
    await page.getByRole('link', { name: 'Repositories' }).click();
    await card(page, 'By name').getByRole('link', { name }).click();
    await page.getByText(`${rig.url}/${name}.git`).waitFor();
    await page.getByRole('heading', { name: `About ${name}` }).waitFor();
    await page.getByRole('link', { name: 'Replicas' }).click();
    await soon(() => columnOf(page, 'Refs', 0)).toEqual(['refs/heads/main']);
    const href = await card(page, 'Log').getByRole('link', { name: 'votes' }).first().getAttribute('href');
    expect(href).toBe(`#/transactions/${transaction}`);
    for (const base of [rig.cluster.url, `http://${pair.sender.address}`]) {
      const direct = await rig.open(`transactions/${transaction}`, { base });
      await soon(async () => (await rowsOf(direct, 'Votes'))[0]?.[1]).toContain('refs/heads/main');
      await direct.close();
    }
  }
  expect(failed).toEqual([]);
});

test('a token that is too long for the proxy is refused at the sign-in form', async () => {
  const page = await rig.open('', { token: 'x'.repeat(10_000) });
  await soon(() => alertOf(page)).toBe('Not signed in: the token is not valid.');
});

test('a dead coordinator is shown, its votes are gone, and its successor has the earlier changes', async () => {
  const { sender } = pair;
  const { id } = await begin('orphan', sender);
  await sender.kill();
  // nginx has no health checks, and would send some of the page's requests to the dead coordinator.
  const page = await rig.open('', { base: rig.cluster.url });
  await soon(() => page.locator('h1').textContent()).toBe('1 coordinator is down');
  expect(await card(page, `Coordinator ${sender.address}`).textContent()).toMatch(/down.*last seen at \d/);
  const changes = (of) => of.locator('.change', { hasText: sender.address }).allTextContents();
  await soon(async () => (await changes(page))[0]).toBe(`The coordinator ${sender.address} is down`);

  await page.goto(`${rig.cluster.url}/#/repos/${id}/replicas`);
  await card(page, 'Log').getByRole('link', { name: 'votes' }).first().click();
  await card(page, 'No running coordinator has these votes').waitFor();

  await sender.start();
  const successor = await rig.open('', { base: `http://${sender.address}` });
  await soon(async () => (await changes(successor)).slice(0, 2)).toEqual([
    expect.stringContaining(`${sender.address} is back after`),
    expect.stringContaining(`${sender.address} is down`),
  ]);
  expect(await successor.locator('h1').textContent()).toBe('Every replica is current');
});

test('a store that does not answer makes the page stale, and is among the changes afterwards', async () => {
  const page = await rig.open();
  await card(page, 'node-1').waitFor();
  await pair.postgres.kill();
  try {
    await soon(() => alertOf(page)).toMatch(/^This page cannot be refreshed: the store does not answer.* Last updated/);
    await soon(async () => (await rig.cluster.ok('GET', '/changes')).changes[0].part).toBe('store');
  } finally {
    await pair.postgres.start();
  }
  await soon(async () => (await page.locator('.change').allTextContents()).join()).toMatch(
    /The store is back after .*The store is down/,
  );
});
