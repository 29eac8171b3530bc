/** `npm run bench -- [OPTIONS] [ROW...]`. It needs Linux and lighttpd. See docs/performance.md. */

import { writeFileSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { parseArgs } from 'node:util';
import { Repo } from '../.build/helpers/git.js';
import { forkRows } from './forks.js';
import { lfsRows } from './lfs.js';
import { median, quantile } from './measure.js';
import { PAUSES } from './pauses.js';
import { READS } from './reads.js';
import { Baseline, Comitia, SCRATCH } from './servers.js';
import { runLoad } from './stall/run.js';
import { HEADER, LOADS, loadLine } from './stall/table.js';
import { THROUGHPUT } from './throughput.js';
import { WRITES } from './writes.js';

/** Longer than a coordinator waits before it starts the housekeeping. */
const HOUSEKEEPING_SECONDS = 3.5;

const { values, positionals } = parseArgs({
  options: {
    runs: { type: 'string', default: '3' },
    scale: { type: 'string', default: '1' },
    json: { type: 'string' },
  },
  allowPositionals: true,
});
const runs = Number(values.runs);
const scale = Number(values.scale);
const ROWS = [...WRITES, ...THROUGHPUT, ...READS, ...lfsRows(scale), ...forkRows(scale), ...PAUSES];
const ids = [...ROWS.map(({ id }) => id), 'loads', ...LOADS.map(({ id }) => id)];
if (!(Number.isInteger(runs) && runs > 0 && scale > 0) || positionals.some((id) => !ids.includes(id))) {
  console.error(`usage: npm run bench -- [--runs N] [--scale FRACTION] [--json FILE] [ROW...]\nrows: ${ids.join(' ')}`);
  process.exit(2);
}
const chosen = ({ id }) => positionals.length === 0 || positionals.includes(id);
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

function summarize(samples) {
  const runValues = samples.map((sample) => sample.value);
  return {
    median: median(runValues),
    p99Ms: quantile(
      samples.flatMap((sample) => sample.times ?? []),
      0.99,
    ),
    runs: runValues,
  };
}

async function measure({ prepare, ...row }, servers, figures) {
  const cleanUps = [];
  const samplers = await prepare(servers, figures, (cleanUp) => cleanUps.push(cleanUp));
  const samples = [[], []];
  const settle = (seconds) => Promise.all([servers.comitia.quiet(seconds), servers.baseline.quiet(0.5)]);
  await settle(HOUSEKEEPING_SECONDS);
  for (let run = 0; run < runs; run++) {
    for (const side of run % 2 === 0 ? [0, 1] : [1, 0]) {
      samples[side].push(await samplers[side](run));
      await settle(row.unit === 'pushes/s' && (side === 0 || row.against) ? HOUSEKEEPING_SECONDS : 0.5);
    }
  }
  for (const cleanUp of cleanUps) await cleanUp();
  const [comitia, other] = samples.map(summarize);
  const ratio = comitia.median / other.median;
  return { against: 'baseline', ...row, comitia, other, ratio };
}

const figure = (value) => Number(value.toPrecision(3)).toLocaleString('en-US', { maximumFractionDigits: 3 });

function line({ work, against, unit, comitia, other, ratio }) {
  const cell = ({ median, p99Ms }) => `${figure(median)} ${unit}${p99Ms ? ` (p99 ${figure(p99Ms)} ms)` : ''}`;
  return `| ${[work, cell(comitia), `${against}: ${cell(other)}`, figure(ratio)].join(' | ')} |`;
}

const machine = {
  cpu: `${cpus().length} × ${cpus()[0].model}`,
  memoryGb: Math.round(totalmem() / 2 ** 30),
  node: process.version,
  git: await new Repo(SCRATCH).git('version'),
};
const result = { machine, runs, rows: [], figures: {}, loads: [] };
if (ROWS.some(chosen)) {
  const servers = { comitia: await new Comitia().start(), baseline: await new Baseline().start() };
  console.log('| Work | Comitia | Compared with | Ratio |\n| --- | --- | --- | --- |');
  for (const row of ROWS.filter(chosen)) {
    result.rows.push(await measure(row, servers, result.figures));
    console.log(line(result.rows.at(-1)));
  }
  await Promise.all([servers.comitia.stop(), servers.baseline.stop()]);
  for (const [name, value] of Object.entries(result.figures)) console.log(`\n${name}: ${figure(value)}`);
}
for (const load of LOADS.filter((load) => chosen(load) || positionals.includes('loads'))) {
  if (result.loads.length === 0) console.log(`\n${HEADER}`);
  result.loads.push(await runLoad(load, scale));
  console.log(loadLine(result.loads.at(-1)));
}
if (result.loads.some(({ error }) => error)) process.exitCode = 1;
if (values.json) writeFileSync(values.json, `${JSON.stringify(result, null, 2)}\n`);
else console.log(`\n${JSON.stringify(result)}`);
