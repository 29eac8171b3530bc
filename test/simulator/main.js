import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';
import { MUTATIONS } from './mutations.js';
import { addTo, emptySummary, prepare } from './run.js';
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
  --bail           stop at the first violation
  --json           print the summary as JSON`;

function refuse(why) {
  console.error(`${why}\n${USAGE}`);
  process.exit(2);
}

function readOptions() {
  const texts = ['seeds', 'from', 'jobs', 'seed', 'hashes', 'script', 'mutation'];
  const flags = ['bail', 'json', 'help'].map((name) => [name, { type: 'boolean' }]);
  const options = Object.fromEntries([...texts.map((name) => [name, { type: 'string' }]), ...flags]);
  try {
    return { seeds: '1000', from: '1', jobs: `${availableParallelism()}`, ...parseArgs({ options }).values };
  } catch (error) {
    return refuse(error.message);
  }
}

const number = (text) =>
  /^[1-9]\d{0,14}$/.test(text) ? Number(text) : refuse(`${text} is not a whole number above 0`);

async function runInThreads(from, count, jobs) {
  const summary = emptySummary();
  let next = from;
  const work = async () => {
    // Almost all that a seed allocates dies with it, so a large young generation saves most collections.
    const resourceLimits = { maxYoungGenerationSizeMb: 192 };
    const worker = new Worker(new URL('worker.js', import.meta.url), { workerData: options, resourceLimits });
    while (next < from + count && !(options.bail && summary.violations.length > 0)) {
      worker.postMessage({ from: next, count: Math.min(SEEDS_AT_ONCE, from + count - next) });
      next += SEEDS_AT_ONCE;
      const [part] = await once(worker, 'message');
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

function print({ seeds, events, simulatedMs, violations, reached }) {
  for (const branch of Object.keys(reached).sort()) console.log(`${String(reached[branch]).padStart(10)}  ${branch}`);
  const { user, system } = process.cpuUsage();
  console.log(
    `${seeds} seeds, ${violations.length} violations, ${events} events, ${Math.round(simulatedMs / 1000)} s simulated ` +
      `in ${Math.round(process.uptime())} s, ${((user + system) / 1000 / seeds).toFixed(1)} ms of CPU for a seed`,
  );
}

const options = readOptions();
for (const [name, table] of [
  [options.script, SCRIPTS],
  [options.mutation, MUTATIONS],
]) {
  if (name !== undefined && !Object.hasOwn(table, name)) refuse(`${name} is not known`);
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
  if (error && !error.promise) console.error(error);
  process.exitCode = error ? 1 : 0;
} else {
  const summary = await runInThreads(...[options.from, options.seeds, options.jobs].map(number));
  if (options.json) console.log(JSON.stringify(summary));
  else print(summary);
  process.exitCode = summary.violations.length > 0 ? 1 : 0;
}
