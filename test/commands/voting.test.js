import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { expectOnEveryDisk, revive } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { errorsLogged, harmless, nothingLeft } from '../helpers/leftovers.js';
import { descendants } from '../helpers/processes.js';
import { until } from '../helpers/wait.js';
import * as commands from './helpers/commands.js';

const { finalTable, git, holdVotes, inSteps, MAIN, mislead, scratchOf, tableOf } = commands;
const [A, B, C] = ['refs/heads/a', 'refs/heads/b', 'refs/heads/c'];
const THREE_STEPS = inSteps(`create ${A} main`, `create ${B} main`, `create ${C} main`);
const SUMMARIES = [`set ${A}`, `set ${B}`, `set ${C}`, 'exit 0'];
const ALL = ['committed', 'committed', 'committed'];

let cluster;
let nodes;
beforeAll(async () => {
  cluster = await Cluster.start();
  nodes = cluster.nodes;
});
afterEach(async () => {
  await revive(cluster);
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});
afterAll(() => cluster?.stop());

const updateRefs = (name, stdin = THREE_STEPS) => git(cluster, name, 'update-ref --stdin', stdin);
const allAt = (oid) => ({ [MAIN]: oid, [A]: oid, [B]: oid, [C]: oid });

/** Lets a node's first vote count, and keeps the result from it. */
const holdResult = ({ name }) => cluster.coordinator.trap('after', POINTS.Transaction.vote, 'hold', { matching: name });

/** Runs `meanwhile` when every node has cast its first vote, and none has been counted. */
async function interrupted(name, args, stdin, meanwhile) {
  const held = await holdVotes(cluster, nodes);
  const answer = git(cluster, name, args, stdin);
  await held.sprung;
  await meanwhile();
  held.release();
  return answer;
}

test('several votes in one command make one write', async () => {
  const { name, path, commits } = await cluster.seed();
  const answer = await updateRefs(name);
  expect(answer).toEqual({
    status: 200,
    exitCode: 0,
    stdout: 'start: ok\ncommit: ok\n'.repeat(3),
    stderr: '',
    transaction: expect.any(String),
    subtransactions: 3,
    generation: 3,
  });
  expect(await finalTable(cluster, answer)).toEqual(SUMMARIES.map((summary) => [summary, ...ALL]));
  await expectOnEveryDisk(cluster, name, allAt(commits[1]));
  const updates = [A, B, C].map((ref) => ({ ref, old: ZERO, new: commits[1] }));
  expect((await cluster.ok('GET', `${path}/log?after=2`)).entries).toMatchObject([{ type: 'git', updates }]);
});

test('Git waits for the result in its real hook, which starts no Node, and readers see nothing yet', async () => {
  const { name, commits } = await cluster.seed();
  const held = await holdVotes(cluster, nodes.slice(1), 1);
  const answer = updateRefs(name);
  await held.sprung;
  const waiting = (node) => descendants(node.pid).map(({ command }) => command);
  const isHook = (command) => /^\S*sh \S+\/hooks\/reference-transaction committed/.test(command);
  await until(
    'node-1 waits too',
    async () => B in (await scratchOf(nodes[0]).refs()) && waiting(nodes[0]).some(isHook),
  );
  for (const node of nodes) {
    expect(Object.keys(await scratchOf(node).refs())).toEqual([A, B, MAIN]);
    expect(waiting(node).filter(isHook)).toHaveLength(1);
    expect(waiting(node).filter((command) => /^\S*\bnode /.test(command))).toEqual([]);
  }
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  held.release();
  expect(await answer).toMatchObject({ exitCode: 0, subtransactions: 3 });
  await expectOnEveryDisk(cluster, name, allAt(commits[1]));
});

test('a slow node joins late, votes on the oldest subtransaction first, and needs no repair', async () => {
  const { name, commits } = await cluster.seed();
  const repairs = await cluster.repairs();
  const slow = await nodes[2].trap('before', POINTS.Scratch.withRepository, 'hold');
  const answer = await updateRefs(name);
  expect(answer).toMatchObject({ exitCode: 0, subtransactions: 3 });
  const early = await cluster.ok('GET', `/transactions/${answer.transaction}`);
  expect(tableOf(early)).toEqual(SUMMARIES.map((summary) => [summary, 'committed', 'committed', '-']));
  expect(await git(cluster, name, 'branch -D a')).toMatchObject({ exitCode: 0 });

  await slow.sprung;
  slow.release();
  expect(await finalTable(cluster, answer)).toEqual(SUMMARIES.map((summary) => [summary, ...ALL]));
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], [B]: commits[1], [C]: commits[1] });
  expect(await cluster.repairs()).toBe(repairs);
});

test('a node that dissents in the second of three subtransactions is aborted and repaired, and the other two succeed', async () => {
  const { name, commits } = await cluster.seed();
  const repairs = await cluster.repairs();
  const answer = await interrupted(name, 'update-ref --stdin', THREE_STEPS, () => mislead(nodes[2], commits[0]));
  expect(answer).toMatchObject({ status: 200, exitCode: 0, subtransactions: 3 });
  expect(await finalTable(cluster, answer)).toEqual([
    [`set ${A}`, ...ALL],
    [`set ${B}`, 'committed', 'committed', 'aborted'],
    [`set ${C}`, 'committed', 'committed', '-'],
    ['exit 0', 'committed', 'committed', '-'],
  ]);
  await expectOnEveryDisk(cluster, name, allAt(commits[1]));
  expect(await cluster.repairs()).toBeGreaterThan(repairs);
});

describe('no quorum, and nothing applied', () => {
  test('when one node dissents and another dies, although the first subtransaction was decided', async () => {
    const { name, commits } = await cluster.seed();
    const counted = await holdResult(nodes[1]);
    const answering = interrupted(name, 'update-ref --stdin', THREE_STEPS, () => mislead(nodes[2], commits[0]));
    await counted.sprung;
    await nodes[1].kill();
    counted.release();
    const answer = await answering;
    expect(answer).toMatchObject({ status: 503, error: { code: 'no_quorum' } });
    expect((await finalTable(cluster, answer))[0][0]).toBe(`set ${A}`);
    await revive(cluster);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  });

  test('when all three disagree', async () => {
    const { name, client, commits } = await cluster.seed();
    const third = await client.commit('three');
    await client.git('push', '-q', 'origin', 'main');
    await harmless(cluster, name, async () => {
      const answer = await interrupted(name, 'update-ref --stdin', THREE_STEPS, () => {
        for (const [index, oid] of [...commits, third].entries()) mislead(nodes[index], oid);
      });
      expect(answer).toMatchObject({ status: 503, error: { code: 'no_quorum' } });
      expect(answer.error.message).toContain('its vote has no quorum');
      expect(await finalTable(cluster, answer)).toEqual([
        [`set ${A}`, ...ALL],
        [`set ${B}`, 'aborted', 'aborted', 'aborted'],
      ]);
    });
  });

  test('when two nodes are down', async () => {
    const { name, commits } = await cluster.seed();
    await Promise.all(nodes.slice(1).map((node) => node.kill()));
    expect(await updateRefs(name)).toMatchObject({
      status: 503,
      error: { code: 'no_quorum', nodes: ['node-2', 'node-3'] },
    });
    await revive(cluster);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  });
});

test('a node killed between two votes stops nothing, and catches up', async () => {
  const { name, commits } = await cluster.seed();
  const counted = await holdResult(nodes[2]);
  const others = await holdVotes(cluster, nodes.slice(0, 2), 1);
  const answering = updateRefs(name);
  await Promise.all([counted.sprung, others.sprung]);
  await nodes[2].kill();
  counted.release();
  others.release();
  const answer = await answering;
  expect(answer).toMatchObject({ exitCode: 0, subtransactions: 3 });
  expect((await finalTable(cluster, answer)).map((row) => row[3])).toEqual(['committed', '-', '-', '-']);
  await revive(cluster);
  await expectOnEveryDisk(cluster, name, allAt(commits[1]));
});

test('a coordinator killed between two votes leaves nothing, and the command can be run again', async () => {
  const { name, commits } = await cluster.seed();
  await harmless(cluster, name, async () => {
    const held = await holdVotes(cluster, nodes, 1);
    const answer = updateRefs(name).catch(() => 'no answer');
    await held.sprung;
    await cluster.coordinator.kill();
    expect(await answer).toBe('no answer');
    await revive(cluster);
  });
  expect(await updateRefs(name)).toMatchObject({ exitCode: 0 });
  await expectOnEveryDisk(cluster, name, allAt(commits[1]));
});

describe('a concurrent write', () => {
  const write = (path, ref, oid) => () => cluster.ok('POST', `${path}/refs`, { updates: [{ ref, new: oid }] });

  test('to the same ref wins, and none of the command is applied', async () => {
    const { name, path, commits } = await cluster.seed();
    const answer = await interrupted(name, 'update-ref --stdin', THREE_STEPS, write(path, B, commits[0]));
    const error = { code: 'conflict', ref: B, expected: ZERO, actual: commits[0] };
    expect(answer).toMatchObject({ status: 409, error });
    expect((await cluster.ok('GET', `/transactions/${answer.error.transaction}`)).outcome).toBe('aborted');
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], [B]: commits[0] });
  });

  test('to another ref does not wait for the command, and both are applied', async () => {
    const { name, path, commits } = await cluster.seed();
    const repairs = await cluster.repairs();
    const other = 'refs/heads/other';
    const answer = await interrupted(name, 'update-ref --stdin', THREE_STEPS, write(path, other, commits[0]));
    expect(answer).toMatchObject({ exitCode: 0, generation: 4 });
    await expectOnEveryDisk(cluster, name, { ...allAt(commits[1]), [other]: commits[0] });
    expect(await cluster.repairs()).toBe(repairs);
  });

  test("to a ref in the way of the command's keeps out the command's objects too", async () => {
    const { name, path, commits } = await cluster.seed();
    let tag;
    const answer = await interrupted(name, 'tag -m text v1', undefined, async () => {
      tag = await scratchOf(nodes[0]).git('rev-parse', 'v1');
      await write(path, 'refs/tags/v1/rc', commits[0])();
    });
    expect(answer).toMatchObject({ status: 409, error: { reason: 'name_clash' } });
    for (const replica of await cluster.settled(name)) expect(await replica.has(tag)).toBe(false);
  });

  test('to a ref that the command only verifies fails the command', async () => {
    const { name, path, commits } = await cluster.seed();
    const stdin = `verify ${MAIN} ${commits[1]}\ncreate ${A} main\n`;
    const answer = await interrupted(name, 'update-ref --stdin', stdin, write(path, MAIN, commits[0]));
    expect(answer).toMatchObject({ status: 409, error: { ref: MAIN, expected: commits[1], actual: commits[0] } });
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[0] });
  });

  test('to HEAD fails a command that moves HEAD', async () => {
    const { name, path, commits } = await cluster.seed();
    const moveHead = () => cluster.ok('PATCH', path, { defaultBranch: 'other' });
    expect(await interrupted(name, 'branch -m main trunk', undefined, moveHead)).toMatchObject({ status: 409 });
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1] });
  });

  test('by nine other commands that create the same ref leaves one winner', async () => {
    const { name } = await cluster.seed();
    const race = (_, index) => git(cluster, name, `tag -m racer-${index} v1`);
    const answers = await Promise.all(Array.from({ length: 10 }, race));
    const winners = answers.flatMap(({ exitCode }, index) => (exitCode === 0 ? `racer-${index}` : []));
    expect(winners).toHaveLength(1);
    for (const { status, exitCode } of answers) expect([0, 128, 409]).toContain(exitCode ?? status);
    for (const replica of await cluster.settled(name)) {
      expect(await replica.git('tag', '--format=%(subject)')).toBe(winners[0]);
    }
  });
});
