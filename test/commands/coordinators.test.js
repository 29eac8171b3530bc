import { expect, onTestFinished } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { errorsLogged, nothingLeft } from '../helpers/leftovers.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { git, holdVotes, MAIN } from './helpers/commands.js';

const test = testNeeding('postgres');

test("a command sees another coordinator's writes, and is applied although that one takes over meanwhile", async () => {
  const postgres = await Postgres.start();
  onTestFinished(() => postgres.stop());
  const cluster = await Cluster.start({ store: await postgres.database() });
  onTestFinished(() => cluster.stop());
  const other = await cluster.startCoordinator();
  const { name, path, commits } = await cluster.seed();
  const elsewhere = (line) => cluster.ok('POST', `${path}/git`, { args: line.split(' ') }, {}, other);

  await elsewhere('branch a main~1');
  expect(await git(cluster, name, 'branch --list a')).toMatchObject({ stdout: '  a\n', generation: 3 });

  const held = await holdVotes(cluster, cluster.nodes);
  const answer = git(cluster, name, 'tag -m text v1');
  await held.sprung;
  await elsewhere('branch -D a');
  held.release();
  expect(await answer).toMatchObject({ status: 200, exitCode: 0, generation: 5 });
  const { stdout } = await elsewhere('tag --format=%(objectname)');
  await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/tags/v1': stdout.trim() });
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});
