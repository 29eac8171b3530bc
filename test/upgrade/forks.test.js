import { expect, onTestFinished } from 'vitest';
import { author, errorOf } from '../forks/harness.js';
import { BUILD_TIMEOUT_MS } from '../helpers/cache.js';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { testUnless } from '../helpers/programs.js';
import { BIN } from '../helpers/server.js';
import { until } from '../helpers/wait.js';
import { clientOf } from '../lfs/state-harness.js';
import { buildRelease, RELEASES, whyMissing } from './releases.js';

const [first] = RELEASES;

async function upgrade(server) {
  await server.kill('SIGTERM');
  await Object.assign(server, { bin: BIN }).start();
}

testUnless(whyMissing(first))(
  'what a node of release 0.1 would get wrong waits for its upgrade, and old repositories are then measured',
  async () => {
    const { bin } = await buildRelease(first);
    const cluster = await Cluster.start({ bin });
    onTestFinished(() => cluster.stop());
    const { name } = await cluster.seed();
    await upgrade(cluster.coordinator);
    await revive(cluster);
    const client = clientOf(cluster.coordinator);
    const commit = { branch: 'side', from: 'main', message: 'm', author, files: [{ path: 'a', content: 'a' }] };
    const merge = { branch: 'main', from: 'side', author };
    await client.commit(name, commit);
    for (const refused of [
      client.fork(name, { name: 'fork' }),
      client.merge(name, { ...merge, strategy: 'squash' }),
      client.merge(name, { ...merge, dryRun: true }),
      client.revert(name, { branch: 'main', commit: 'main', author }),
      client.commit(name, { ...commit, files: [{ path: 'b', moveFrom: 'a' }] }),
      client.commit(name, { ...commit, committer: author }),
      client.diff(name, { from: 'main', to: 'side', mergeBase: true }),
      client.grep(name, { q: 'a' }),
    ].map(errorOf))
      expect((await refused).message).toMatch(/runs release 0.1/);
    expect((await client.merge(name, merge)).result).toBe('fast_forward');
    await client.createTag(name, { name: 'v1', target: 'main', message: 'm', tagger: author });
    expect(await client.usage()).toMatchObject({ repositories: 1, unmeasured: 1 });

    await Promise.all(cluster.nodes.map(upgrade));
    await revive(cluster);
    await until('it is measured', async () => !(await client.usage()).unmeasured);
    const { size } = await client.fork(name, { name: 'fork' });
    expect((await client.repository(name)).size.git).toBeGreaterThanOrEqual(size.git);
    await expectOnEveryDisk(cluster, 'fork', await cluster.refs(name));
  },
  BUILD_TIMEOUT_MS,
);
