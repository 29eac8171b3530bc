import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { errorsLogged, nothingLeft } from '../helpers/leftovers.js';
import { ORIGIN, Pair, startBoth, stopBoth, Twins } from './helpers/twins.js';

const DAY = 86_400;
const START = 1_600_000_000;

let cluster;
beforeAll(async () => {
  cluster = await startBoth();
});
afterAll(() => stopBoth(cluster));

/** Six commits a day apart on `main`, a branch, every kind of tag, and a ref outside heads and tags. */
async function withHistory(options) {
  const twins = await Twins.create(cluster, options);
  const author = await twins.init();
  const commits = [1, 2, 3, 4, 5, 6].map(
    (day) => `commit refs/heads/main
committer Test <test@example.com> ${START + day * DAY} +0000
data 6
day ${day}
M 100644 inline file
data 2
${day}
`,
  );
  await author.git('fast-import', '--quiet', { input: commits.join('\n') });
  await author.git('reset', '-q', '--hard');
  await author.git('branch', 'side', 'main~3');
  await author.git('tag', 'light', 'main~4');
  await author.git('tag', '-m', 'annotated', 'annotated', 'main~2');
  await author.git('tag', '-m', 'nested', 'nested', 'annotated');
  await author.git('tag', '-m', 'of a blob', 'blob', 'main:file');
  await author.git('update-ref', 'refs/pull/1/head', 'main~1');
  expect((await author.push('refs/*:refs/*')).code).toBe(0);
  return { twins, author };
}

describe.each([
  { protocol: 0, format: 'sha1' },
  { protocol: 2, format: 'sha1' },
  { protocol: 0, format: 'sha256' },
  { protocol: 2, format: 'sha256' },
])('protocol v$protocol with $format does what a plain repository does', (options) => {
  let twins;
  let author;
  beforeAll(async () => {
    ({ twins, author } = await withHistory(options));
  });
  const length = async (pair) => Number(await pair.git('rev-list', '--count', 'origin/main'));

  test('ls-remote, with symbolic refs, peeled tags and patterns', async () => {
    const listing = await author.git('ls-remote', '--symref', 'origin');
    expect(listing).toMatch(/^ref: refs\/heads\/main\tHEAD\n/);
    expect(listing).toContain(`${await author.git('rev-parse', 'main~2')}\trefs/tags/nested^{}`);
    expect(await author.git('ls-remote', '--tags', '--refs', 'origin')).not.toMatch(/heads|\^/);
    expect(await author.git('ls-remote', '--heads', 'origin', 'side')).toMatch(/^\w+\trefs\/heads\/side$/);
    expect((await author.compare('ls-remote', '--exit-code', 'origin', 'absent')).code).toBe(2);
  });

  test('clone, whole and as a mirror', async () => {
    const clone = await twins.clone();
    expect(await clone.git('tag')).toBe('annotated\nblob\nlight\nnested');
    await clone.git('fsck', '--strict');
    const mirror = await twins.clone('--mirror');
    expect(await mirror.repos[0].refs()).toEqual(await twins.refs());
  });

  test('clone of one branch brings the tags on it', async () => {
    const clone = await twins.clone('--single-branch', '--branch', 'side');
    expect(await clone.git('tag')).toBe('light');
  });

  test('a shallow clone is deepened in every way', async () => {
    const clone = await twins.clone('--depth=1');
    expect(await length(clone)).toBe(1);
    const steps = [
      ['--deepen=1', 2],
      ['--shallow-exclude=side', 3],
      [`--shallow-since=${START + 2.5 * DAY}`, 4],
      ['--depth=5', 5],
      ['--unshallow', 6],
    ];
    for (const [option, commits] of steps) {
      expect((await clone.compare('fetch', option)).code).toBe(0);
      expect(await length(clone), option).toBe(commits);
    }
  });

  test('a partial clone fetches a blob when it is needed', async () => {
    const clone = await twins.clone('--filter=blob:none', '--no-checkout', '--no-tags');
    const missing = async () => (await clone.git('rev-list', '--objects', '--missing=print', '--all')).match(/^\?/gm);
    expect(await missing()).toHaveLength(6);
    expect(await clone.git('show', 'main~3:file')).toBe('3');
    expect(await missing()).toHaveLength(5);
  });

  test('a request that Git refuses fails with its reason', async () => {
    const absent = '1'.repeat(options.format === 'sha1' ? 40 : 64);
    const refusals = [
      [['fetch', 'origin', 'absent'], "couldn't find remote ref absent"],
      [['fetch', 'origin', absent], `not our ref ${absent}`],
      [['clone', `--shallow-since=${START + 9 * DAY}`, ORIGIN, '.'], 'no commits selected for shallow requests'],
      [['clone', '--shallow-exclude=absent', ORIGIN, '.'], 'deepen-not'],
    ];
    for (const [args, reason] of refusals) {
      const { code, stderr } = await (args[0] === 'clone' ? new Pair(twins) : author).compare(...args);
      expect({ code, stderr }).toEqual({ code: 128, stderr: expect.stringContaining(reason) });
    }
  });

  test('progress comes from the server, unless the client is quiet', async () => {
    expect((await new Pair(twins).compare('clone', '--progress', ORIGIN, '.')).stderr).toMatch(/remote: Total \d+/);
    expect((await new Pair(twins).compare('clone', '--quiet', ORIGIN, '.')).stderr).toBe('');
  });

  test('fetch follows new commits, tags, a forced update and a deletion', async () => {
    const clone = await twins.clone();
    await clone.commit('only here');
    await author.git('reset', '-q', '--hard', 'main~1');
    const tip = await author.commit('rewritten');
    await author.git('tag', '-m', 'later', 'later');
    expect((await author.push('+main', 'later', ':side')).code).toBe(0);
    expect((await clone.compare('fetch', '--prune')).code).toBe(0);
    expect(await clone.git('rev-parse', 'origin/main', 'later^{}')).toBe(`${tip}\n${tip}`);
    expect(await clone.git('branch', '-r')).not.toContain('side');
  });

  test('an empty repository, and one whose default branch is unborn', async () => {
    const empty = await Twins.create(cluster, options);
    const clone = await empty.clone();
    expect(await clone.git('ls-remote', '--symref', 'origin')).toBe('');
    const writer = await empty.init();
    await writer.commit('one');
    expect((await writer.push('main:other')).code).toBe(0);
    expect(await writer.git('ls-remote', '--symref', 'origin')).toMatch(/^\w+\trefs\/heads\/other$/);
    expect(await (await empty.clone()).git('branch', '-r')).toBe('origin/other');
  });
});

test('none of this left anything behind, logged an error or needed a repair', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
  expect(await cluster.repairs()).toBe(0);
});
