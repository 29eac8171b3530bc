/** Preloaded into each Comitia process. It logs every long gap between two turns of the main event loop. */

import { openSync, readSync } from 'node:fs';
import { isMainThread } from 'node:worker_threads';

const TICK_MS = 5;
const LOGGED_MS = 20;

if (isMainThread) {
  // It stays open, because a load may leave the process no descriptors.
  const schedstat = openSync(`/proc/self/task/${process.pid}/schedstat`, 'r');
  const bytes = Buffer.alloc(64);
  const threadCpuMs = () => Number.parseInt(bytes.latin1Slice(0, readSync(schedstat, bytes, 0, 64, 0)), 10) / 1e6;
  let last;
  let serving = false;
  // Loading the modules blocks too, but no client can be waiting for a process that does not listen yet.
  const listens = () => process.getActiveResourcesInfo().includes('TCPServerWrap');
  setInterval(() => {
    const now = { wall: performance.now(), cpu: threadCpuMs() };
    if (serving && now.wall - last.wall >= LOGGED_MS) {
      const block = { wallMs: now.wall - last.wall, cpuMs: now.cpu - last.cpu, endedAt: Date.now() };
      process.stderr.write(`${JSON.stringify({ level: 20, msg: 'event loop blocked', ...block })}\n`);
    }
    serving ||= listens();
    last = now;
  }, TICK_MS).unref();
}
