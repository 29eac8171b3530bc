/**
 * Pushes to and clones one small repository with real Git, and samples the memory of the servers that the benchmark has
 * started. It is a process of its own, so that the work of making a load delays neither. Any message ends it.
 */

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Repo } from '../../.build/helpers/git.js';
import { BIN } from '../../.build/helpers/server.js';
import { TOKEN } from '../../.build/helpers/tokens.js';

const SIGNED_IN = ['-c', `http.extraHeader=Authorization: Bearer ${TOKEN}`];
const SAMPLE_MS = 50;
const REST_MS = 100;
/** Git gives up on a server that is silent for this many seconds, which counts as a failure. */
const PATIENCE = ['-c', 'http.lowSpeedLimit=1', '-c', 'http.lowSpeedTime=30'];

const [url, dir] = process.argv.slice(2);
const report = { rounds: 0, failures: [], pushMs: 0, cloneMs: 0, peakMb: 0, peakOf: '', gitPeakMb: 0, gitPeakOf: '' };

/** Empty if the process has ended. */
function read(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'latin1');
  } catch {
    return '';
  }
}

const children = (pid) => read(pid, `task/${pid}/children`).split(' ').filter(Boolean);
const descendants = (pid) => children(pid).flatMap((child) => [child, ...descendants(child)]);
const argumentsOf = (pid) => read(pid, 'cmdline').split('\0');
const servers = () => children(process.ppid).filter((pid) => argumentsOf(pid).includes(BIN));
const peakMb = (status) => Number(/VmHWM:\s+(\d+)/.exec(status)?.[1] ?? 0) / 1024;

function sampleMemory() {
  for (const server of servers()) {
    const mb = peakMb(read(server, 'status'));
    if (mb > report.peakMb) {
      const args = argumentsOf(server);
      Object.assign(report, { peakMb: mb, peakOf: args[args.indexOf(BIN) + 1] ?? report.peakOf });
    }
    for (const child of descendants(server)) {
      // Until it has become Git, a forked child shows the server's memory.
      if (!read(child, 'comm').startsWith('git')) continue;
      const gitMb = peakMb(read(child, 'status'));
      if (gitMb <= report.gitPeakMb) continue;
      const command = argumentsOf(child).find((arg, at) => at > 0 && /^[a-z][a-z-]*$/.test(arg));
      Object.assign(report, { gitPeakMb: gitMb, gitPeakOf: command ?? report.gitPeakOf });
    }
  }
}

async function attempt(figure, repo, ...args) {
  const began = performance.now();
  const { code, stderr } = await repo.try(...SIGNED_IN, ...PATIENCE, ...args);
  report[figure] = Math.max(report[figure], performance.now() - began);
  if (code !== 0) report.failures.push(`${args[0]}: ${stderr.trim()}`);
  return code === 0;
}

async function pushAndClone(client) {
  const commit = await client.commit(`change ${report.rounds++}`);
  const pushed = await attempt('pushMs', client, 'push', '-q', url, 'main');
  const clone = new Repo(join(dir, 'bystander-clone'));
  const cloned = await attempt('cloneMs', client, 'clone', '-q', url, clone.dir);
  if (pushed && cloned && (await clone.git('rev-parse', 'HEAD')) !== commit) report.failures.push('a clone was stale');
  rmSync(clone.dir, { recursive: true, force: true });
}

const client = await Repo.init(dir);
await pushAndClone(client);
if (report.failures.length > 0) throw new Error(`the bystander fails without any load: ${report.failures[0]}`);
Object.assign(report, { pushMs: 0, cloneMs: 0 });
// Resets each peak to what the process holds now, so that preparing the load does not count.
for (const server of servers()) writeFileSync(`/proc/${server}/clear_refs`, '5');

let running = true;
process.once('message', () => (running = false));
process.on('disconnect', () => process.exit());
setInterval(sampleMemory, SAMPLE_MS);
process.send('ready');
do {
  await pushAndClone(client);
  await sleep(REST_MS);
} while (running);
sampleMemory();
process.send({ ...report, rounds: report.rounds - 1 });
