import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';

const FILES = 64;
const FILE_BYTES = 16 * 2 ** 20;

test('pushing, repairing and cloning 1 GiB keeps each process under 250 MB', { timeout: 900_000 }, async () => {
  // The limit is a promise about the modules as users run them.
  vi.stubEnv('UNBUNDLED', '1');
  onTestFinished(() => vi.unstubAllEnvs());
  const cluster = await Cluster.start();
  onTestFinished(() => cluster.stop());
  const client = await Repo.init(cluster.dir);
  // Random bytes do not compress, so these settings only save the client the time of trying.
  await client.git('config', 'core.compression', '0');
  await client.git('config', 'core.bigFileThreshold', '1m');
  for (let index = 0; index < FILES; index++) writeFileSync(join(client.dir, `file-${index}`), randomBytes(FILE_BYTES));
  await client.git('add', '.');
  const tip = await client.commit('large');

  await cluster.nodes[0].kill();
  await client.git('push', cluster.gitUrl('large'), 'main');
  await cluster.nodes[0].start();
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl('large'), '--bare');
  expect(await clone.git('rev-parse', 'main')).toBe(tip);
  await cluster.settled('large', 600_000);

  for (const server of [cluster.coordinator, ...cluster.nodes])
    expect(await server.peakMemory(), server.name).toBeLessThan(250e6);
});
