import { afterAll, expect, test } from 'vitest';
import { configure } from '../../dist/cli/config/configure.js';
import { UP } from '../../dist/cli/config/options.js';
import { knownFsckIds } from '../../dist/node/ingest/fsck-ids.js';
import { Repo, run } from '../helpers/git.js';
import { Sandbox } from './harness.js';

const box = new Sandbox();
afterAll(() => box.close());

const { host } = new URL(await box.serve((_, response) => response.end()));
const COORDINATOR = ['coordinator', '--listen', '127.0.0.1:0', '--store', 'store.db', '--node', `a=${host}`];

test.each([
  ['--fsck-ignore', [...COORDINATOR, '--fsck-ignore', 'missingEmial']],
  ['COMITIA_FSCK_IGNORE', COORDINATOR, { COMITIA_FSCK_IGNORE: 'badDate,missingEmial' }],
  ['up.toml', ['up', '--listen', '127.0.0.1:0', '--config', box.write('up.toml', 'fsck-ignore = ["missingEmial"]')]],
])('a misspelt ID in %s is refused at the start, on a machine without Git', async (origin, args, env) => {
  const { status, stderr } = await box.comitia(args, { env: { ...env, PATH: box.dir } });
  expect(status).toBe(2);
  expect(stderr).toContain(origin);
  expect(stderr).toMatch(/"missingEmial": Git has no such fsck message ID/);
});

test('of the IDs that this Git lists, exactly those that it can ignore are taken, in any case', async () => {
  const repo = await Repo.init(box.dir);
  const input = (await repo.try('pack-objects', '--stdout')).stdout;
  const ids = (await run('git', ['help', '--config'])).stdout.match(/(?<=^fsck\.)\w+$/gm);
  expect(ids).toContain('missingEmail');
  for (const id of [...ids, 'missingemail', 'MISSINGEMAIL']) {
    const { code } = await repo.try('index-pack', '--stdin', `--strict=${id}=ignore`, { input });
    const [{ status }] = await Promise.allSettled([configure(UP, { fsckIgnore: [id] }, {})]);
    expect(status, id).toBe(code === 0 ? 'fulfilled' : 'rejected');
  }
});

test('a node leaves out the IDs that its own Git lacks', async () => {
  expect(await knownFsckIds(['MissingEmail', 'ofALaterGit', 'badDate'])).toEqual(['MissingEmail', 'badDate']);
});
