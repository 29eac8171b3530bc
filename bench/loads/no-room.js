import { randomBytes } from 'node:crypto';
import { statfsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../../.build/helpers/wait.js';
import { pushFile } from '../stall/push-file.js';

const MIB = 2 ** 20;
const WATCHED_MS = 30_000;

export default {
  work: 'A replica of 100 MiB returns to a disk of 128 MiB',
  disks: () => ({ 'node-3': 128 * MIB }),
  async prepare({ cluster, defer }) {
    const node = cluster.nodes[2];
    const { name } = await cluster.seed();
    await node.kill();
    await pushFile(`${cluster.url}/${name}.git`, 'refs/heads/large', randomBytes(100 * MIB));
    return async () => {
      let leastFree = Number.POSITIVE_INFINITY;
      const sampler = setInterval(() => {
        const { bavail, bsize } = statfsSync(node.dir);
        leastFree = Math.min(leastFree, bavail * bsize);
      }, 5);
      defer(() => clearInterval(sampler));
      await node.start();
      const problem = async () => (await cluster.ok('GET', '/cluster')).nodes[2].repairProblem;
      await until('the status names the disk', async () => /does not fit on its disk/.test(await problem()));
      await sleep(WATCHED_MS);
      if (node.logs.some(({ msg }) => /its disk is full/.test(msg))) throw new Error('the copy has filled the disk');
      const tries = cluster.coordinator.logs.filter(({ msg }) => msg === 'could not repair a replica').length;
      return `tries in ${WATCHED_MS / 1000} s: ${tries}; least free space: ${Math.floor(leastFree / MIB)} MiB`;
    };
  },
};
