import { expect, onTestFinished } from 'vitest';
import { clientOf, outline, refusal } from '../events/harness.js';
import { Receiver } from '../events/receiver.js';
import { BUILD_TIMEOUT_MS } from '../helpers/cache.js';
import { Cluster } from '../helpers/cluster.js';
import { Postgres } from '../helpers/postgres.js';
import { findProgram, testUnless } from '../helpers/programs.js';
import { BIN } from '../helpers/server.js';
import { buildRelease, RELEASES, whyMissing } from './releases.js';

const [first] = RELEASES;

testUnless(whyMissing(first) || (!findProgram('postgres') && 'it needs postgres'))(
  'the feed has the writes of a coordinator of release 0.1, and a filtered webhook waits until it is gone',
  async () => {
    const [{ bin }, postgres] = await Promise.all([buildRelease(first), Postgres.start()]);
    onTestFinished(() => postgres.stop());
    const cluster = await Cluster.start({ store: await postgres.database(), nodes: 1, coordinator: false });
    onTestFinished(() => cluster.stop());
    cluster.bin = bin;
    const old = await cluster.startCoordinator();
    cluster.coordinator = old;
    const oldClient = clientOf(cluster);
    // With a webhook, the old coordinator queues each write, and knows nothing of the feed.
    const receiver = await Receiver.start(cluster, { onTestFinished }, ['**']);
    await oldClient.createRepository({ name: 'team/a' });
    await receiver.has(1);

    cluster.bin = BIN;
    cluster.coordinator = await cluster.startCoordinator();
    const client = clientOf(cluster);
    const { events, resume } = await client.events();
    expect(events).toEqual([]);
    await cluster.coordinator.kill('SIGTERM');
    await oldClient.updateRepository('team/a', { name: 'other' });
    await receiver.has(2);
    await cluster.coordinator.start();
    expect(outline((await client.events({ prefix: 'team/', cursor: resume })).events)).toEqual(['rename other']);

    const add = () => client.addWebhook({ url: receiver.url, repos: ['**'], types: ['push'] });
    await expect(add()).rejects.toMatchObject(refusal('conflict', `${old.address} runs release 0.1`));
    await old.kill('SIGTERM');
    await add();
    await expect(old.start()).rejects.toThrow('upgrade Comitia');
  },
  BUILD_TIMEOUT_MS,
);
