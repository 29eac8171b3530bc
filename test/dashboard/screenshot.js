/** Takes the manual's picture: a minute of writes, in which a node is killed and comes back. */

import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster, TOKEN } from '../../.build/helpers/cluster.js';
import { card, launchBrowser, signIn } from './browser.js';

const NAMES = ['acme/api', 'acme/mobile', 'acme/web', 'docs/handbook', 'infra/charts', 'infra/terraform'];
const WRITERS = 24;
const author = { name: 'Test', email: 'test@example.com' };

const [file] = process.argv.slice(2);
if (!file) throw new Error('usage: node test/dashboard/screenshot.js FILE.png');

const browser = await launchBrowser();
const cluster = await Cluster.start();
const pathOf = (name) => `/repos/${encodeURIComponent(name)}`;
let isBusy = true;
let writes = 0;

async function keepWriting(name) {
  while (isBusy) {
    const ref = `refs/heads/topic-${++writes}`;
    await cluster.api('POST', `${pathOf(name)}/refs`, { updates: [{ ref, new: 'main' }] });
    await sleep(name === NAMES[0] ? 100 * Math.random() : 2000);
  }
}

try {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, deviceScaleFactor: 1.5 });
  await page.goto(cluster.url);
  await signIn(page, TOKEN);
  const began = Date.now();
  const second = (count) => sleep(Math.max(0, began + count * 1000 - Date.now()));
  for (const name of NAMES) {
    await cluster.ok('POST', '/repos', { name });
    const files = [{ path: 'README', content: name }];
    await cluster.ok('POST', `${pathOf(name)}/commits`, { branch: 'main', message: 'Begin', author, files });
  }
  const load = Promise.all([...NAMES, ...Array(WRITERS).fill(NAMES[0])].map(keepWriting));
  await second(20);
  await cluster.nodes[1].kill();
  await second(30);
  await cluster.nodes[1].start();
  await second(54);
  await card(page, 'Its votes').locator('tbody tr').nth(3).waitFor();
  // Pointing at the transaction would hold it still too, but would leave a label in the picture.
  await page.locator('.latest').evaluate((pair) => pair.toggleAttribute('data-held', true));
  await page.screenshot({ path: file, fullPage: true });
  isBusy = false;
  await load;
} finally {
  isBusy = false;
  await Promise.all([browser.close(), cluster.stop()]);
}
