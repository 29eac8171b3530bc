import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';
import { messageOf } from '../../dist/common/errors.js';
import { unreachedBranches } from './branches.js';
import { Violation } from './checks/violation.js';
import { MUTATIONS } from './mutations.js';
import { FOCUSES } from './plan.js';
import { addTo, emptySummary, prepare, type Summary } from './run.js';
import { SCRIPTS } from './scripts.js';

const SEEDS_AT_ONCE = 50;
const USAGE = `Usage: npm run simulate -- [options]
  --seeds N        run N seeds (default 1000)
  --from K         begin with the seed K (default 1)
  --jobs N         run in N threads (default: one for each core)
  --seed K         run one seed, and print its transcript
  --hashes K,L,M   for each of these seeds, print its transcript's hash and its number of events
  --script NAME    run a script in place of random faults: ${Object.keys(SCRIPTS).join(', ')}
  --mutation NAME  take a safeguard out: ${Object.keys(MUTATIONS).join(', ')}
  --focus NAME     skip the seeds that have another focus: ${[...new Set(FOCUSES)].join(', ')}
  --bail           stop at the first violation
  --json           print the summary as JSON`;

function refuse(why: string): never {
  console.error(`${why}\n${USAGE}`);
  process.exit(2);
}

function readOptions() {
  const [text, flag] = [{ type: 'string' }, { type: 'boolean' }] as const;
  const options = {
    seeds: text,
    from: text,
    jobs: text,
    seed: text,
    hashes: text,
    script: text,
    mutation: text,
    focus: text,
    bail: flag,
    json: flag,
    help: flag,
  };
  try {
    return { seeds: '1000', from: '1', jobs: `${availableParallelism()}`, ...parseArgs({ options }).values };
  } catch (error) {
    return refuse(messageOf(error));
  }
}

const number = (text: string): number =>
  /^[1-9]\d{0,14}$/.test(text) ? Number(text) : refuse(`${text} is not a whole number above 0`);

async function runInThreads(from: number, count: number, jobs: number): Promise<Summary> {
  const summary = emptySummary();
  let next = from;
  const work = async () => {
    // Almost all that a seed allocates dies with it, so a large young generation saves most collections.
    const resourceLimits = { maxYoungGenerationSizeMb: 192 };
    const worker = new Worker(new URL('worker.js', import.meta.url), { workerData: options, resourceLimits });
    while (next < from + count && !(options.bail && summary.violations.length > 0)) {
      worker.postMessage({ from: next, count: Math.min(SEEDS_AT_ONCE, from + count - next) });
      next += SEEDS_AT_ONCE;
      const [part]: Summary[] = await once(worker, 'message');
      if (!part) break;
      addTo(summary, part);
      if (options.json) continue;
      for (const { seed, promise, message } of part.violations) console.log(`seed ${seed}: ${promise}: ${message}`);
      if (summary.seeds % 10_000 === 0) console.error(`${summary.seeds} of ${count} seeds`);
    }
    await worker.terminate();
  };
  await Promise.all(Array.from({ length: Math.min(jobs, Math.ceil(count / SEEDS_AT_ONCE)) }, work));
  return summary;
}

function print({ seeds, events, simulatedMs, violations, reached }: Summary, unreached: string[]): void {
  for (const branch of Object.keys(reached).sort()) console.log(`${String(reached[branch]).padStart(10)}  ${branch}`);
  for (const branch of unreached) console.log(`never reached: ${branch}`);
  const { user, system } = process.cpuUsage();
  console.log(
    `${seeds} seeds, ${violations.length} violations, ${events} events, ${Math.round(simulatedMs / 1000)} s simulated ` +
      `in ${Math.round(process.uptime())} s, ${((user + system) / 1000 / seeds).toFixed(1)} ms of CPU for a seed`,
  );
}

const options = readOptions();
for (const [name, known] of [
  [options.script, Object.keys(SCRIPTS)],
  [options.mutation, Object.keys(MUTATIONS)],
  [options.focus, FOCUSES],
] as const) {
  if (name !== undefined && !known.some((one) => one === name)) refuse(`${name} is not known`);
}

if (options.help) {
  console.log(USAGE);
} else if (options.hashes !== undefined) {
  const { replay } = prepare(options);
  for (const seed of options.hashes.split(',').map(number)) {
    const { digest, events } = await replay(seed);
    console.log(seed, digest, events);
  }
} else if (options.seed !== undefined) {
  const { error, text, digest } = await prepare(options).replay(number(options.seed));
  console.log(`${text}\ntranscript ${digest}`);
  if (error && !(error instanceof Violation)) console.error(error);
  process.exitCode = error ? 1 : 0;
} else {
  const summary = await runInThreads(number(options.from), number(options.seeds), number(options.jobs));
  const isRandom = !options.script && !options.mutation && !options.focus;
  const unreached = isRandom ? unreachedBranches(summary) : [];
  if (options.json) console.log(JSON.stringify({ ...summary, unreached }));
  else print(summary, unreached);
  process.exitCode = summary.violations.length + unreached.length > 0 ? 1 : 0;
}
