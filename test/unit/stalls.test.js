import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { deferred } from '../../dist/common/async.js';
import { NodeLink } from '../../dist/coordinator/cluster/node-link.js';
import { Peers } from '../../dist/coordinator/cluster/peers.js';

const logger = { info() {}, warn() {}, debug() {} };
const after = (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value));
const pass = (ms) => vi.advanceTimersByTimeAsync(ms);

/** Its `value` is set once the promise has resolved. */
function watch(promise) {
  const seen = {};
  promise.then((value) => Object.assign(seen, { value, hasEnded: true }));
  return seen;
}

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

describe('a hedged call', () => {
  /** A node that has been checked a few times. It answers a listing with its name. */
  async function node(name, speed) {
    const fake = { pingMs: 1, listMs: 1, listings: 0, ...speed };
    const call = async (method) => {
      if (method === 'ping') return after(fake.pingMs, { unresolved: [] });
      fake.listings++;
      if (fake.error) throw fake.error;
      return after(fake.listMs, name);
    };
    const options = { connect: () => ({ call, close() {} }), timeoutMs: 3000, events: { returned() {} }, logger };
    fake.link = Object.assign(new NodeLink({ name }, options), { state: 'active' });
    for (let checks = 0; checks < 100; checks++) await Promise.all([fake.link.probe(), pass(fake.pingMs)]);
    return fake;
  }
  const list = (first, ...others) =>
    first.link.hedged(
      others.map(({ link }) => link),
      (link) => link.call('listRefs', {}),
    );

  test('is answered by another node when its node freezes, even if a third node refuses', async () => {
    const nodes = [await node('frozen'), await node('behind', { error: new Error('behind') }), await node('current')];
    Object.assign(nodes[0], { pingMs: 60_000, listMs: 60_000 });
    const answer = watch(list(...nodes));
    await pass(150);
    expect(answer.value).toBe('current');
    expect(nodes[0].link).toMatchObject({ healthy: true, isSilent: false });
  });

  test('is still answered by its own node, if that recovers first', async () => {
    const [busy, other] = [await node('busy'), await node('other', { listMs: 1000 })];
    Object.assign(busy, { pingMs: 200, listMs: 200 });
    const answer = watch(list(busy, other));
    await pass(200);
    expect([answer.value, other.listings]).toEqual(['busy', 1]);
  });

  test.each([
    ['is slow', { listMs: 2000 }],
    ['is far away', { pingMs: 90, listMs: 2000 }],
  ])('is not repeated for a node that %s, but passes its health checks', async (_, speed) => {
    const [first, other] = [await node('first', speed), await node('other')];
    const answer = watch(list(first, other));
    await pass(2000);
    expect([answer.value, other.listings]).toEqual(['first', 0]);
  });
});

describe('another coordinator', () => {
  async function connected() {
    const wire = { send() {}, close() {}, listen: (receive) => Object.assign(wire, { receive }) };
    const peers = new Peers({ logger }, async () => wire, { handlers: () => ({}), lost() {} });
    await peers.isLive('other');
    const speak = async (gapMs, times = 1) => {
      for (let count = 0; count < times; count++) {
        await pass(gapMs);
        wire.receive([]);
      }
    };
    return { peers, speak, awaitAnswer: () => watch(peers.answerFrom('other', deferred().promise)) };
  }

  test('is not waited for after 0.5 s of silence, and is disconnected only after 1.5 s', async () => {
    const { peers, speak, awaitAnswer } = await connected();
    const answer = awaitAnswer();
    await speak(100, 30);
    await pass(400);
    expect([answer.hasEnded, await peers.isLive('other')]).toEqual([undefined, true]);
    await pass(100);
    expect([answer.hasEnded, await peers.isLive('other')]).toEqual([true, false]);
    expect(peers.live).toEqual(['other']);
    await pass(1000);
    expect(peers.live).toEqual([]);
  });

  test('that has come back from a stall is given twice as long, for a minute', async () => {
    const { peers, speak, awaitAnswer } = await connected();
    await speak(600);
    const answer = awaitAnswer();
    await speak(100, 300);
    await speak(1100);
    expect([answer.hasEnded, await peers.isLive('other')]).toEqual([undefined, true]);
    await speak(100, 610);
    await pass(500);
    expect(answer.hasEnded).toBe(true);
  });

  test('of an older release, which speaks every 0.3 s, may block for 0.2 s', async () => {
    const { speak, awaitAnswer } = await connected();
    const answer = awaitAnswer();
    await speak(300, 3);
    await speak(500);
    expect(answer.hasEnded).toBe(undefined);
  });
});
