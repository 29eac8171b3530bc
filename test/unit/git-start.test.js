import { expect, test } from 'vitest';
import { startGit } from '../../dist/git/run.js';
import { run } from '../helpers/git.js';

/** Starts Git with each number of free descriptors, and prints how each start ended and how many were free after it. */
const SCRIPT = `
import { closeSync, openSync } from 'node:fs';
import { runGit } from '${new URL('../../dist/git/run.js', import.meta.url)}';
const takeAll = () => {
  const taken = [];
  try {
    for (;;) taken.push(openSync('/dev/null'));
  } catch {
    return taken;
  }
};
await runGit({ args: ['version'] });
const starts = [];
for (let free = 0; free < 30; free++) {
  const taken = takeAll();
  for (const descriptor of taken.splice(0, free)) closeSync(descriptor);
  const ending = await runGit({ args: ['version'], channel: free % 2 === 1 }).then(() => 'ran', (error) => error.message);
  const left = takeAll();
  starts.push({ ending, lost: free - left.length });
  for (const descriptor of [...taken, ...left]) closeSync(descriptor);
}
console.log(JSON.stringify(starts));
`;

test('a start that fails for lack of descriptors loses none, and says why', async () => {
  const limited = ['-c', 'ulimit -n 100; exec "$@"', 'sh', process.execPath, '--input-type=module', '-e', SCRIPT];
  const starts = JSON.parse((await run('sh', limited)).stdout);
  expect(starts.map(({ lost }) => lost)).toEqual(Array(30).fill(0));
  expect(starts[6].ending).toMatch(/too few file descriptors are free \(EMFILE/);
  expect(starts.at(-1).ending).toBe('ran');
});

test('the event loop turns between two starts', async () => {
  let turns = 0;
  let timer;
  const turn = () => {
    turns++;
    timer = setImmediate(turn);
  };
  turn();
  const start = async () => {
    const { exit, stdout } = await startGit({ args: ['version'] });
    const at = turns;
    stdout.resume();
    return exit.then(() => at);
  };
  const startedAt = await Promise.all(Array.from({ length: 8 }, start));
  clearImmediate(timer);
  expect(new Set(startedAt).size).toBe(8);
});
