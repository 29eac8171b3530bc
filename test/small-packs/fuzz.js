/** `npm run fuzz -- [--seconds N] [--from SEED]` runs the fuzzer on both object formats at once. */

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { everyGit, Fuzzer } from './fuzzer.js';

const { values } = parseArgs({
  options: { seconds: { type: 'string', default: '60' }, from: { type: 'string', default: '1' } },
});
const [seconds, from] = [Number(values.seconds), Number(values.from)];
if (!(seconds > 0 && Number.isInteger(from))) {
  console.error('usage: npm run fuzz -- [--seconds N] [--from SEED]');
  process.exit(2);
}

const dir = mkdtempSync(join(tmpdir(), 'comitia-fuzz-'));
const end = performance.now() + seconds * 1000;
const outcomes = {};

async function fuzz(format) {
  const fuzzer = await Fuzzer.start(dir, format);
  for (let seed = from; performance.now() < end; seed++) {
    const outcome = await fuzzer.try(seed).catch((error) => {
      console.log(error.message);
      process.exitCode = 1;
      return 'DISAGREED';
    });
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  }
}

await Promise.all(['sha1', 'sha256'].map(fuzz)).finally(() => rmSync(dir, { recursive: true }));
for (const [outcome, count] of Object.entries(outcomes).sort(([, a], [, b]) => b - a)) console.log(count, outcome);
const total = Object.values(outcomes).reduce((sum, count) => sum + count, 0);
console.log(
  `${total} packs, ${outcomes.DISAGREED ?? 0} disagreements, with ${[...(await everyGit()).keys()].join(' and ')}`,
);
