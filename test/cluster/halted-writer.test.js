import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { scrape } from '../monitoring/scrape.js';

const BUGS = `--import ${new URL('bugs.js', import.meta.url)}`;

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start();
});
afterAll(() => cluster?.stop());

const tag = (repo, name) =>
  cluster.api('POST', `/repos/${repo}/refs`, { updates: [{ ref: `refs/tags/${name}`, new: 'main' }] });

function restartWith(NODE_OPTIONS) {
  Object.assign(cluster.coordinator.env, { NODE_OPTIONS });
  return cluster.coordinator.restart();
}

test.each([
  { name: 'decides-early', rule: 'has precommitted a round before it is decided', isApplied: false },
  { name: 'answers-early', rule: 'a majority has committed a write that is acknowledged', isApplied: true },
  { name: 'aborts-late', rule: 'a round that has been decided is not aborted', isApplied: true },
])('a writer that $name halts, and only its own repository stops taking writes', async ({ name, rule, isApplied }) => {
  const { coordinator } = cluster;
  const [{ path, commits }, other] = [await cluster.seed(), await cluster.seed()];
  const { id } = await cluster.ok('PATCH', path, { name });
  await restartWith(BUGS);
  expect((await scrape(coordinator)).sum('comitia_halted_writers')).toBe(0);

  const message = expect.stringContaining(rule);
  expect((await tag(name, 'first')).body.error).toMatchObject({ code: 'outcome_unknown', message });
  expect((await tag(name, 'second')).body.error).toMatchObject({ code: 'unavailable', message });
  expect((await tag(other.name, 'other')).status).toBe(200);
  expect((await scrape(coordinator)).sum('comitia_halted_writers')).toBe(1);
  expect(coordinator.logs.filter(({ level, repo }) => level >= 50 && repo === id)).toMatchObject([
    { msg: "the repository's writer has halted", err: { message } },
  ]);
  const refs = { 'refs/heads/main': commits[1], ...(isApplied && { 'refs/tags/first': commits[1] }) };
  expect(await cluster.refs(name)).toEqual(refs);

  await restartWith('');
  expect((await tag(name, 'third')).status).toBe(200);
  await expectOnEveryDisk(cluster, name, { ...refs, 'refs/tags/third': commits[1] });
});
