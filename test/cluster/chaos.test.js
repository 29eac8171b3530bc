import { expect, onTestFinished, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

/** Indexes of the nodes to kill at once; 3 is the coordinator. */
const KILLS = [[0], [3], [1], [0, 2], [3, 1], [2], [0, 1, 2, 3]];
const MAX_WRITES = 20_000;

test('while processes are killed under load, every answer is honest and no read is stale', {
  timeout: 300_000,
}, async () => {
  const cluster = await Cluster.start();
  onTestFinished(() => cluster.stop());
  const { name, path, commits } = await cluster.seed();
  const outcomes = { applied: [], refused: [], unknown: [] };
  const stale = [];
  let newest = 0;
  let running = true;
  let serial = 0;

  // Each write creates two refs of its own, so the final state tells whether it was applied, and whether whole.
  const refsOf = (id) => [`refs/a/${id}`, `refs/b/${id}`];
  const writer = async () => {
    while (running && serial < MAX_WRITES) {
      const id = ++serial;
      const updates = refsOf(id).map((ref) => ({ ref, old: ZERO, new: commits[0] }));
      const { status, body } = await cluster.api('POST', `${path}/refs`, { updates }).catch(() => ({ status: 504 }));
      outcomes[{ 200: 'applied', 503: 'refused', 504: 'unknown' }[status]].push(id);
      if (status === 200) newest = Math.max(newest, body.generation);
      else await until('the coordinator answers', () => fetch(`${cluster.url}/readyz`));
    }
  };
  const reader = async () => {
    while (running) {
      const [floor, known] = [newest, outcomes.applied.at(-1)];
      const { status, body } = await cluster.api('GET', `${path}/refs?prefix=refs/a/${known}`).catch(() => ({}));
      if (status !== 200) {
        await until('the coordinator answers', () => fetch(`${cluster.url}/readyz`));
        continue;
      }
      if (body.generation < floor || (known && !body.refs.some(({ ref }) => ref === `refs/a/${known}`)))
        stale.push({ floor, known, body });
      newest = Math.max(newest, body.generation);
    }
  };

  const clients = [writer(), writer(), writer(), writer(), reader(), reader()];
  const progress = () => {
    const goal = outcomes.applied.length + 30;
    return until('writes succeed again', () => outcomes.applied.length >= goal);
  };
  try {
    for (const victims of KILLS) {
      await progress();
      await Promise.all(victims.map((index) => (cluster.nodes[index] ?? cluster.coordinator).kill()));
      if (victims.length === 1 && victims[0] < 3) await progress();
      await revive(cluster);
    }
    await progress();
  } finally {
    running = false;
    await Promise.all(clients);
  }

  const refs = await cluster.refs(name);
  const countOf = (id) => refsOf(id).filter((ref) => ref in refs).length;
  expect(stale).toEqual([]);
  expect(outcomes.applied.filter((id) => countOf(id) !== 2)).toEqual([]);
  expect(outcomes.refused.filter((id) => countOf(id) !== 0)).toEqual([]);
  expect(outcomes.unknown.filter((id) => countOf(id) === 1)).toEqual([]);
  expect(Object.values(outcomes).every((ids) => ids.length > 0)).toBe(true);
  await expectOnEveryDisk(cluster, name, refs);
  await cluster.tidy();
});
