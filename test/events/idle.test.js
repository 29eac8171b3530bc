import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Deliveries } from '../../dist/store/deliveries.js';
import { Feed } from '../../dist/store/feed.js';
import { openStore } from '../../dist/store/open.js';
import { Webhooks } from '../../dist/store/webhooks.js';

test('the looks for news and for due deliveries read indexes of just those', async ({ onTestFinished }) => {
  const dir = mkdtempSync(join(tmpdir(), 'comitia-test-'));
  const store = await openStore(join(dir, 'store.db'));
  onTestFinished(() => store.close().then(() => rmSync(dir, { recursive: true })));
  const { database } = store;
  const queries = [];
  const db = database.db.withPlugin({
    transformQuery({ node, queryId }) {
      queries.push(database.db.getExecutor().compileQuery(node, queryId));
      return node;
    },
    transformResult: async ({ result }) => result,
  });
  await new Deliveries({ db }).unannounced('');
  await new Webhooks({ db }).due('me');
  await new Feed({ db }).unfed('');
  const plans = [];
  for (const { sql, parameters } of queries)
    plans.push(JSON.stringify((await database.run([{ sql: `explain query plan ${sql}`, parameters }])).rows));
  expect(plans).toEqual([
    expect.stringContaining('INDEX unannounced'),
    expect.stringContaining('INDEX due_deliveries'),
    expect.stringContaining('INDEX unfed'),
  ]);
});
