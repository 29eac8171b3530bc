/** The rows that count pushes. They have the form of those in writes.js. */

import { setTimeout as sleep } from 'node:timers/promises';
import { Repo } from '../.build/helpers/git.js';
import { forEachAtOnce } from '../dist/common/async.js';
import { SIGNED_IN } from './client.js';
import { median, rate } from './measure.js';
import { SCRATCH } from './servers.js';
import { Writer } from './writer.js';

/** A sample is long enough to pay for the work that a server puts off. */
export const SECONDS = Number(process.env.BENCH_SECONDS ?? 30);
const WARM_UP_SECONDS = 3;
/** A coordinator forgets a repository that has been idle for a minute. */
const REST_SECONDS = 65;

const range = (count) => [...Array(count).keys()];

async function inTurn(count, make, atOnce = 1) {
  const made = [];
  await forEachAtOnce(range(count), atOnce, async (index) => made.push(await make(index)));
  return made;
}

export const writersOn = (url, count, prefix = 'branch') =>
  inTurn(count, (index) => Writer.start(url, `${prefix}-${index}`));
const writersApart = (server, count) => inTurn(count, async () => Writer.start(await server.create(), 'main'), 8);

/** Each client pushes again and again, with its writers in turn. Enough pushes are built before each sample. */
export function pushRate(writers, { clients = writers.length, before = async () => {}, after = async () => {} } = {}) {
  let fastest;
  const operations = range(clients).map((client) => {
    const own = writers.filter((_, index) => index % clients === client);
    let turn = 0;
    return async () => {
      const writer = own[turn++ % own.length];
      await after(writer, await writer.push());
    };
  });
  const sample = async (seconds, expected, pause) => {
    for (const writer of writers) writer.prepare((expected * seconds) / writers.length);
    await pause?.();
    const result = await rate(seconds, operations);
    fastest = Math.max(fastest ?? 0, result.value);
    return result;
  };
  return async () => {
    if (!fastest) await sample(WARM_UP_SECONDS, 1000);
    return sample(SECONDS, 1.5 * fastest, before);
  };
}

/** A row on both servers. It also reports the CPU of Comitia's busiest process, with its children, for each push. */
function row(id, work, writersOf) {
  const prepare = async ({ comitia, baseline }, figures) => {
    const samplers = [];
    for (const server of [comitia, baseline]) {
      const { writers, rests, ...options } = await writersOf(server);
      let cpuAtStart;
      const before = async () => {
        if (rests && server === comitia) await sleep(REST_SECONDS * 1000);
        await server.quiet(0.5);
        cpuAtStart = server.cpuMsByProcess();
      };
      const sampler = pushRate(writers, { ...options, before });
      const costs = [];
      samplers.push(async () => {
        const sample = await sampler();
        if (server !== comitia) return sample;
        await server.quiet(2);
        costs.push(server.cpuMsByProcess().map((ms, index) => (ms - cpuAtStart[index]) / sample.times.length));
        figures[`${work}: ms of CPU for a push, in the busiest node`] = median(
          costs.map((all) => Math.max(...all.slice(0, -1))),
        );
        figures[`${work}: ms of CPU for a push, in the coordinator`] = median(costs.map((all) => all.at(-1)));
        return sample;
      });
    }
    return samplers;
  };
  return { id, work, unit: 'pushes/s', prepare };
}

/** Each writer has a repository, and a clone that the real `git` updates after each push. */
async function pairs(server) {
  const writers = await writersApart(server, 8);
  const clones = new Map();
  for (const writer of writers) clones.set(writer, await Repo.clone(SCRATCH, writer.url, '--mirror', ...SIGNED_IN));
  const after = async (writer, oid) => {
    const args = ['-c', 'maintenance.auto=false', '-c', 'core.abbrev=no', 'fetch'];
    const { code, stderr } = await clones.get(writer).try(...args);
    if (code !== 0 || !stderr.includes(oid)) throw new Error(`a fetch lacks the push before it: ${stderr}`);
  };
  return { writers, after };
}

export const THROUGHPUT = [
  row('one-repository', '16 writers, one repository', async (server) => ({
    writers: await writersOn(await server.create(), 16),
  })),
  {
    id: 'many-writers',
    work: '128 writers, one repository',
    against: '16 writers',
    unit: 'pushes/s',
    prepare: ({ comitia }) =>
      inTurn(2, async (side) => pushRate(await writersOn(await comitia.create(), side ? 16 : 128))),
  },
  row('many-repositories', '16 writers, 16 repositories', async (server) => ({
    writers: await writersApart(server, 16),
  })),
  row('push-and-fetch', 'Push, then fetch from another clone, 8 pairs', pairs),
  row('idle-repositories', '16 writers over 2,000 idle repositories', async (server) => ({
    writers: await writersApart(server, 2000),
    clients: 16,
    rests: true,
  })),
];
