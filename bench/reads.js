/** The rows about clones, and about repositories that are many or old. They have the form of those in writes.js. */

import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from '../.build/helpers/cluster.js';
import { findProgram } from '../.build/helpers/find-program.js';
import { Repo } from '../.build/helpers/git.js';
import { Postgres } from '../.build/helpers/postgres.js';
import { TripCounter, tripsOfGit } from '../.build/helpers/store-trips.js';
import { forEachAtOnce } from '../dist/common/async.js';
import { SIGNED_IN } from './client.js';
import { makeHistory } from './history.js';
import { timed } from './measure.js';
import { Comitia, SCRATCH } from './servers.js';
import { pushRate, writersOn } from './throughput.js';
import { Writer } from './writer.js';

const IDLE_SECONDS = 10;
const range = (count) => [...Array(count).keys()];

/** Several rows share what is slow to build. */
function once(build) {
  let built;
  return (...args) => {
    built ??= build(...args);
    return built;
  };
}

async function packedCopy(server, source) {
  const url = await server.create();
  await source.git(...SIGNED_IN, 'push', '-q', '--mirror', url);
  await server.pack(url);
  return url;
}

/** Each sample follows a push to another branch, so that no answer to an earlier sample is used again. */
function cloning(url, count, options, measure) {
  const writer = new Writer(url, `before-${count}-clones`);
  return async () => {
    await writer.push();
    let clones;
    const value = await measure(async () => {
      clones = await Promise.all(range(count).map(() => Repo.clone(SCRATCH, url, '--bare', ...SIGNED_IN, ...options)));
    });
    for (const { dir } of clones) rmSync(dir, { recursive: true });
    return { value };
  };
}

const cpuOf = (server) => async (work) => {
  const before = server.cpuMs();
  await work();
  return server.cpuMs() - before;
};

const histories = once(async ({ comitia, baseline }) => {
  const source = await makeHistory(100_000);
  return [
    [comitia, await packedCopy(comitia, source)],
    [baseline, await packedCopy(baseline, source)],
  ];
});

/** No command packs the first of these: it has only the housekeeping that the cluster does by itself. */
const agedAndFresh = once(async ({ comitia }) => {
  const url = await comitia.create();
  const pushMany = async (writer) => {
    for (const _ of range(20_000 / 16)) await writer.push();
  };
  await Promise.all((await writersOn(url, 16)).map(pushMany));
  const copy = await Repo.clone(SCRATCH, url, '--mirror', ...SIGNED_IN);
  await copy.git('repack', '-adfq');
  return [url, await packedCopy(comitia, copy)];
});

const crowdedAndEmpty = once(async (_, figures) => {
  const clusters = [];
  for (const count of [10_000, 10]) {
    const cluster = await new Comitia().start();
    const took = await timed(() => forEachAtOnce(range(count), 16, () => cluster.create()));
    figures['Repositories created a second, 16 at a time'] ??= (count * 1000) / took;
    await cluster.stop();
    clusters.push(cluster);
  }
  return clusters;
});

/** One life of a cluster gives a sample to each of three rows. */
const lives = new Map();
async function live(cluster) {
  const startUp = await timed(() => cluster.start());
  await cluster.quiet(2);
  const cpu = (await cpuOf(cluster)(() => sleep(IDLE_SECONDS * 1000))) / IDLE_SECONDS;
  const memory = cluster.memoryMb();
  await cluster.stop();
  return { startUp, cpu, memory };
}

const idle = (id, what, unit, field) => ({
  id,
  work: `10,000 idle repositories: ${what}`,
  against: 'with 10',
  unit,
  async prepare(servers, figures) {
    return (await crowdedAndEmpty(servers, figures)).map((cluster) => async (run) => {
      const key = `${cluster.dir} ${run}`;
      if (!lives.has(key)) lives.set(key, await live(cluster));
      return { value: lives.get(key)[field] };
    });
  },
});

/** A proxy counts the messages to PostgreSQL. The admin token is the comparison, because no query checks it. */
const storeTrips = (command) => ({
  id: `${command}-trips`,
  work: `Round trips to the store for a small \`git ${command}\` with a token`,
  against: 'with the admin token',
  unit: 'round trips',
  async prepare(_servers, _figures, defer) {
    const postgres = await Postgres.start();
    const counter = await TripCounter.start(await postgres.database());
    const cluster = await Cluster.start({ store: counter.url });
    for (const cleanUp of [() => cluster.stop(), () => counter.close(), () => postgres.stop()]) defer(cleanUp);
    return [false, true].map((asAdmin) => async () => ({
      value: (await tripsOfGit(cluster, () => counter.trips, { asAdmin }))[command],
    }));
  },
});

export const READS = [
  {
    id: 'clone',
    work: 'Clone of a 100,000-object history',
    unit: 'ms',
    prepare: async (servers) => (await histories(servers)).map(([, url]) => cloning(url, 1, [], timed)),
  },
  {
    id: 'shallow-clones',
    work: '32 identical shallow clones at once',
    unit: 'ms of server CPU',
    prepare: async (servers) =>
      (await histories(servers)).map(([server, url]) => cloning(url, 32, ['--depth=1'], cpuOf(server))),
  },
  {
    id: 'aged-clone',
    work: 'After 20,000 pushes: a clone',
    against: 'a freshly packed copy',
    unit: 'ms',
    prepare: async (servers) => (await agedAndFresh(servers)).map((url) => cloning(url, 1, [], timed)),
  },
  {
    id: 'aged-push',
    work: 'After 20,000 pushes: 16 writers',
    against: 'a freshly packed copy',
    unit: 'pushes/s',
    prepare: async (servers) =>
      Promise.all((await agedAndFresh(servers)).map(async (url) => pushRate(await writersOn(url, 16, 'later')))),
  },
  ...(findProgram('postgres') ? ['push', 'fetch'].map(storeTrips) : []),
  idle('idle-start', 'start-up', 'ms', 'startUp'),
  idle('idle-cpu', 'CPU', 'ms/s', 'cpu'),
  idle('idle-memory', 'memory', 'MB', 'memory'),
];
