/** The rows that time pushes while a process dies or freezes. They have the form of those in writes.js. */

import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from '../.build/helpers/cluster.js';
import { Pair } from '../.build/helpers/pair.js';
import { until } from '../.build/helpers/wait.js';
import { call, commitOf, push, pushBody, TOKEN, ZERO } from './client.js';
import { rate } from './measure.js';
import { Writer } from './writer.js';

const BEFORE_SECONDS = 1;
/** Long enough for a frozen process to be given up for dead. */
const FAULT_SECONDS = 4;
/** A pack of this size is staged before its round. */
const LARGE_BYTES = 100_000;

const FAULTS = {
  killed: { strike: (server) => server.kill(), heal: (server) => server.start() },
  frozen: { strike: (server) => server.signal('SIGSTOP'), heal: (server) => server.signal('SIGCONT') },
};
const NO_FAULT = { strike() {}, heal() {} };

let repositories = 0;
const urlOf = ({ address }, name) => `http://${address}/${name}.git`;

function largePushes(url) {
  const ref = 'refs/heads/large';
  let tip = ZERO;
  return async () => {
    const { oid, objects } = commitOf(randomBytes(LARGE_BYTES));
    await push(url, pushBody([[tip, oid, ref]], objects), ref);
    tip = oid;
  };
}

/**
 * Six clients of the coordinator `door`, in two new repositories whose writer is `owner`. Four make small pushes to one
 * repository, where a fifth makes large pushes, and the sixth has the other repository to itself.
 */
async function clientsOf(owner, door) {
  const [shared, own] = [`repo-${++repositories}`, `repo-${++repositories}`];
  for (const name of [shared, own]) await call('POST', `http://${owner.address}/api/v1/repos`, { name });
  const clients = [largePushes(urlOf(door, shared))];
  for (const [index, name] of [shared, shared, shared, shared, own].entries()) {
    const writer = await Writer.start(urlOf(door, name), `branch-${index}`);
    clients.push(() => writer.push());
  }
  return { clients, names: [shared, own] };
}

/** The longest that any push takes, with both of its requests, around a fault of the `victim`. A push may not fail. */
async function longestPush({ victim, owner, door, writerOf, recovered }, { strike, heal }) {
  const { clients, names } = await clientsOf(owner, door);
  await rate(BEFORE_SECONDS, clients);
  for (const name of writerOf ? names : []) {
    if ((await writerOf(name)) !== owner.address) throw new Error(`${name} has changed its writer without a fault`);
  }
  // A random moment keeps the fault out of step with the health checks.
  const striking = sleep(Math.random() * BEFORE_SECONDS * 1000).then(() => strike(victim));
  const [{ times }] = await Promise.all([rate(BEFORE_SECONDS + FAULT_SECONDS, clients), striking]);
  await heal(victim);
  await recovered();
  return Math.max(...times);
}

async function admitBenchmark(coordinator) {
  coordinator.env.COMITIA_ADMIN_TOKEN += `\n${TOKEN}`;
  await coordinator.restart();
}

/** Each returns a way to stop its processes, and a scene for each process that can be the victim. */
const RIGS = {
  async node() {
    // Every listing of refs reaches a node, as the first listing of a repository does.
    const cluster = await Cluster.start({ args: ['--ref-cache-size', '1'] });
    const { coordinator, nodes } = cluster;
    await admitBenchmark(coordinator);
    const recovered = () => untilWhole(cluster);
    const scenes = nodes.map((victim) => ({ victim, owner: coordinator, door: coordinator, recovered }));
    return { scenes, stop: () => cluster.stop() };
  },
  async writer() {
    const pair = await Pair.start();
    if (!pair) throw new Error('this row needs PostgreSQL');
    const both = [pair.writer, pair.sender];
    await Promise.all(both.map(admitBenchmark));
    const recovered = () => pair.reunite().then(() => untilWhole(pair.cluster));
    await recovered();
    const writerOf = async (name) => (await pair.stored(name)).writer;
    const scenes = both.map((victim, index) => ({ victim, owner: victim, door: both[1 - index], writerOf, recovered }));
    return { scenes, stop: () => pair.stop() };
  },
};

function untilWhole(cluster) {
  const isWhole = async () => {
    const { nodes } = await cluster.ok('GET', '/cluster');
    return nodes.every(({ healthy, safeToStop }) => healthy && safeToStop);
  };
  return until('every node is healthy and current', isWhole, 60_000);
}

function row(victim, fault, what) {
  const work = `Longest push while ${what} is ${fault}`;
  const prepare = async (_, __, defer) => {
    const { scenes, stop } = await RIGS[victim]();
    // A frozen process would not notice that the benchmark has ended.
    process.once('exit', stop);
    defer(() => process.off('exit', stop) && stop());
    return [FAULTS[fault], NO_FAULT].map((kind) => async () => {
      let value = 0;
      for (const scene of scenes) value = Math.max(value, await longestPush(scene, kind));
      return { value };
    });
  };
  return { id: `${victim}-${fault}`, work, against: 'no fault', unit: 'ms', prepare };
}

export const PAUSES = [
  row('node', 'killed', 'a node'),
  row('node', 'frozen', 'a node'),
  row('writer', 'killed', 'the writing coordinator'),
  row('writer', 'frozen', 'the writing coordinator'),
];
