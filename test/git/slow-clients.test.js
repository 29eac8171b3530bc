import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { bytes, Gitaly, joined, outcomeOf, repositoryOf, WITH_GRPC } from '../gitaly/client.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, gitJobs, nothingLeft } from '../helpers/leftovers.js';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';
import { change } from './helpers/pack.js';
import { Exchange, fetchBody, protocolHeader, pushBody, rawPush, reportIn } from './helpers/wire.js';

const MIB = 2 ** 20;
const HEAVY = 'heavy';
const API = `/api/v1/repos/${HEAVY}`;

let cluster;
let gitaly;
let large;
let other;
beforeAll(async () => {
  cluster = await Cluster.start({
    nodes: 1,
    args: ['--fetch-cache-size', '1MiB', ...WITH_GRPC],
    nodeArgs: ['--max-git-processes', '1'],
  });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
  large = change({ size: 30 * MIB });
  await rawPush(cluster, HEAVY, [[ZERO, large.oid, 'refs/heads/main']], large.pack);
  other = await cluster.seed();
});
afterAll(() => {
  gitaly?.close();
  return cluster?.stop();
});

/** Each of these needs the node's only slot. */
async function expectOthersServed() {
  const { oid, pack } = change({ size: 100_000 });
  expect(await rawPush(cluster, other.name, [[ZERO, oid, `refs/heads/${oid}`]], pack)).toContain(
    `ok refs/heads/${oid}`,
  );
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl(other.name), '--bare');
  expect(await clone.refs()).toHaveProperty([`refs/heads/${oid}`], oid);
}

const untilPaused = () =>
  until('the job is paused', async () => (await scrape(cluster.coordinator)).sum('comitia_node_git_paused') === 1);

/** Each sends the start of a push, and returns a function that sends the rest and resolves to the answer. */
const UPLOADS = {
  async HTTP(start) {
    const exchange = Exchange.post(cluster, HEAVY, 'receive-pack');
    await exchange.write(start);
    return async (rest) => reportIn((await exchange.end(rest).answer()).text).join('\n');
  },
  'a session that stays open'(start) {
    const stream = gitaly.open('SSHReceivePack');
    stream.write({ repository: repositoryOf(HEAVY), gl_id: 'user-1' });
    stream.write({ stdin: start });
    return async (rest) => {
      stream.write({ stdin: rest });
      return joined(await outcomeOf(stream), 'stdout');
    };
  },
};

test.each(Object.keys(UPLOADS))('an upload that waits starts no Git, over %s', async (door) => {
  const { oid, pack } = change({ size: MIB });
  const body = pushBody([[ZERO, oid, `refs/heads/${oid}`]], pack);
  const arrived = await cluster.coordinator.trap('before', POINTS.Spool.worthStaging, 'watch');
  const finish = await UPLOADS[door](body.subarray(0, 200_000));
  await arrived.sprung;
  await expectOthersServed();
  expect(gitJobs(cluster).filter((command) => command.includes(' index-pack '))).toEqual([]);
  expect(await finish(body.subarray(200_000))).toContain(`ok refs/heads/${oid}`);
});

test('a large upload is indexed while it arrives, and holds no slot while it waits', async () => {
  const { oid, pack } = change({ size: 6 * MIB });
  const body = pushBody([[ZERO, oid, 'refs/heads/large']], pack);
  const finish = await UPLOADS.HTTP(body.subarray(0, 5 * MIB));
  await untilPaused();
  await expectOthersServed();
  expect(await finish(body.subarray(5 * MIB))).toContain('ok refs/heads/large');
});

const get = (path) => new Exchange(cluster, 'GET', `${API}/${path}`).end();

test.each([
  ['clone', () => Exchange.post(cluster, HEAVY, 'upload-pack', protocolHeader(2)).end(fetchBody(2, large.oid))],
  ['raw file', () => get('raw?path=file')],
  ['archive', () => get('archive?format=tar')],
  [
    'bundle',
    () => new Exchange(cluster, 'POST', `${API}/bundle`, { 'content-type': 'application/json' }).end('{"have":[]}'),
  ],
])('the %s that is not read holds no slot, and goes on when it is', async (_, begin) => {
  const exchange = begin();
  await exchange.begun;
  await untilPaused();
  await expectOthersServed();
  const { complete, text } = await exchange.answer();
  expect([complete, text.length >= 30 * MIB]).toEqual([true, true]);
});

test('a session whose client says nothing holds no slot', async () => {
  const stream = gitaly.open('SSHUploadPack');
  onTestFinished(() => stream.cancel());
  stream.write({ repository: repositoryOf(HEAVY) });
  await untilPaused();
  await expectOthersServed();
  stream.write({ stdin: bytes('0000') });
  expect((await outcomeOf(stream)).code).toBe('OK');
});

test('none of this left anything behind or logged an error', async () => {
  await nothingLeft(cluster);
  const { sum } = await scrape(cluster.coordinator);
  expect(['running', 'paused', 'waiting'].map((state) => sum(`comitia_node_git_${state}`))).toEqual([0, 0, 0]);
  expect(errorsLogged(cluster)).toEqual([]);
});
