/** Forks of a template, and the disk that a hundred of them take. */

import { once } from 'node:events';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { run } from '../.build/helpers/git.js';
import { until } from '../.build/helpers/wait.js';
import { call, TOKEN } from './client.js';
import { makeHistory } from './history.js';
import { latency, timed } from './measure.js';
import { apiOf, Comitia } from './servers.js';

/** `du` counts a file with several links once. */
async function diskBytes(folder) {
  return Number.parseInt((await run('du', ['-s', '--block-size=1', folder])).stdout, 10);
}

async function templateOn(cluster, objects) {
  const url = await cluster.create();
  await (await makeHistory(objects)).git('push', '-q', url.replace('//', `//x:${TOKEN}@`), 'main');
  await cluster.pack(url);
  return url;
}

/** Starts a node again on an empty folder. */
async function wipe(cluster, index) {
  const [child] = cluster.children.splice(index, 1);
  child.kill();
  await once(child, 'exit');
  const folder = join(cluster.dir, `node-${index + 1}`);
  rmSync(folder, { recursive: true });
  mkdirSync(folder);
  const [program, ...args] = child.spawnargs;
  cluster.launch(program, args, { COMITIA_CLUSTER_SECRET: TOKEN });
}

/** Each figure is in copies of the template, on the node where the forks take the most. */
async function measureDisk(cluster, template, count, figures) {
  const folders = [1, 2, 3].map((number) => join(cluster.dir, `node-${number}`));
  const usage = async () => {
    await cluster.quiet(3.5);
    const trees = (folder) =>
      run('du', ['-sc', '--block-size=1', join(folder, 'repositories'), join(folder, 'shared')]);
    return Promise.all(folders.map(async (folder) => Number(/(\d+)\ttotal/.exec((await trees(folder)).stdout)[1])));
  };
  const { replicas } = await call('GET', apiOf(template));
  const copy = await diskBytes(join(folders[0], replicas[0].path));
  figures['fork: one copy of the template, MB'] = copy / 1e6;
  const before = await usage();
  const note = async (when) => {
    const added = (await usage()).map((bytes, index) => bytes - before[index]);
    figures[`fork: copies that ${count} forks take, ${when}`] = Math.max(...added) / copy;
  };
  const forks = [];
  const fork = async () => forks.push(await call('POST', `${apiOf(template)}/forks`, { name: `disk-${forks.length}` }));
  figures['fork: the first, ms'] = await timed(fork);
  while (forks.length < count) await fork();
  await note('when they are new');
  const author = { name: 'Bench', email: 'bench@example.com' };
  for (const { url, name } of forks) {
    await call('POST', `${apiOf(url)}/commits`, {
      branch: 'main',
      message: 'Own',
      author,
      files: [{ path: 'own', content: name }],
    });
    await cluster.pack(url);
  }
  await note('after a commit and a repack of each');
  const isRefilled = async () => {
    const { repos } = await call('GET', `${cluster.url}/api/v1/repos?limit=1000`);
    return repos.every((repo) => repo.replicas.every(({ state }) => state === 'current'));
  };
  figures['fork: refilling a node, ms'] = await timed(async () => {
    await wipe(cluster, 2);
    await until('the node is refilled', isRefilled, 600_000);
  });
  await note('after a node is refilled');
}

export const forkRows = (scale) => [
  {
    id: 'fork',
    work: `A fork of ${Math.ceil(100_000 * scale).toLocaleString('en-US')} objects, after the first`,
    against: 'creating an empty repository',
    unit: 'ms',
    async prepare(_servers, figures, defer) {
      // A cluster of its own, so that its disks hold nothing else.
      const cluster = await new Comitia().start();
      defer(() => cluster.stop());
      const template = await templateOn(cluster, 100_000 * scale);
      await measureDisk(cluster, template, Math.ceil(100 * scale), figures);
      const each = (make) => (run) => latency(Math.ceil(50 * scale), (index) => make(`${run}-${index}`));
      return [
        each((name) => call('POST', `${apiOf(template)}/forks`, { name: `fork-${name}` })),
        each((name) => cluster.make(`empty-${name}`)),
      ];
    },
  },
];
