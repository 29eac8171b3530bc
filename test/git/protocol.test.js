import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { WITH_GRPC } from '../gitaly/client.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo, ZERO } from '../helpers/git.js';
import { errorsLogged, expectReplicas, harmless, nothingLeft } from '../helpers/leftovers.js';
import { change, packOf } from './helpers/pack.js';
import * as wire from './helpers/wire.js';

const { bytes, Exchange, FLUSH, packet, post, protocolHeader, pushBody, rawPush } = wire;
const MAIN = 'refs/heads/main';
const TRACE_HEADERS = { env: { GIT_TRACE_CURL: '1', GIT_TRACE_CURL_NO_DATA: '1' } };

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: WITH_GRPC });
});
afterAll(() => cluster?.stop());

/** Each byte is an HTTP chunk of its own. */
async function byteByByte(exchange, body) {
  for (const byte of bytes(body)) await exchange.write(Buffer.of(byte));
  return exchange.end().answer();
}

/** Puts the refs in a client's `packed-refs`, which takes any bytes on any file system. */
function givePackedRefs(client, refs) {
  const lines = Object.entries(refs).map(([ref, oid]) => `${oid} ${ref}\n`);
  writeFileSync(join(client.dir, '.git/packed-refs'), lines.join(''), 'latin1');
}

describe('a push', () => {
  test('keeps apart ref names that would merge if they were decoded', async () => {
    const { name, client, commits } = await cluster.seed();
    const odd = {
      'refs/tags/x\xfe': commits[0],
      'refs/tags/x\xff': commits[1],
      'refs/tags/x\xef\xbf\xbd': commits[0],
      'refs/tags/caf\xc3\xa9': commits[1],
      'refs/tags/caf\xe9': commits[0],
      'refs/tags/line\xe2\x80\xa8\x85\xa0end': commits[1],
    };
    const all = { [MAIN]: commits[1], ...odd };
    givePackedRefs(client, odd);
    await client.git('push', '-q', '--tags', 'origin');
    await expectReplicas(cluster, name, all);
    for (const version of [0, 2]) {
      const mirror = await Repo.clone(cluster.dir, cluster.gitUrl(name), '--mirror', `-cprotocol.version=${version}`);
      expect(await mirror.refs()).toEqual(all);
    }
    const gone = 'refs/tags/x\xfe';
    expect(await rawPush(cluster, name, [[commits[0], ZERO, gone]])).toEqual(['unpack ok', `ok ${gone}`]);
    delete all[gone];
    await expectReplicas(cluster, name, all);
  });

  test("over Gitaly's receive.maxInputSize gets its report over SSH, also while Git has much left to send", async () => {
    const { name, client } = await cluster.seed();
    await client.commit(randomBytes(4 * 2 ** 20));
    const env = {
      GIT_SSH_COMMAND: `"${process.execPath}" "${fileURLToPath(new URL('../gitaly/bridge.js', import.meta.url))}"`,
      GIT_SSH_VARIANT: 'ssh',
      BRIDGE_ADDRESS: cluster.coordinator.grpcAddress,
      BRIDGE_CONFIG: JSON.stringify(['receive.maxInputSize=2k']),
    };
    await harmless(cluster, name, async () => {
      const { stderr } = await client.try('push', '-q', `ssh://127.0.0.1/${name}.git`, 'main', { env });
      expect(stderr).toContain(`remote: fatal: pack exceeds maximum allowed size of 2048 bytes (receive.maxInputSize)`);
      expect(stderr).toContain('[remote rejected] main -> main (unpacker error)');
    });
  });

  test('over 1 MiB comes as a probe and then a chunked body', async () => {
    const { name, client } = await cluster.seed();
    const tip = await client.commit(randomBytes(3 * 2 ** 20));
    const { code, stderr } = await client.try('push', 'origin', 'main', TRACE_HEADERS);
    expect(code).toBe(0);
    expect(stderr).toMatch(/Send header: Content-Length: 4\n[\s\S]*Send header: Transfer-Encoding: chunked/);
    await expectReplicas(cluster, name, { [MAIN]: tip });
  });

  test('that only probes changes nothing, and creates nothing', async () => {
    const { name } = await cluster.seed();
    await harmless(cluster, name, async () => {
      expect(await post(cluster, name, 'receive-pack', FLUSH)).toMatchObject({ status: 200, text: '' });
    });
    expect(await post(cluster, 'probed', 'receive-pack', FLUSH)).toMatchObject({ status: 200, text: '' });
    expect((await cluster.api('GET', '/repos/probed')).status).toBe(404);
  });

  test('may have an empty pack, or none if it only deletes', async () => {
    const { name, commits } = await cluster.seed();
    const side = 'refs/heads/side';
    expect(await rawPush(cluster, name, [[ZERO, commits[0], side]], packOf([]))).toEqual(['unpack ok', `ok ${side}`]);
    await expectReplicas(cluster, name, { [MAIN]: commits[1], [side]: commits[0] });
    expect(await rawPush(cluster, name, [[commits[0], ZERO, side]])).toEqual(['unpack ok', `ok ${side}`]);
    await expectReplicas(cluster, name, { [MAIN]: commits[1] });
  });

  test.each(['identity', 'gzip'])('may be split anywhere, with encoding %s', async (encoding) => {
    const { name, commits } = await cluster.seed();
    const { oid, pack } = change({ parent: commits[1] });
    const commands = pushBody([[commits[1], oid, MAIN]], '', 'report-status side-band-64k push-options');
    const body = Buffer.concat([packet(`shallow ${commits[1]}\n`), commands, packet('option'), FLUSH, pack].map(bytes));
    const exchange = Exchange.post(cluster, name, 'receive-pack', { 'content-encoding': encoding });
    const { text } = await byteByByte(exchange, encoding === 'gzip' ? gzipSync(body) : body);
    expect(wire.reportIn(text)).toEqual(['unpack ok', `ok ${MAIN}`]);
    await expectReplicas(cluster, name, { [MAIN]: oid });
  });

  test('is answered in the way that it asks for', async () => {
    const { name, commits } = await cluster.seed();
    const answer = async (ref, capabilities) =>
      (await post(cluster, name, 'receive-pack', pushBody([[ZERO, commits[0], ref]], packOf([]), capabilities))).text;
    expect(await answer('refs/x/bare', 'report-status')).toBe(`${packet('unpack ok\n')}0013ok refs/x/bare\n0000`);
    expect(await answer('refs/x/silent', '')).toBe('');
    expect(Object.keys(await cluster.refs(name))).toEqual([MAIN, 'refs/x/bare', 'refs/x/silent']);
  });

  test('is refused if its ref has moved since the listing', async () => {
    const { name, commits } = await cluster.seed();
    const { oid, pack } = change({ parent: commits[0] });
    await harmless(cluster, name, async () => {
      expect(await rawPush(cluster, name, [[commits[0], oid, MAIN]], pack)).toEqual([
        'unpack ok',
        `ng ${MAIN} ${MAIN} is at ${commits[1]}, but was expected to be at ${commits[0]}`,
      ]);
    });
  });

  test('of so many refs that its report spans side-band packets gets a result for each', async () => {
    const { name, client, commits } = await cluster.seed();
    const tags = Array.from({ length: 1500 }, (_, index) => [`refs/tags/${'long-'.repeat(10)}${index}`, commits[0]]);
    givePackedRefs(client, Object.fromEntries(tags));
    const output = await client.git('push', '--porcelain', cluster.gitUrl(name), '--tags');
    expect(output.match(/^\*\t/gm)).toHaveLength(1500);
    await expectReplicas(cluster, name, { [MAIN]: commits[1], ...Object.fromEntries(tags) });
  });

  test('that is atomic may replace a with a/b, which plain Git refuses', async () => {
    const { name, client, commits } = await cluster.seed();
    await client.git('push', '-q', 'origin', 'main:a');
    await client.git('push', '-q', '--atomic', 'origin', ':a', 'main:a/b');
    await expectReplicas(cluster, name, { [MAIN]: commits[1], 'refs/heads/a/b': commits[1] });
  });
});

describe.each([0, 2])('a fetch in protocol v%i', (protocol) => {
  const headers = protocolHeader(protocol);
  const packIn = ({ text }) => wire.band(text, 1);

  test('is gzipped by Git when it wants many objects', async () => {
    const { name, commits } = await cluster.seed();
    const changes = Array.from({ length: 40 }, () => change({ parent: commits[1] }));
    const commands = changes.map(({ oid }, index) => [ZERO, oid, `refs/heads/b${index}`]);
    await rawPush(cluster, name, commands, packOf(changes.flatMap(({ objects }) => objects)));
    const mirror = await Repo.init(cluster.dir, '--bare');
    const fetch = ['-c', `protocol.version=${protocol}`, 'fetch', cluster.gitUrl(name), 'refs/*:refs/*'];
    expect((await mirror.try(...fetch, TRACE_HEADERS)).stderr).toContain('Send header: Content-Encoding: gzip');
    expect(Object.keys(await mirror.refs())).toHaveLength(41);
  });

  test('may be split anywhere', async () => {
    const { name, commits } = await cluster.seed();
    const exchange = Exchange.post(cluster, name, 'upload-pack', headers);
    expect(packIn(await byteByByte(exchange, wire.fetchBody(protocol, commits[1])))).toMatch(/^PACK/);
  });

  test('gets what was listed, although the ref has since been forced elsewhere', async () => {
    const { name, client, commits } = await cluster.seed();
    await client.git('push', '-q', '--force', 'origin', 'main~1:main');
    await cluster.settled(name);
    const answer = await post(cluster, name, 'upload-pack', wire.fetchBody(protocol, commits[1]), headers);
    const receiver = await Repo.init(cluster.dir, '--bare');
    await receiver.git('index-pack', '--stdin', '--strict', { input: packIn(answer) });
    expect(await receiver.git('rev-list', commits[1])).toBe(`${commits[1]}\n${commits[0]}`);
  });

  test('negotiates over several requests when the client has much that the server lacks', async () => {
    const { name, client } = await cluster.seed();
    const clone = await Repo.clone(cluster.dir, cluster.gitUrl(name));
    const local = (index) =>
      `commit refs/heads/local\ncommitter T <t@example.com> ${1800000000 + index} +0000\ndata 0\n`;
    await clone.git('fast-import', '--quiet', { input: Array.from({ length: 200 }, (_, at) => local(at)).join('\n') });
    const tip = await client.commit('three');
    await client.git('push', '-q', 'origin', 'main');
    const { stderr } = await clone.try('-c', `protocol.version=${protocol}`, 'fetch', '--progress', TRACE_HEADERS);
    expect(stderr.match(/Send header: POST/g).length).toBeGreaterThan(2);
    expect(stderr).toContain('remote: Total 3 ');
    expect(await clone.git('rev-parse', 'origin/main')).toBe(tip);
  });
});

test('none of this left anything behind or logged an error', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
});
