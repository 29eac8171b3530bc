/**
 * Runs one load on a fresh cluster, beside a bystander. Each file in `bench/loads/` is a load, whose name is its ID. Its
 * default export has these fields:
 *
 * - `work`: what the table calls it.
 * - `prepare(context)`: does what is not measured, and returns the load as a function. That function throws unless the
 *   load was really applied and ended as it should, and returns a few words on what happened.
 * - `postgres`, optional: true for a store on PostgreSQL.
 * - `disks(context)`, optional: the bytes of a small disk for some nodes, as in `{ 'node-3': 2 ** 26 }`. It needs root.
 * - `descriptors`, optional: how many files some servers may open, as in `{ 'node-1': 200 }`.
 * - `options(context)`, optional: more options for `Cluster.start`, such as a `store` behind a proxy.
 *
 * The context has `cluster` (the tests' `Cluster`), `postgres` (the tests' `Postgres`), `store` (its URL), `scale`,
 * `scaled(count)`, and `defer(cleanUp)`. The bystander's repository is called `bystander`.
 */

import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from '../../.build/helpers/cluster.js';
import { Postgres } from '../../.build/helpers/postgres.js';
import { descendants } from '../../.build/helpers/processes.js';

const PROBE = new URL('probe.js', import.meta.url).href;
/** The slowest replica and the housekeeping are still at work when the load's client has its answer. */
const AFTERMATH_MS = 4000;

/** What must be undone, the last first, even if the benchmark is interrupted. Each step begins synchronously. */
const cleanUps = [];
process.on('exit', () => {
  for (const cleanUp of cleanUps.reverse()) cleanUp();
});

async function startCluster(load, context) {
  if (load.postgres) {
    context.postgres = await Postgres.start();
    if (!context.postgres) throw new Error('this load needs PostgreSQL');
    context.defer(() => context.postgres.stop());
    context.store = await context.postgres.database();
  }
  const disks = load.disks?.(context) ?? {};
  const mounts = [];
  const profile = process.env.BENCH_PROFILE ? ['--cpu-prof', `--cpu-prof-dir=${process.env.BENCH_PROFILE}`] : [];
  const launcher = (name, dir) => {
    if (disks[name]) {
      execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${disks[name]}`, 'tmpfs', join(dir, name)]);
      mounts.push(join(dir, name));
    }
    const limit = load.descriptors?.[name] ? ['prlimit', `--nofile=${load.descriptors[name]}`] : [];
    // The server's launcher is followed by Node's path, which the shell keeps in $0.
    return [...limit, 'sh', '-c', `exec "$0" --import '${PROBE}' ${profile.join(' ')} "$@"`];
  };
  const unmount = () => {
    for (const mount of mounts.splice(0)) execFileSync('umount', ['--lazy', mount]);
  };
  context.defer(unmount);
  const cluster = await Cluster.start({ store: context.store, launcher, ...(await load.options?.(context)) });
  context.defer(() => {
    unmount();
    killChildren(serversOf(cluster).filter(({ isRunning }) => isRunning));
    return cluster.stop();
  });
  // A process writes its profile only if it ends by itself.
  if (profile.length > 0) context.defer(() => Promise.all(serversOf(cluster).map((server) => server.kill('SIGTERM'))));
  return cluster;
}

const serversOf = (cluster) => [cluster.coordinator, ...cluster.nodes];

/** A Git process that outlived its server would go on writing to the folder that is being removed. */
function killChildren(servers) {
  for (const server of servers) server.signal('SIGSTOP');
  for (const { pid } of servers.flatMap((server) => descendants(server.pid))) {
    try {
      process.kill(pid, 'SIGKILL');
    } catch (error) {
      if (error.code !== 'ESRCH') throw error;
    }
  }
}

/** Resolves, once the bystander is at work, to a function that ends it and returns its report. */
async function startBystander({ cluster, defer }) {
  const child = fork(new URL('bystander.js', import.meta.url), [`${cluster.url}/bystander.git`, cluster.dir]);
  defer(() => child.kill());
  const ended = once(child, 'exit').then(() => Promise.reject(new Error('the bystander has ended')));
  const nextMessage = async () => (await Promise.race([once(child, 'message'), ended]))[0];
  await nextMessage();
  return () => {
    child.send('stop');
    return nextMessage();
  };
}

function readLogs(cluster, since) {
  const entries = serversOf(cluster).flatMap(({ name, logs }) => logs.map((entry) => ({ ...entry, server: name })));
  const blocks = entries.filter(({ msg, endedAt }) => msg === 'event loop blocked' && endedAt >= since);
  const longest = (field) =>
    blocks.reduce((a, b) => (b[field] > a[field] ? b : a), { wallMs: 0, cpuMs: 0, server: '' });
  const downs = entries.filter(({ msg, time }) => msg === 'node is down' && new Date(time) >= since);
  return {
    blockMs: longest('wallMs').wallMs,
    blockOf: longest('wallMs').server,
    blockCpuMs: longest('cpuMs').cpuMs,
    blockCpuOf: longest('cpuMs').server,
    markedDown: downs.map(({ node }) => node),
  };
}

/** Returns the row's figures. `error` is set if the load itself went wrong. */
export async function runLoad(load, scale) {
  const context = {
    scale,
    scaled: (count) => Math.max(1, Math.round(count * scale)),
    defer: (cleanUp) => void cleanUps.push(cleanUp),
  };
  try {
    context.cluster = await startCluster(load, context);
    await context.cluster.ok('POST', '/repos', { name: 'bystander' });
    const apply = await load.prepare(context);
    const stopBystander = await startBystander(context);
    const began = Date.now();
    const ending = await apply().then(
      (outcome) => ({ outcome }),
      (error) => ({ error: error.message }),
    );
    const seconds = (Date.now() - began) / 1000;
    await sleep(AFTERMATH_MS);
    const report = await stopBystander();
    const dead = serversOf(context.cluster).find((server) => !server.isRunning);
    if (dead) ending.error = `${dead.name} has ended: ${dead.logs.at(-1)?.msg}`;
    return { id: load.id, work: load.work, scale, seconds, ...ending, ...report, ...readLogs(context.cluster, began) };
  } finally {
    while (cleanUps.length > 0) await cleanUps.pop()();
  }
}
