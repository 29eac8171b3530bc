import { execFileSync } from 'node:child_process';
import { delimiter, dirname } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { GitServer } from '../helpers/git-server.js';
import { errorsLogged, nothingLeft } from '../helpers/leftovers.js';
import { findPrograms, testUnless } from '../helpers/programs.js';
import { finalTable, git, headsOnDisks, inSteps, mirror } from './helpers/commands.js';

const versionOf = (path) => execFileSync(path, ['version'], { encoding: 'utf8' });
const [first, ...rest] = findPrograms('git');
const second = rest.find((path) => versionOf(path) !== versionOf(first));
const test = testUnless(!second && 'it needs a second git on PATH, of another version than the first');

async function runsOn(gits) {
  const nodeEnv = (index) => ({ PATH: dirname(gits[index]) + delimiter + process.env.PATH });
  const cluster = await Cluster.start({ nodeEnv });
  onTestFinished(() => cluster.stop());
  const server = await GitServer.start(cluster.dir);
  onTestFinished(() => server.stop());
  const { name, client } = await cluster.seed();
  const plain = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--bare');

  /** The two that share a version carry every vote, and the third has the same result, by its vote or by repair. */
  const expectResult = async (answer, refs, head) => {
    expect(answer).toMatchObject({ status: 200 });
    for (const [, one, two] of await finalTable(cluster, answer))
      expect([one, two]).toEqual(['committed', 'committed']);
    await expectOnEveryDisk(cluster, name, refs);
    expect(await headsOnDisks(cluster, name)).toEqual([head, head, head]);
  };
  const steps = [
    ['update-ref --stdin', inSteps('create refs/heads/a main', 'create refs/heads/b main', 'update HEAD main~1')],
    ['branch -m a a/b'],
    ['branch -m main trunk'],
    ['symbolic-ref HEAD refs/heads/a/b'],
    ['branch -D b trunk'],
    ['tag v1'],
  ];
  for (const [line, input] of steps) {
    await plain.git(...line.split(' '), { input });
    await expectResult(
      await git(cluster, name, line, input),
      await plain.refs(),
      await plain.git('symbolic-ref', 'HEAD'),
    );
  }
  for (const line of ['tag -m text v2', 'notes add -m text']) {
    const answer = await git(cluster, name, line);
    expect(answer.subtransactions).toBe(1);
    await expectResult(answer, await cluster.refs(name), 'refs/heads/a/b');
  }
  await client.commit('three');
  await client.git('branch', 'a');
  await expectResult(await mirror(cluster, name, server.urlOf(client)), await client.refs(), 'refs/heads/main');
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
}

test('commands and mirrors work with one node on the second Git', () => runsOn([first, first, second]));

test('commands and mirrors work with one node on the first Git', () => runsOn([second, second, first]));
