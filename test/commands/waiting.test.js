import { setImmediate } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { deferred, untilAborted } from '../../dist/common/async.js';
import { Traces } from '../../dist/coordinator/telemetry/trace.js';
import { CommandRun } from '../../dist/coordinator/write/command-run.js';
import { Lane } from '../../dist/coordinator/write/lane.js';
import { CommandSlots } from '../../dist/node/storage/command-slots.js';
import { GitSlots } from '../../dist/node/storage/git-slots.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { errorsLogged, nothingLeft, untilRunning } from '../helpers/leftovers.js';
import { git, MAIN } from './helpers/commands.js';

test('nodes that have each given their only Git process to another command do not wait for each other', async () => {
  const cluster = await Cluster.start({ nodeArgs: ['--max-git-processes', '1'] });
  onTestFinished(() => cluster.stop());
  const seeds = [await cluster.seed(), await cluster.seed(), await cluster.seed()];
  const traps = [];
  for (const [index, { path }] of seeds.entries()) {
    const matching = (await cluster.ok('GET', path)).id;
    for (const node of cluster.nodes.toSpliced(index, 1)) {
      traps.push(await node.trap('before', POINTS.Scratch.withRepository, 'hold', { matching }));
    }
  }
  const answers = Promise.all(seeds.map(({ name }) => git(cluster, name, 'branch a')));
  await untilRunning(cluster, 'branch', 3);
  await Promise.all(traps.map((trap) => trap.sprung));
  for (const trap of traps) trap.release();

  expect(await answers).toMatchObject(Array(3).fill({ exitCode: 0, subtransactions: 1 }));
  for (const { name, commits } of seeds) {
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/heads/a': commits[1] });
  }
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});

test('commands that have stepped aside are bounded too, and give their places back', async () => {
  const slots = new CommandSlots(new GitSlots({ gitProcesses: 1, gitQueue: 1 }), 1);
  const waitFor = ({ promise }) => slots.run('repo', (awaitPeers) => awaitPeers(promise), new AbortController().signal);
  for (const peers of [deferred(), deferred()]) {
    const first = waitFor(peers);
    await expect(waitFor(peers)).rejects.toMatchObject({
      code: 'overloaded',
      message: expect.stringContaining('--max-git-processes'),
    });
    peers.resolve();
    await first;
  }
});

test('giving up on a straggler leaves the objects of the others in place, until the write has ended', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const signals = new Map();
  const nodes = ['a', 'b', 'straggler'].map((name) => ({
    name,
    async *stream(_method, _request, _input, signal) {
      signals.set(name, signal);
      yield 'ready';
      if (name !== 'straggler') yield { digest: 'same', summary: '', changes: 0, result: { exitCode: 0 } };
      await untilAborted(signal);
    },
  }));
  const ended = () => [...signals].flatMap(([name, signal]) => (signal.aborted ? name : []));
  const lanes = nodes.map((node) => new Lane(node, () => {}));
  const run = new CommandRun({ traces: new Traces() }, {}, { lanes, threshold: 2 }, { program: {} }, {});
  await run.agreed;
  await setImmediate();
  expect(ended()).toEqual([]);

  await vi.runAllTimersAsync();
  expect(ended()).toEqual(['straggler']);
  await expect(run.ready(nodes[2])).rejects.toMatchObject({ code: 'unavailable' });
  await run.ready(nodes[0]);
  run.release();
  await setImmediate();
  expect(ended()).toEqual(['a', 'b', 'straggler']);
});
