import { spawn } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { until } from '../../.build/helpers/wait.js';
import { forEachAtOnce } from '../../dist/common/async.js';
import { pushFile } from '../stall/push-file.js';

const LIMIT_MS = 600_000;
/** Keeps a core busy until its parent has gone, or the time is up. */
const SPIN = `for (const { ppid } = process; process.ppid === ppid && performance.now() < ${LIMIT_MS}; );`;

export default {
  work: 'A node returns with 300 stale replicas, on a saturated CPU',
  async prepare({ cluster, scaled, defer }) {
    const node = cluster.nodes[2];
    const names = Array.from({ length: scaled(300) }, (_, index) => `stale-${index}`);
    const pushToAll = async (ref) => {
      await forEachAtOnce(names, 8, (name) =>
        pushFile(`${cluster.url}/${name}.git`, ref, Buffer.from(`${name} ${ref}`)),
      );
    };
    await pushToAll('refs/heads/main');
    await node.kill();
    await pushToAll('refs/heads/missed');
    const repaired = () =>
      new Set(cluster.coordinator.logs.flatMap(({ msg, repo }) => (msg === 'repaired a replica' ? repo : []))).size;
    return async () => {
      const spinners = Array.from({ length: availableParallelism() }, () => spawn(process.execPath, ['-e', SPIN]));
      const stopSpinning = () => {
        for (const spinner of spinners) spinner.kill();
      };
      defer(stopSpinning);
      await node.start();
      await until('the replicas are repaired', () => repaired() >= names.length, LIMIT_MS).finally(stopSpinning);
      await until(
        'no replica is stale',
        async () => (await cluster.ok('GET', '/cluster')).nodes[2].staleReplicas === 0,
      );
      return `${names.length} repaired`;
    };
  },
};
