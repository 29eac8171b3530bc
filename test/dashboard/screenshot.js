/**
 * Takes the manual's pictures: a repository's page, and the overview after a minute of writes, in which a node is killed
 * and comes back.
 */

import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster, TOKEN } from '../../.build/helpers/cluster.js';
import { card, launchBrowser, signIn } from './browser.js';

const NAMES = ['acme/api', 'acme/mobile', 'acme/web', 'docs/handbook', 'infra/charts', 'infra/terraform'];
const WRITERS = 24;
const author = { name: 'Release Bot', email: 'bot@example.com' };
const README = `# Orders API

Takes orders, and tells the warehouse about them. [The guide](docs/guide.md) describes each route.

\`\`\`ts
const order = await orders.create({ sku: 'A-100', quantity: 2 });
console.log(\`Order \${order.id} is \${order.state}\`); // Order 17 is accepted
\`\`\`

| Route | What it does |
| --- | --- |
| \`POST /orders\` | Takes an order |
| \`GET /orders/{id}\` | Says where an order is |
`;
const FILES = {
  'README.md': README,
  'docs/guide.md': '# Guide\n',
  'src/orders.ts': 'export const orders = [];\n',
  'package.json': '{ "name": "@acme/api", "type": "module" }\n',
};

const [folder] = process.argv.slice(2);
if (!folder) throw new Error('usage: node test/dashboard/screenshot.js FOLDER');

const browser = await launchBrowser();
const cluster = await Cluster.start({
  args: ['--public-url', 'https://git.example.com', '--public-ssh-url', 'ssh://git@git.example.com'],
});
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
    const files = Object.entries(FILES).map(([path, content]) => ({ path, content }));
    await cluster.ok('POST', `${pathOf(name)}/commits`, {
      branch: 'main',
      message: 'Describe the routes',
      author,
      files,
    });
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
  await page.screenshot({ path: join(folder, 'overview.png'), fullPage: true });
  isBusy = false;
  await load;

  await page.setViewportSize({ width: 1280, height: 600 });
  await page.goto(`${cluster.url}/#/browse/${NAMES[0]}`);
  for (const part of ['.hljs-keyword', '.last-commit a', 'h1 .good']) await page.locator(part).first().waitFor();
  await page.screenshot({ path: join(folder, 'dashboard.png'), fullPage: true });
} finally {
  isBusy = false;
  await Promise.all([browser.close(), cluster.stop()]);
}
