import { expect } from 'vitest';
import { POINTS } from '../helpers/fault-points.js';
import { alertOf, card, rowsOf } from './browser.js';
import { soon, test, useDashboard } from './harness.js';

const rig = useDashboard();
const write = (path, ref, revision = 'main') =>
  rig.cluster.api('POST', `${path}/refs`, { updates: [{ ref, new: revision }] });
const tips = (locator) => locator.locator('title').allTextContents();

test('the charts count writes as they happen, and the polls stay out of the log', async () => {
  const { cluster } = rig;
  const page = await rig.open();
  const charted = async () =>
    (await tips(card(page, 'Writes per second'))).reduce((sum, tip) => sum + Number(/all (\d+)/.exec(tip)[1]), 0);
  await card(page, 'Writes per second').waitFor();
  expect(await charted()).toBe(0);

  for (let index = 0; index < 7; index++) await cluster.ok('POST', '/repos', { name: `charted/${index}` });
  await soon(charted).toBe(7);
  await soon(async () => (await tips(card(page, 'Write latency'))).join()).toMatch(/median [\d.]+ m?s, 99th/);
  expect(await card(page, 'Write latency').locator('.first .line').getAttribute('d')).toMatch(/^M\d/);
  const routes = cluster.coordinator.logs.filter(({ msg }) => msg === 'request').map(({ route }) => route);
  // The sign-in page asks once for the issuers.
  expect(routes).toEqual(['signInOptions', ...Array(7).fill('createRepository')]);
});

test('a transaction shows three phases on each node, and the votes on each subtransaction', async () => {
  const { cluster } = rig;
  const { name, path, client } = await cluster.seed();
  await client.git('push', '-q', 'origin', 'main:a', 'main:b', 'main:c');
  const [replica] = await cluster.settled(name);
  const page = await rig.open('transactions');
  await page.locator('tbody tr a').first().click();

  for (const { name } of cluster.nodes) {
    const phases = async () => (await tips(page.getByLabel(`Phases of ${name}`))).map((tip) => tip.split(':')[0]);
    await soon(phases).toEqual(['vote', 'precommit', 'commit']);
  }
  const votes = async () => (await rowsOf(page, 'Votes')).map((row) => row.slice(1).map((cell) => cell.split(' ')[0]));
  expect(await votes()).toEqual(['a', 'b', 'c'].map((branch) => [`refs/heads/${branch}`, '✓', '✓', '✓']));

  const blob = await replica.git('hash-object', '-w', '--stdin', { input: 'only on one replica' });
  expect((await write(path, 'refs/tags/dissent', blob)).status).toBe(404);
  const [{ id }] = (await cluster.ok('GET', '/transactions')).transactions;
  await page.goto(`${cluster.url}/#/transactions/${id}`);
  await soon(async () => (await votes()).map((row) => row.slice(1))).toEqual([['≠', '✕', '✕']]);
  await cluster.settled(name);
});

test('a list of transactions holds still under the pointer', async () => {
  const { path } = await rig.cluster.seed();
  const page = await rig.open('transactions');
  await page.locator('tbody tr').first().hover();
  await write(path, 'refs/tags/later');
  // A poll is sent only when the one before it has been drawn.
  for (let poll = 0; poll < 2; poll++) await page.waitForRequest(/\/transactions/);
  expect(await page.locator('main').textContent()).not.toContain('refs/tags/later');
  await page.mouse.move(0, 0);
  await soon(() => page.locator('main').textContent()).toContain('refs/tags/later');
});

test('a stopped node goes, returns and catches up, and its repositories are unhealthy meanwhile', async () => {
  const { cluster } = rig;
  const { name, path } = await cluster.seed();
  const { replicas } = await cluster.ok('POST', '/repos', { name: 'a-single', replicationFactor: 1 });
  const node = cluster.nodes.find((each) => each.name !== replicas[0].node);
  const page = await rig.open();
  const list = await rig.open('repos');
  const health = async () => (await rowsOf(list, 'By name')).map((row) => row.slice(0, 2));
  const condition = () => card(page, node.name).locator('.pill').textContent();
  const changes = () => page.locator('.change').allTextContents();
  await soon(condition).toBe('up');
  await soon(async () => (await health())[0]).toEqual(['a-single', 'healthy']);

  await node.kill('SIGTERM');
  await soon(condition).toBe('down');
  expect(await page.locator('h1').textContent()).toBe('1 node is down');
  await soon(health).toContainEqual([name, 'under-replicated']);
  expect((await health())[0]).toEqual(['a-single', 'healthy']);
  expect((await write(path, 'refs/tags/missed')).status).toBe(200);
  await soon(() => card(page, 'Latest transaction').textContent()).toContain('withdrawn');

  const copy = await cluster.coordinator.trap('before', POINTS.NodeLink.call, 'hold', {
    matching: '"copy"',
  });
  await node.start();
  await copy.sprung;
  await soon(condition).toBe('catching up');
  expect(await card(page, node.name).textContent()).toContain('1 replica to repair');
  await soon(async () => (await changes())[0]).toBe(`${node.name} is catching up: 1 replica to repair`);
  copy.release();
  await soon(condition).toBe('up');
  expect(await page.locator('h1').textContent()).toBe('Every replica is current');
  await soon(async () => (await changes()).reverse()).toEqual([
    expect.stringMatching(`^${node.name} is down`),
    expect.stringMatching(`^${node.name} is back after`),
    expect.stringMatching(`^${node.name} is catching up`),
    expect.stringMatching(`^${node.name} has caught up after`),
  ]);
});

test('changes have their true times, although no overview was open', async () => {
  const { cluster } = rig;
  const [node] = cluster.nodes;
  const logged = (msg) => cluster.coordinator.logs.filter((line) => line.msg === msg && line.node === node.name).length;
  const page = await rig.open();
  await card(page, node.name).waitFor();
  await page.getByRole('link', { name: 'Transactions' }).click();
  await card(page, 'The newest first').waitFor();

  // The coordinator notes a change in the turn in which it logs it, so any later answer proves that it has.
  const noticed = async (msg, count) => {
    await soon(() => logged(msg)).toBeGreaterThan(count);
    await fetch(`${cluster.url}/healthz`);
    return Date.now();
  };
  const [downs, ups] = [logged('node is down'), logged('node is up')];
  const killedAt = Date.now();
  await node.kill();
  const restartedAt = await noticed('node is down', downs);
  await node.start();
  const visitedAt = await noticed('node is up', ups);

  await page.getByRole('link', { name: 'Overview' }).click();
  const timeOf = async (text) => {
    const item = page.locator('.changes li', { hasText: `${node.name} ${text}` }).first();
    return Date.parse(await item.locator('time').getAttribute('datetime'));
  };
  const [down, back] = [await timeOf('is down'), await timeOf('is back')];
  const inOrder = [killedAt, down, restartedAt, back, visitedAt];
  expect(inOrder).toEqual(inOrder.toSorted((a, b) => a - b));
});

test('a refused push looks refused', async () => {
  const { client } = await rig.cluster.seed();
  expect((await client.try('push', 'origin', 'main:refs/heads/main/sub')).code).toBe(1);
  const page = await rig.open();
  const marks = (name, tone) => card(page, name).locator(`.ballot.${tone}`).allTextContents();
  await soon(() => marks('Its votes', 'bad')).toEqual(Array(3).fill(expect.stringMatching(/^✕/)));
  expect(await marks('Its votes', 'good')).toEqual([]);
  expect((await rowsOf(page, 'Its votes'))[0][1]).toMatch(/^refused: .*refs\/heads\/main\/sub/);
  expect((await rowsOf(page, 'Recent transactions'))[0][2]).toBe('refused');

  await client.try('push', 'origin', 'main:refs/heads/fine', 'main:refs/heads/main/sub');
  await soon(async () => (await rowsOf(page, 'Recent transactions'))[0][2]).toBe('partly refused');
  await card(page, 'Recent transactions').locator('tbody a').first().click();
  await soon(async () => [(await marks('Votes', 'good')).length, (await marks('Votes', 'bad')).length]).toEqual([3, 3]);
  expect(await card(page, 'Votes').textContent()).toContain('2 subtransactions, 1 refused');
});

test('a frozen coordinator and a pause each bring a notice that stays in view, with the last update', async () => {
  const { coordinator } = rig.cluster;
  const page = await rig.open('', { viewport: { width: 400, height: 400 }, timezoneId: 'UTC' });
  await card(page, 'node-1').waitFor();
  // The page's clock moves only when the test moves it, so the 3 s do not depend on the machine's speed.
  await page.clock.install({ time: '2030-01-01T09:00:00Z' });
  await page.clock.pauseAt('2030-01-01T10:00:00Z');
  await page.reload();
  await page.clock.runFor(1);
  await card(page, 'node-1').waitFor();
  const expectStale = async (text) => {
    expect(await alertOf(page)).toMatch(text);
    expect(await page.locator('main').evaluate((main) => getComputedStyle(main).filter)).toBe('grayscale(1)');
    for (const y of [0, 600, 100_000]) {
      await page.evaluate((top) => scrollTo(0, top), y);
      const box = await page.getByRole('alert').boundingBox();
      expect([box.y >= 0, box.y + box.height <= 400]).toEqual([true, true]);
    }
  };
  expect(await alertOf(page)).toBe('');

  coordinator.signal('SIGSTOP');
  try {
    await page.clock.runFor(3000);
    await expectStale(/^Waiting for the coordinator to answer. Last updated at 10:00:00.$/);
  } finally {
    coordinator.signal('SIGCONT');
  }
  await soon(() => alertOf(page)).toBe('');

  await page.getByRole('button', { name: 'Pause' }).dispatchEvent('click');
  await expectStale(/^Paused. Last updated at 10:00:03/);
  const asked = [];
  page.on('request', (request) => asked.push(request.url().split('/').at(-1)));
  await page.clock.resume();
  await soon(() => asked.length).toBeGreaterThan(1);
  expect(new Set(asked)).toEqual(new Set(['whoami']));
  await page.getByRole('alert').getByRole('button', { name: 'Resume' }).click();
  await soon(() => alertOf(page)).toBe('');
});

test('a frozen node does not freeze the page', async () => {
  const [node] = rig.cluster.nodes;
  const page = await rig.open();
  const condition = () => card(page, node.name).locator('.pill').textContent();
  await soon(condition).toBe('up');
  node.signal('SIGSTOP');
  await soon(condition)
    .toBe('down')
    .finally(() => node.signal('SIGCONT'));
  await soon(condition).toBe('up');
});

test('a repository that cannot be read still shows its replicas and its log', async () => {
  const { cluster } = rig;
  const { id, replicas } = await cluster.ok('POST', '/repos', { name: 'lonely', replicationFactor: 1 });
  const node = cluster.nodes.find(({ name }) => name === replicas[0].node);
  await node.kill();
  const page = await rig.open(`repos/${id}/replicas`);
  await soon(() => page.locator('h1').textContent()).toBe('lonelyunavailable');
  expect((await rowsOf(page, 'Replicas')).map((row) => row.slice(0, 2))).toEqual([[node.name, 'offline']]);
  expect(await card(page, 'Refs').textContent()).toContain('They cannot be read');
  expect(await card(page, 'Log').textContent()).toContain('create by admin');
  await node.start();
  await soon(() => card(page, 'Refs').textContent()).toContain('There is no ref yet');
});

test('without its coordinator, the page says that it is stale, and then goes on', async () => {
  const { coordinator } = rig.cluster;
  const page = await rig.open();
  await card(page, 'node-1').waitFor();
  await coordinator.kill();
  const alert = () => alertOf(page);
  await soon(alert).toMatch(/^This page cannot be refreshed: the coordinator does not answer. Last updated at \d/);
  expect(await card(page, 'node-1').count()).toBe(1);
  await coordinator.start();
  await soon(alert).toBe('');
});
