import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Cluster } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { ZERO } from '../helpers/git.js';
import { errorsLogged, expectReplicas, harmless, nothingLeft, untilRunning } from '../helpers/leftovers.js';
import { change, commit, deltaOn, object, packOf, tree } from './helpers/pack.js';
import * as wire from './helpers/wire.js';

const { Exchange, FLUSH, packet, post, protocolHeader, pushBody, rawPush } = wire;
const MAIN = 'refs/heads/main';
const NEW = 'refs/heads/new';

let cluster;
let name;
let commits;
beforeAll(async () => {
  cluster = await Cluster.start();
  ({ name, commits } = await cluster.seed());
});
afterAll(() => cluster?.stop());

function flipped(buffer, at) {
  const copy = Buffer.from(buffer);
  copy[(at + copy.length) % copy.length] ^= 0x55;
  return copy;
}

// A small pack travels with the vote, and a large one is staged before it.
describe.each([200, 200_000])('a bad pack for %i bytes is refused, and changes nothing', (size) => {
  const { oid, objects, pack } = change({ size });
  const inBlob = pack.length - size / 2;
  const [tip, root, blob] = objects;
  const orphan = commit(root, { parent: '1'.repeat(40) });
  const confused = commit(blob);

  test.each([
    ['no pack at all', oid, '', /early EOF/],
    ['no signature', oid, flipped(pack, 0), /signature/],
    ['half a header', oid, pack.subarray(0, 6), /early EOF/],
    ['a flipped byte', oid, flipped(pack, inBlob), /inflate/],
    ['a wrong checksum', oid, flipped(pack, -1), /corrupted/],
    ['an end inside an object', oid, pack.subarray(0, inBlob), /early EOF/],
    ['an end inside the checksum', oid, pack.subarray(0, -3), /early EOF/],
    ['a missing blob', oid, packOf([tip, root]), new RegExp(blob.oid)],
    ['a missing tree', oid, packOf([tip, blob]), new RegExp(root.oid)],
    ['a missing parent', orphan.oid, packOf([orphan, root, blob]), /1{40}/],
    ['a missing delta base', oid, packOf([...objects, deltaOn(object('blob', 'absent'), '!')]), /unresolved delta/],
    ['a blob as a tree', confused.oid, packOf([confused, blob]), /is a (blob|tree), not a/],
    ['a stray tree that is incomplete', oid, packOf([...objects, tree(['100644', 'x', orphan])]), /did not receive/],
  ])('with %s', (_, value, body, why) =>
    harmless(cluster, name, async () => {
      const report = await rawPush(cluster, name, [[ZERO, value, NEW]], body);
      expect(report).toEqual([expect.stringMatching(/^unpack the pack is refused: /), `ng ${NEW} unpacker error`]);
      expect(report[0]).toMatch(why);
    }),
  );

  test('with no object for the new value', () =>
    harmless(cluster, name, async () => {
      const report = await rawPush(cluster, name, [[ZERO, oid, NEW]], packOf([root, blob]));
      expect(report).toEqual(['unpack ok', `ng ${NEW} ${NEW} cannot point at ${oid}: missing necessary objects`]);
    }));

  test('with a shallow line that excuses a missing parent', () =>
    harmless(cluster, name, async () => {
      const request = pushBody([[ZERO, orphan.oid, NEW]], packOf([orphan, root, blob]));
      const shallow = wire.bytes(packet(`shallow ${orphan.oid}\n`));
      const { text } = await post(cluster, name, 'receive-pack', Buffer.concat([shallow, request]));
      expect(wire.reportIn(text)[1]).toContain('shallow update not allowed');
    }));
});

describe('a bad ref name', () => {
  const NAMES = ['HEAD', 'config', 'refs/one', 'refs/../config', 'refs/heads/', 'refs/heads//a'].concat(
    ['a..b', 'a b', 'a.lock', '.a', 'a.', 'a\nb', 'a\0b', 'a@{1}', 'a\\b', 'a*', 'a:b', 'a~1', 'a^', 'a\x7f'].map(
      (branch) => `refs/heads/${branch}`,
    ),
  );

  test('is refused alone', async () => {
    const seed = await cluster.seed();
    const { oid, pack } = change();
    const commands = [NEW, ...NAMES].map((ref) => [ZERO, oid, ref]);
    const [, good, ...bad] = await rawPush(cluster, seed.name, commands, pack);
    expect(good).toBe(`ok ${NEW}`);
    expect(bad).toEqual(NAMES.map(() => expect.stringMatching(/^ng .*(the ref name|funny refname)/s)));
    await expectReplicas(cluster, seed.name, { [MAIN]: seed.commits[1], [NEW]: oid });
  });

  test.each([
    ['is not valid in Git', 'refs/heads/a..b'],
    ['is updated twice', NEW],
  ])('that %s fails an atomic push', (why, ref) =>
    harmless(cluster, name, async () => {
      const { oid, pack } = change();
      const commands = [NEW, ref].map((each) => [ZERO, oid, each]);
      const report = await rawPush(cluster, name, commands, pack, 'report-status side-band-64k atomic');
      expect(report.slice(1)).toEqual(Array(2).fill(expect.stringMatching(new RegExp(`^ng .*${why}`))));
    }),
  );
});

describe('a malformed request gets 400 and the reason', () => {
  const command = `${ZERO} ${'1'.repeat(40)} ${NEW}`;
  const FRAMING = [
    ['zzzz', "is not a packet's length"],
    ['0003', "is not a packet's length"],
    ['ffffx', "is not a packet's length"],
    ['00', 'ends inside a packet'],
    ['0040short', 'ends inside a packet'],
  ];
  const expectRefusals = (service, cases, headers) =>
    harmless(cluster, name, async () => {
      for (const [body, why, more] of cases) {
        const { status, text } = await post(cluster, name, service, body, { ...headers, ...more });
        expect({ status, text }, String(body)).toEqual({ status: 400, text: expect.stringContaining(why) });
      }
    });
  const encodings = (body) => {
    const gzip = { 'content-encoding': 'gzip' };
    return [
      [body, 'incorrect header check', gzip],
      [gzipSync(body).subarray(0, 20), 'unexpected end of file', gzip],
      [flipped(gzipSync(body), -6), 'incorrect data check', gzip],
      [body, 'Content-Encoding must be', { 'content-encoding': 'br' }],
      [body, 'Content-Type must be', { 'content-type': 'text/plain' }],
    ];
  };

  test('in a push', () =>
    expectRefusals('receive-pack', [
      ...FRAMING,
      ...encodings(pushBody([[commits[0], ZERO, NEW]])),
      [packet('hello') + FLUSH, 'expected "OLD NEW REF"'],
      [packet(`${ZERO} 1234 ${NEW}`) + FLUSH, 'expected "OLD NEW REF"'],
      [packet(`${command}\0object-format=sha256`) + FLUSH, 'with sha256 IDs'],
      [packet(command), 'does not end with a flush packet'],
      [`${packet(command)}0001`, 'does not end with a flush packet'],
      [packet(`${command}\0push-options`) + FLUSH + packet('option'), 'does not end with a flush packet'],
      [packet('shallow --all') + packet(command) + FLUSH, 'a shallow line has no object ID'],
    ]));

  test('in a fetch of protocol v0', () =>
    expectRefusals('upload-pack', [...FRAMING, ...encodings(wire.fetchBody(0, commits[1]))]));

  test('in a fetch of protocol v2', () =>
    expectRefusals(
      'upload-pack',
      [
        ...FRAMING,
        ...encodings(wire.fetchBody(2, commits[1])),
        [packet('command=object-info\n') + FLUSH, 'is not a command'],
        [packet('command=ls-refs\n'), 'does not end with a flush packet'],
        [`${packet('command=ls-refs\n')}0001${packet('hello\n')}${FLUSH}`, 'ls-refs has no argument'],
      ],
      protocolHeader(2),
    ));
});

test.each([
  [0, packet('hello\n') + FLUSH, /^ERR .*protocol error/],
  [2, `${packet('command=fetch\n')}0001${packet('hello\n')}${FLUSH}`, /^ERR .*unexpected line/],
])("a fetch in protocol v%i that Git does not understand gets Git's reason in a packet", (protocol, body, why) =>
  harmless(cluster, name, async () => {
    const { text } = await post(cluster, name, 'upload-pack', body, protocolHeader(protocol));
    expect(wire.payloads(text)).toEqual([expect.stringMatching(why)]);
  }),
);

test('a push whose gzip breaks off inside the pack is refused', () =>
  harmless(cluster, name, async () => {
    const { oid, pack } = change({ size: 300_000 });
    const body = gzipSync(pushBody([[ZERO, oid, NEW]], pack)).subarray(0, 200_000);
    const { text } = await post(cluster, name, 'receive-pack', body, { 'content-encoding': 'gzip' });
    expect(wire.reportIn(text)[1]).toMatch(/^ng .*its body breaks off/);
  }));

describe('a client that hangs up', () => {
  test.each([
    ['an existing repository', () => name],
    ['a new one', () => 'abandoned'],
  ])('in the middle of a push to %s leaves nothing', (_, target) =>
    harmless(cluster, name, async () => {
      const { oid, pack } = change({ size: 5_000_000 });
      const exchange = Exchange.post(cluster, target(), 'receive-pack');
      await exchange.write(pushBody([[ZERO, oid, NEW]], pack.subarray(0, 4_500_000)));
      await untilRunning(cluster, 'index-pack', 3);
      exchange.hangUp();
      await nothingLeft(cluster);
      expect((await cluster.api('GET', '/repos/abandoned')).status).toBe(404);
    }),
  );

  test('once its push is being voted on does not stop it halfway', async () => {
    const seed = await cluster.seed();
    const { oid, pack } = change();
    const trap = await cluster.coordinator.trap('before', POINTS.Round.precommit, 'hold');
    const exchange = Exchange.post(cluster, seed.name, 'receive-pack').end(pushBody([[ZERO, oid, NEW]], pack));
    await trap.sprung;
    exchange.hangUp();
    await exchange.answer();
    trap.release();
    await nothingLeft(cluster);
    await expectReplicas(cluster, seed.name, { [MAIN]: seed.commits[1], [NEW]: oid });
  });
});

test('a push that is under way is not harmed by bad requests to its repository', async () => {
  const seed = await cluster.seed();
  const good = change({ size: 5_000_000 });
  const bystander = Exchange.post(cluster, seed.name, 'receive-pack');
  await bystander.write(pushBody([[ZERO, good.oid, NEW]], good.pack.subarray(0, 4_500_000)));
  const quitter = Exchange.post(cluster, seed.name, 'receive-pack');
  await quitter.write(pushBody([[ZERO, good.oid, NEW]], good.pack.subarray(0, 4_500_000)));
  await untilRunning(cluster, 'index-pack', 6);
  quitter.hangUp();
  expect((await rawPush(cluster, seed.name, [[ZERO, good.oid, NEW]], flipped(good.pack, -1)))[1]).toMatch(/^ng /);
  for (const service of ['receive-pack', 'upload-pack']) {
    expect((await post(cluster, seed.name, service, 'zzzz')).status).toBe(400);
  }
  const { text } = await bystander.end(good.pack.subarray(4_500_000)).answer();
  expect(wire.reportIn(text)).toEqual(['unpack ok', `ok ${NEW}`]);
  await expectReplicas(cluster, seed.name, { [MAIN]: seed.commits[1], [NEW]: good.oid });
});

test('none of this left anything behind, logged an error or needed a repair', async () => {
  await nothingLeft(cluster);
  expect(errorsLogged(cluster)).toEqual([]);
  expect(await cluster.repairs()).toBe(0);
});
