/** `npm run chaos`. docs/reliability.md says what it does and how to read its report. */

import { randomInt } from 'node:crypto';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { Command, InvalidArgumentError, Option } from 'commander';
import { until } from '../helpers/wait.js';
import { FAULTS } from './faults.js';
import { findViolation } from './linearizability.js';
import { PATRONI_FAULTS } from './patroni/faults.js';
import { PatroniStore } from './patroni/store.js';
import { Random } from './random.js';
import { printReport } from './report.js';
import { Rig } from './rig.js';
import { SingleStore } from './single-store.js';
import { Workload } from './workload.js';

/** As long as the longest fault of a node, whose goal depends on the pause in this time. */
const CALM_MS = 4000;
const LAST_ANSWERS_MS = 60_000;

function wholeNumber(text) {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

const STORES = {
  postgres: { Store: SingleStore, faults: FAULTS },
  patroni: { Store: PatroniStore, faults: PATRONI_FAULTS },
};

const namesOf = (faults) => faults.map(({ name }) => name);
const names = namesOf([...FAULTS, ...PATRONI_FAULTS]);
const command = new Command('npm run chaos --')
  .addOption(
    new Option('--store <kind>', 'one PostgreSQL server, or three that fail over')
      .choices(Object.keys(STORES))
      .default('postgres'),
  )
  .option('--shipped-timings', 'keep the ttl and retry_timeout of deploy/patroni.yml, which makes failovers slower')
  .option('--seconds <n>', 'strike every kind of fault once, and go on until this time is up', wholeNumber, 60)
  .option('--seed <n>', 'repeats the faults and their order, but not the timing', wholeNumber, randomInt(2 ** 32))
  .addOption(new Option('--fault <kinds...>', 'only these kinds of fault').choices(names))
  .option('--keep', 'save the history and the logs also without a violation')
  .parse();
const { store, shippedTimings, seconds, seed, keep } = command.opts();
const { Store, faults } = STORES[store];
const { fault = namesOf(faults) } = command.opts();
const foreign = fault.find((name) => !namesOf(faults).includes(name));
if (foreign) command.error(`error: --store ${store} has no fault '${foreign}'`);
const kinds = faults.filter(({ name }) => fault.includes(name));

const rig = new Rig(new Store({ shippedTimings }));
const workload = new Workload();
/** `{kind, start, healed, end, pauseMs, promotions}`, from the strike until the cluster has recovered. */
const episodes = [];
const violations = [];

async function awaitRecovery() {
  const broken = rig.servers.flatMap(({ logs }) => logs).find(({ err }) => err?.type === 'InvariantViolation');
  if (broken) throw new Error(broken.err.message);
  const dead = rig.servers.find((server) => !server.isRunning);
  if (dead) throw new Error(`${dead.name} has ended by itself: ${dead.logs.at(-1).msg}`);
  await rig.recovered();
  const now = performance.now();
  await until('every probe writes again', () => workload.probes.every(({ acknowledged }) => acknowledged.at(-1) > now));
}

async function endure(kind, random) {
  const [nodes, subject] = [random.shuffled(rig.nodes), random.pick(workload.subjects)];
  const [lastsMs, reset] = [random.between(...kind.lastsMs), random.pick([true, false])];
  const writer = await until('the repository has a writer', () => rig.writerOf(subject));
  const episode = { kind, writer: writer.name, nodes: nodes.map(({ name }) => name), start: performance.now() };
  episodes.push(episode);
  const heal = await kind.strike({ rig, nodes, writer, reset });
  await sleep(lastsMs);
  episode.healed = performance.now();
  await heal();
  await awaitRecovery();
  episode.end = performance.now();
  episode.pauseMs = workload.longestPause(episode.start, episode.end, kind.hitsWriter ? writer : undefined);
  episode.promotions = rig.store.promotions.filter(({ at }) => at > episode.start);
}

async function run() {
  const random = new Random(seed);
  await awaitRecovery();
  const deadline = performance.now() + seconds * 1000;
  await endure({ name: 'none', lastsMs: [CALM_MS, CALM_MS], strike: () => () => {} }, random);
  // The first pass through the kinds is always finished, so a slow machine takes longer and leaves none out.
  for (const kind of random.shuffled(kinds)) await endure(kind, random);
  for (let deck = []; performance.now() < deadline; ) {
    if (deck.length === 0) deck = random.shuffled(kinds);
    await endure(deck.shift(), random);
  }
  let hasStopped = false;
  void workload.stop().then(() => (hasStopped = true));
  await until('every client has its answer', () => hasStopped, LAST_ANSWERS_MS);
}

/** The replicas give a store back what it has lost, so the clients' histories alone would not show such a loss. */
function checkStore() {
  for (const { name, logs } of rig.coordinators) {
    const loss = logs.find(({ msg }) => msg.includes('the store has lost writes'));
    if (loss) violations.push(`${name} logged: ${JSON.stringify(loss)}`);
  }
}

/** One for each promotion in an episode that has ended. The times count from the promotion. */
function failovers() {
  return episodes.flatMap(({ kind, start, promotions = [] }) =>
    promotions.map(({ at, committedAt }) => ({
      kind,
      afterMs: at - start,
      commitMs: committedAt - at,
      resumeMs: Object.fromEntries(rig.coordinators.map((via) => [via.name, workload.resumedAt(at, via) - at])),
    })),
  );
}

async function check(subject) {
  const { name, initial, history, surprises, pool } = subject;
  const { saw } = await until(`${name} can be read`, async () => {
    const read = await subject.read(rig.cluster.coordinator);
    return read.saw && read;
  });
  const violation = findViolation(initial, history);
  if (violation) violations.push(`${name} is not linearizable: ${JSON.stringify(violation, null, 2)}`);
  violations.push(...surprises.map((surprise) => `${name}: ${surprise}`));

  for (const replica of await rig.cluster.settled(name)) {
    const refs = await replica.refs();
    if (!isDeepStrictEqual(refs, { ...saw, 'refs/tags/pool': pool[0] })) {
      violations.push(`${replica.dir} has ${JSON.stringify(refs)}, and the last read saw ${JSON.stringify(saw)}`);
    }
    const { code, stdout, stderr } = await replica.fsck('--strict');
    if (code !== 0) violations.push(`git fsck fails in ${replica.dir}: ${stdout}${stderr}`);
  }
}

function saveEvidence() {
  const folder = mkdtempSync(join(tmpdir(), 'comitia-chaos-'));
  const save = (name, lines) =>
    writeFileSync(join(folder, `${name}.jsonl`), lines.map((line) => `${JSON.stringify(line)}\n`).join(''));
  save(
    'faults',
    episodes.map((episode) => ({ ...episode, timeOrigin: performance.timeOrigin })),
  );
  for (const { name, history } of workload.subjects) save(name, history);
  for (const { name, logs } of [...rig.servers, ...rig.store.members]) save(name, logs);
  console.log(`The histories and the servers' logs are in ${folder}`);
}

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => rig.stop().finally(() => process.exit(130)));
console.log(`Chaos for at least ${seconds} s with seed ${seed}`);
try {
  await rig.start();
  await workload.start(rig, seed);
  try {
    await run();
    for (const subject of workload.subjects) await check(subject);
    checkStore();
    await rig.cluster.tidy();
  } catch (error) {
    const cause = error.cause ? ` (${error.cause.message})` : '';
    violations.push(`after the fault "${episodes.at(-1)?.kind.name}": ${error.message}${cause}`);
  }
  const history = workload.subjects.flatMap((subject) => subject.history);
  printReport({ history, kinds, episodes, failovers: failovers(), violations });
  if (keep || violations.length > 0) saveEvidence();
} finally {
  void workload.stop();
  await rig.stop();
}
process.exit(violations.length > 0 ? 1 : 0);
