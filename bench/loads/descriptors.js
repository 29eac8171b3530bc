import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { until } from '../../.build/helpers/wait.js';
import { pushFile, SIGNED_IN } from '../stall/push-file.js';

const WAVES = 15;
const READS_PER_WAVE = 20;
/** The long-lived Git processes of the bystander's repository come and go. */
const SLACK = 15;

export default {
  work: '300 reads, 20 at once, with a node that may open 80 files',
  async prepare({ cluster, scaled }) {
    const [node] = cluster.nodes;
    await pushFile(`${cluster.url}/read.git`, 'refs/heads/main', randomBytes(100_000));
    // The limit is lowered only after the start, because loading the modules opens more files than this.
    execFileSync('prlimit', ['--pid', `${node.pid}`, '--nofile=80']);
    const open = () => readdirSync(`/proc/${node.pid}/fd`).length;
    const read = async () => {
      const response = await fetch(`${cluster.url}/api/v1/repos/read/archive?format=tar`, { headers: SIGNED_IN });
      await response.arrayBuffer();
      if (!response.ok) throw new Error(`a read was answered with ${response.status}`);
    };
    return async () => {
      const before = open();
      for (let wave = 0; wave < scaled(WAVES); wave++) await Promise.all(Array.from({ length: READS_PER_WAVE }, read));
      const failed = node.logs.filter(({ why }) => /cannot start git|EMFILE/.test(why)).length;
      if (failed === 0) throw new Error('the node never ran out of descriptors');
      await until('the descriptors are back', () => open() <= before + SLACK);
      return `${failed} failed on that node and were served by another; descriptors: ${before} before, ${open()} after`;
    };
  },
};
