/** Pushes and listings that are too large for one message between the processes. */

import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { bytes, Gitaly, joined, repositoryOf, text, WITH_GRPC } from '../gitaly/client.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { run, ZERO } from '../helpers/git.js';
import { object, packOf } from './helpers/pack.js';
import { get, payloads, rawPush } from './helpers/wire.js';

/** With `main`, the refs fill their last page exactly. Their names make a listing larger than what is sent whole. */
const NAMES = Array.from({ length: 4999 }, (_, index) => `refs/tags/${'x'.repeat(200)}-${index}`).sort();
const MAIN = 'refs/heads/main';

let cluster;
let gitaly;
let repo;
let tag;
let report;

beforeAll(async () => {
  // Every listing must come from a node, as for a repository that is too large for the coordinator's memory.
  cluster = await Cluster.start({ args: [...WITH_GRPC, '--ref-cache-size', '1'] });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
  repo = await cluster.seed();
  tag = object('tag', `object ${repo.commits[0]}\ntype commit\ntag t\ntagger A <a@example.com> 1 +0000\n\nTag\n`);
  const commands = NAMES.toReversed().map((ref) => [ZERO, tag.oid, ref]);
  commands.splice(3000, 0, [repo.commits[0], repo.commits[0], MAIN]);
  report = await rawPush(cluster, repo.name, commands, packOf([tag]));
});
afterAll(() => {
  gitaly?.close();
  return cluster?.stop();
});

const namesIn = (listing) => listing.match(/refs\/(heads|tags)\/[\w-]+(?=\n|\0|$)/g);

test('a push reports on each ref, and logs the refs that it has changed', async () => {
  expect(report.filter((line) => !line.startsWith('ok '))).toEqual([
    'unpack ok',
    expect.stringMatching(/^ng refs\/heads\/main/),
  ]);
  expect(report[3001]).toMatch(/^ng/);
  const { entries } = await cluster.ok('GET', `${repo.path}/log?after=2`);
  expect(entries[0].updates).toEqual(NAMES.toReversed().map((ref) => ({ ref, old: ZERO, new: tag.oid })));
});

test.each([0, 2])('Git lists and clones the refs in protocol v%d', async (version) => {
  const git = async (...args) => (await run('git', ['-c', `protocol.version=${version}`, ...args])).stdout;
  const lines = [`ref: ${MAIN}\tHEAD`, `${repo.commits[1]}\tHEAD`, `${repo.commits[1]}\t${MAIN}`];
  for (const ref of NAMES) lines.push(`${tag.oid}\t${ref}`, `${repo.commits[0]}\t${ref}^{}`);
  expect((await git('ls-remote', '--symref', cluster.gitUrl(repo.name))).trim().split('\n')).toEqual(lines);
  const dir = join(cluster.dir, `clone-${version}`);
  await git('clone', '--mirror', cluster.gitUrl(repo.name), dir);
  expect(namesIn(await git('-C', dir, 'show-ref'))).toEqual([MAIN, ...NAMES]);
});

test('the API lists them whole, or in pages of any size', async () => {
  const whole = await cluster.ok('GET', `${repo.path}/refs`);
  expect({ ...whole, refs: whole.refs.map(({ ref }) => ref) }).toEqual({ generation: 3, refs: [MAIN, ...NAMES] });
  const first = await cluster.ok('GET', `${repo.path}/refs?limit=3000`);
  const second = await cluster.ok('GET', `${repo.path}/refs?limit=2000&cursor=${first.next}`);
  expect([first.refs.length, second.next]).toEqual([3000, undefined]);
  expect([...first.refs, ...second.refs]).toEqual(whole.refs);
  // The one ref that shows that there are more fills a node's page exactly, so an empty page follows it.
  const odd = await cluster.ok('GET', `${repo.path}/refs?limit=2999`);
  expect([odd.refs.length, typeof odd.next]).toEqual([2999, 'string']);
});

test('Gitaly lists them, and can hide all but the last', async () => {
  const repository = repositoryOf(repo.name);
  const { responses } = await gitaly.call('ListRefs', { repository, patterns: [bytes('refs/tags')] });
  expect(responses.flatMap(({ references }) => references.map(({ name }) => text(name)))).toEqual(NAMES);
  const git_config_options = ['transfer.hideRefs=refs', `transfer.hideRefs=!${NAMES.at(-1)}`];
  const listing = joined(await gitaly.call('InfoRefsReceivePack', { repository, git_config_options }), 'data');
  expect(payloads(listing).slice(1)).toEqual([expect.stringContaining(`${NAMES.at(-1)}\0report-status`)]);
});

test('a listing shows one generation, although a write lands between its pages', async () => {
  const traps = await Promise.all(
    cluster.nodes.map((node) => node.trap('before', POINTS.Objects.peel, 'hold', { skip: 4 })),
  );
  const listing = get(cluster, `/${repo.name}.git/info/refs?service=git-upload-pack`);
  await Promise.any(traps.map(({ sprung }) => sprung));
  await cluster.ok('POST', `${repo.path}/refs`, {
    updates: [NAMES[0], NAMES.at(-1)].map((ref) => ({ ref, new: ZERO })),
  });
  await cluster.settled(repo.name);
  for (const trap of traps) trap.release();
  const { text: body, headers } = await listing;
  expect(namesIn(body)).toEqual([MAIN, ...NAMES]);
  expect(headers['transfer-encoding']).toBe('chunked');
});
