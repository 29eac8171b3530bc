import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Gitaly, joined, repositoryOf, WITH_GRPC } from '../gitaly/client.js';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, expectReplicas, harmless, nothingLeft } from '../helpers/leftovers.js';
import { until } from '../helpers/wait.js';
import { change, packOf } from './helpers/pack.js';
import * as wire from './helpers/wire.js';

const { post, pushBody, rawPush } = wire;
const MAIN = 'refs/heads/main';
const NEW = 'refs/heads/new';
const MIB = 2 ** 20;
const PACK_REFUSAL = `the pack is over the limit of ${MIB} bytes (--max-pack-size)`;
const BODY_REFUSAL = 'the request is over the limit of 2048 bytes (--max-body-size)';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({
    args: [
      ...'--max-pack-size 1MiB --max-refs 50 --max-ref-name 100 --max-ref-segment 40 --max-body-size 2KiB'.split(' '),
      ...WITH_GRPC,
    ],
    nodeArgs: ['--max-git-processes', '1', '--max-git-queue', '1'],
  });
});
afterAll(() => cluster?.stop());

/** A link to the coordinator so slow that an upload never gets past `bytes`. Answers pass freely. */
async function slowLink(bytes) {
  const { hostname, port } = new URL(cluster.url);
  const proxy = createServer((client) => {
    const server = connect(port, hostname);
    client.on('data', (chunk) => (client.bytesRead > bytes ? client.pause() : server.write(chunk)));
    server.on('data', (chunk) => client.write(chunk));
    server.on('error', () => {}).on('close', () => client.destroy());
    client.on('error', () => {}).on('close', () => server.destroy());
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  return `127.0.0.1:${proxy.address().port}`;
}

describe('--max-pack-size', () => {
  test('allows a pack of exactly that size, and no more', async () => {
    const { name } = await cluster.seed();
    const overhead = change({ size: MIB - 1000 }).pack.length - (MIB - 1000);
    const [fitting, over] = [0, 1].map((extra) => change({ size: MIB - overhead + extra }));
    expect([fitting.pack.length, over.pack.length]).toEqual([MIB, MIB + 1]);
    await harmless(cluster, name, async () => {
      const { text } = await post(cluster, name, 'receive-pack', pushBody([[ZERO, over.oid, NEW]], over.pack));
      expect(wire.band(text, 3)).toContain(PACK_REFUSAL);
    });
    expect(await rawPush(cluster, name, [[ZERO, fitting.oid, NEW]], fitting.pack)).toEqual(['unpack ok', `ok ${NEW}`]);
  });

  test('is named by Git, also while it has much left to send', async () => {
    const { name, client } = await cluster.seed();
    await client.git('config', 'core.compression', '0');
    await client.commit(randomBytes(24 * MIB));
    const url = cluster.gitUrl(name);
    await harmless(cluster, name, async () => {
      for (const target of [url, url.replace(cluster.coordinator.address, await slowLink(2 * MIB))]) {
        const { code, stderr } = await client.try('push', target, 'main');
        expect(code).not.toBe(0);
        expect(stderr).toContain(`remote: error: ${PACK_REFUSAL}`);
      }
    });
  });
});

describe("Gitaly's receive.maxInputSize", () => {
  const refusal = (bytes) => `pack exceeds maximum allowed size of ${bytes} bytes (receive.maxInputSize)`;

  async function postLimited(name, limit, { oid, pack }) {
    const gitaly = new Gitaly(cluster.coordinator.grpcAddress);
    onTestFinished(() => gitaly.close());
    const body = pushBody([[ZERO, oid, NEW]], pack);
    // Each message must be under --max-body-size.
    const pieces = Array.from({ length: Math.ceil(body.length / 2000) }, (_, at) =>
      body.subarray(at * 2000, (at + 1) * 2000),
    );
    const outcome = await gitaly.call('PostReceivePack', [
      { repository: repositoryOf(name), gl_id: 'user-1', git_config_options: [`receive.maxInputSize=${limit}`] },
      ...pieces.map((data) => ({ data })),
    ]);
    return { code: outcome.code, text: joined(outcome, 'data') };
  }

  test("is named in Git's report, unless --max-pack-size is the lower limit", async () => {
    const { name } = await cluster.seed();
    await harmless(cluster, name, async () => {
      for (const limit of [2048, 200_000]) {
        const { code, text } = await postLimited(name, limit, change({ size: limit }));
        expect([code, ...wire.reportIn(text)]).toEqual(['OK', `unpack ${refusal(limit)}`, `ng ${NEW} unpacker error`]);
        expect(wire.band(text, 2)).toContain(`fatal: ${refusal(limit)}\n`);
      }
      expect(wire.band((await postLimited(name, '2m', change({ size: MIB }))).text, 3)).toContain(PACK_REFUSAL);
    });
  });
});

test('--max-refs bounds one push', async () => {
  const { name, client } = await cluster.seed();
  const specs = Array.from({ length: 51 }, (_, index) => `main:refs/tags/t${index}`);
  await harmless(cluster, name, async () => {
    const { code, stderr } = await client.try('push', 'origin', ...specs);
    expect(code).not.toBe(0);
    expect(stderr).toContain('remote: error: more refs than the limit of 50 in one request (--max-refs)');
  });
  await client.git('push', 'origin', ...specs.slice(1));
  expect(Object.keys(await cluster.refs(name))).toHaveLength(51);
});

test('--max-ref-name and --max-ref-segment refuse only the refs past them', async () => {
  const { name, client, commits } = await cluster.seed();
  const longest = `refs/heads/${'a'.repeat(40)}/${'b'.repeat(40)}/`.padEnd(100, 'c');
  const refs = [longest, `${longest}d`, `refs/heads/${'e'.repeat(41)}`];
  const { code, stderr } = await client.try('push', 'origin', ...refs.map((ref) => `main:${ref}`));
  expect(code).toBe(1);
  expect(stderr).toMatch(/remote rejected.*cd .*over the limit of 100 bytes \(--max-ref-name\)/);
  expect(stderr).toMatch(/remote rejected.*ee .*over the limit of 40 bytes \(--max-ref-segment\)/);
  await expectReplicas(cluster, name, { [MAIN]: commits[1], [longest]: commits[1] });
});

describe('--max-body-size', () => {
  test.each([0, 2])('is named by Git for a fetch in protocol v%i', async (version) => {
    const { name } = await cluster.seed();
    const changes = Array.from({ length: 50 }, () => change());
    const commands = changes.map(({ oid }, index) => [ZERO, oid, `refs/heads/b${index}`]);
    await rawPush(cluster, name, commands, packOf(changes.flatMap(({ objects }) => objects)));
    const clone = ['-c', `protocol.version=${version}`, 'clone', cluster.gitUrl(name), `${name}-clone`];
    const { code, stderr } = await new Repo(cluster.dir).try(...clone);
    expect({ code, stderr }).toEqual({ code: 128, stderr: expect.stringContaining(`remote error: ${BODY_REFUSAL}`) });
  });

  test('counts a request once inflated', async () => {
    const { name } = await cluster.seed();
    const body = gzipSync(Buffer.alloc(MIB, '0'));
    expect(body.length).toBeLessThan(2048);
    const answer = await post(cluster, name, 'upload-pack', body, { 'content-encoding': 'gzip' });
    expect(wire.payloads(answer.text)).toEqual([`ERR ${BODY_REFUSAL}\n`]);
  });

  test('bounds push options', async () => {
    const { name, client } = await cluster.seed();
    await harmless(cluster, name, async () => {
      const { stderr } = await client.try('push', '-o', 'x'.repeat(3000), 'origin', 'main:side');
      expect(stderr).toContain(`remote: error: ${BODY_REFUSAL}`);
    });
  });
});

test('past --max-git-processes a request waits, and past --max-git-queue it is refused', async () => {
  const { name, client, commits } = await cluster.seed();
  const other = await cluster.seed();
  // A smaller pack would travel with its vote, and not wait for a process.
  await other.client.commit(randomBytes(100_000));
  await nothingLeft(cluster);
  const [running, waiting] = [change({ size: 100_000 }), change({ size: 100_000 })];
  const holds = await Promise.all(cluster.nodes.map((node) => node.trap('before', POINTS.Quarantine.lookUp, 'hold')));
  const first = rawPush(cluster, name, [[ZERO, running.oid, NEW]], running.pack);
  await Promise.all(holds.map((hold) => hold.sprung));
  const second = rawPush(cluster, name, [[ZERO, waiting.oid, 'refs/heads/waited']], waiting.pack);
  const quarantinesOf = ({ dir }) =>
    readdirSync(join(dir, 'quarantine')).filter((id) => existsSync(join(dir, 'quarantine', id, 'HEAD')));
  await until('the second push waits', () => cluster.nodes.every((node) => quarantinesOf(node).length === 2));

  const refusal = expect.stringContaining('(--max-git-processes, --max-git-queue)');
  expect(await client.git('ls-remote', 'origin')).toContain(MAIN);
  expect(await client.try('clone', cluster.gitUrl(name), 'clone')).toMatchObject({ code: 128, stderr: refusal });
  expect(await other.client.try('push', 'origin', 'main:side')).toMatchObject({ code: 1, stderr: refusal });

  for (const hold of holds) hold.release();
  expect((await first)[1]).toBe(`ok ${NEW}`);
  expect((await second)[1]).toBe('ok refs/heads/waited');
  await expectReplicas(cluster, name, { [MAIN]: commits[1], [NEW]: running.oid, 'refs/heads/waited': waiting.oid });
  await expectReplicas(cluster, other.name, { [MAIN]: other.commits[1] });
  await Repo.clone(cluster.dir, cluster.gitUrl(name));
});

test('none of this left anything behind or logged an error', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});
