import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { RARE_BRANCHES, SEEDS_FOR_EVERY_BRANCH, unreachedBranches } from '../../.build/simulator/branches.js';
import { MUTATIONS } from '../../.build/simulator/mutations.js';
import { SCRIPTS } from '../../.build/simulator/scripts.js';

const MAIN = fileURLToPath(new URL('../../.build/simulator/main.js', import.meta.url));
const SEEDS = process.env.CI ? 2000 : SEEDS_FOR_EVERY_BRANCH;

/** The simulator takes its process over, so it runs in another. */
function simulate(...args) {
  return new Promise((resolve) => {
    execFile(process.execPath, [MAIN, ...args.map(String)], { maxBuffer: 2 ** 26 }, (error, stdout, stderr) =>
      resolve({ status: error?.code ?? 0, stdout, stderr }),
    );
  });
}

async function summaryOf(...args) {
  const { status, stdout, stderr } = await simulate('--json', ...args);
  expect(stderr).toBe('');
  const summary = JSON.parse(stdout);
  expect(status).toBe(summary.violations.length + summary.unreached.length > 0 ? 1 : 0);
  return summary;
}

test(`${SEEDS} seeds keep the promises, and reach the rare branches`, { timeout: 900_000 }, async () => {
  const { seeds, violations, reached, unreached } = await summaryOf('--seeds', SEEDS);
  expect(violations).toEqual([]);
  expect(seeds).toBe(SEEDS);
  expect(RARE_BRANCHES.filter((branch) => !reached[branch])).toEqual([]);
  expect(unreached).toEqual([]);
});

test('a run that is long enough fails if it misses a listed branch', () => {
  const reached = Object.fromEntries(RARE_BRANCHES.slice(1).map((branch) => [branch, 1]));
  expect(unreachedBranches({ seeds: SEEDS_FOR_EVERY_BRANCH, reached })).toEqual([RARE_BRANCHES[0]]);
  expect(unreachedBranches({ seeds: SEEDS_FOR_EVERY_BRANCH - 1, reached })).toEqual([]);
});

test('a seed replays exactly: in another process, after other seeds, and without its transcript', async () => {
  const seeds = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
  const replay = async (some) => (await simulate('--hashes', some.join())).stdout.trim().split('\n');
  const lines = await replay(seeds);
  expect((await replay(seeds.toReversed())).reverse()).toEqual(lines);
  const runs = lines.map((line) => line.split(' '));
  expect(new Set(runs.map(([, digest]) => digest)).size).toBe(seeds.length);
  expect((await simulate('--seed', 7)).stdout).toContain(`no violation\ntranscript ${runs[6][1]}`);
  const events = runs.reduce((sum, [, , count]) => sum + Number(count), 0);
  expect(await summaryOf('--seeds', seeds.length)).toMatchObject({ events });
});

test('threads share the seeds out, and change no result', async () => {
  const range = ['--from', 5001, '--seeds', 60];
  const [one, two] = [await summaryOf(...range, '--jobs', 1), await summaryOf(...range, '--jobs', 2)];
  expect(two).toMatchObject({ seeds: 60, events: one.events, reached: one.reached });
});

/** Each mutation, and the violation that it must cause. */
const EXPECTED = [
  ['no-epoch-check', /^(durable|honest):/],
  ['no-fence-on-nodes', /^durable:/, '--script', 'late-vote'],
  ['no-journal-sync', /^durable:/],
  ['no-ref-sync', /^(durable|self-repairing):/],
  ['journal-without-objects', /^durable: .* without the object/],
  ['no-pack-flush', /^durable:/],
  ['acknowledge-before-quorum', /^durable:/],
  ['read-any-replica', /^linearizable:/],
  ['list-any-copy', /^linearizable:/],
  ['trust-the-store', /^(durable|leaderless|self-repairing):/],
  ['copy-only-reachable', /^undoable: .* which the log of .* names/, '--focus', 'objects'],
  ['hear-before-fencing', /^durable: .* accepts a loss, although .* is current/, '--focus', 'data-loss'],
  ['failed-read-lifts-guard', /^durable: .* accepts a loss, although .* is current/, '--focus', 'data-loss'],
  ['quarantine-gives-pack-away', /^durable: .* without the object/, '--focus', 'first-pushes'],
  ['ignore-drop-marks', /^dropped: the new replica/, '--focus', 'objects'],
  ['share-any-pack', /^(isolated|dropped):/, '--focus', 'forks'],
  ['no-lfs-file-sync', /^durable:/, '--focus', 'lfs'],
  ['no-lfs-index', /^(durable|self-repairing):/, '--focus', 'lfs'],
  ['wait-for-dropped-lfs', /^leaderless:/, '--focus', 'lfs'],
  ['lfs-drop-ignores-new-commits', /^durable: .* which a ref's commit points to/, '--focus', 'lfs'],
];

/** These mutations need a rare schedule, so the search starts at a seed that is known to have one, and goes on from there. */
const FIRST_SEED = { 'failed-read-lifts-guard': 1229, 'ignore-drop-marks': 2206, 'wait-for-dropped-lfs': 25_770 };

test('every mutation is tested', () => {
  expect(EXPECTED.map(([mutation]) => mutation).sort()).toEqual(Object.keys(MUTATIONS).sort());
});

test.each(EXPECTED)(
  'the mutation %s is reported, and its seed replays',
  { timeout: 600_000 },
  async (mutation, expected, ...options) => {
    // A mutation may break other promises too, so the search goes on past those.
    let violation = { seed: (FIRST_SEED[mutation] ?? 1) - 1 };
    const last = violation.seed + 20_000;
    while (!expected.test(`${violation.promise}: ${violation.message}`)) {
      const range = ['--from', violation.seed + 1, '--seeds', last - violation.seed];
      const { violations } = await summaryOf(...options, '--mutation', mutation, ...range, '--jobs', 1, '--bail');
      expect(violations).toHaveLength(1);
      [violation] = violations;
    }
    const { seed, message } = violation;
    expect(await simulate(...options, '--mutation', mutation, '--seed', seed)).toMatchObject({
      status: 1,
      stdout: expect.stringContaining(message),
    });
    expect((await simulate(...options, '--seed', seed)).status).toBe(0);
  },
);

test.each(Object.keys(SCRIPTS))('the race %s does no harm', async (script) => {
  expect(await summaryOf('--script', script, '--seeds', 10)).toMatchObject({ seeds: 10, violations: [] });
});

test.each([['--seeds', 'many'], ['--jobs', '0'], ['--mutation', 'toString'], ['--focus', 'nothing'], ['--what']])(
  '%s %s is refused',
  async (...args) => {
    expect(await simulate(...args)).toMatchObject({ status: 2, stderr: expect.stringContaining('Usage:') });
  },
);
