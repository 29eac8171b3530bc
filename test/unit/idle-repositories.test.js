import { describe, expect, test } from 'vitest';
import { Housekeeping } from '../../dist/coordinator/housekeeping/housekeeping.js';
import { Forwarding } from '../../dist/coordinator/write/forwarding.js';
import { Leadership } from '../../dist/coordinator/write/leadership.js';
import { Writers } from '../../dist/coordinator/write/writers.js';

describe('after its writer was dropped, a repository', () => {
  /** The dropped writer has run one round. */
  async function dropped() {
    const store = {
      era: 0,
      raises: 0,
      record: { id: 'repo', epoch: 1, writer: null, generation: 1, replicas: ['a'] },
      byId: async () => store.record,
      async raiseEpoch(_, __, epoch) {
        store.raises++;
        store.record = { ...store.record, epoch };
        return store.record;
      },
    };
    const deps = { store, routines: new AbortController(), rollbackGuard: { check: (record) => record }, peers: {} };
    const writers = new Writers(({ id, replicas }) => ({
      replicas,
      isIdle: true,
      leadership: new Leadership(deps, id),
    }));
    const earlier = store.record;
    const old = writers.of(earlier);
    const term = await old.leadership.lead(false);
    store.record = { ...store.record, generation: 2, replicas: ['a', 'b'] };
    old.leadership.advance(term, store.record);
    writers.dropIdle(0);
    expect(writers.get('repo')).toBe(undefined);
    return { store, writers, old, earlier, epoch: term.base.epoch };
  }

  test('keeps its epoch, its sequence number and its replicas, even for a caller with an earlier record', async () => {
    const { store, writers, earlier, epoch } = await dropped();
    const { leadership, replicas } = writers.of(earlier);
    expect((await leadership.lead(false)).base).toMatchObject({ epoch, sequence: 1, generation: 2 });
    expect([store.raises, replicas]).toEqual([1, ['a', 'b']]);
  });

  test.each([
    ['the store has begun a new era', (store) => store.era++],
    ['its epoch was raised', (store) => store.raiseEpoch('repo', 0, store.record.epoch + 1)],
  ])('gets a new epoch if %s', async (_, change) => {
    const { store, writers } = await dropped();
    await change(store);
    const { epoch } = store.record;
    expect((await writers.of(store.record).leadership.lead(false)).base.epoch).toBeGreaterThan(epoch);
  });

  test('has the replicas that another coordinator has given it since', async () => {
    const { store, writers, epoch } = await dropped();
    expect(writers.of({ ...store.record, epoch: epoch + 1, replicas: ['c'] }).replicas).toEqual(['c']);
  });

  test('keeps its epoch for a write that another coordinator forwards', async () => {
    const { writers, epoch } = await dropped();
    const forwarding = new Forwarding({ writers });
    expect(forwarding.writerFor({ repo: 'repo', epoch })?.leadership.term.base).toMatchObject({ epoch, sequence: 1 });
  });

  test('gets a new epoch if someone still uses the dropped writer', async () => {
    const { old, epoch } = await dropped();
    expect((await old.leadership.lead(false)).base.epoch).toBeGreaterThan(epoch);
  });
});

describe('housekeeping', () => {
  function isNoted(generation, batch) {
    const housekeeping = new Housekeeping({});
    let noted = false;
    housekeeping.note = () => {
      noted = true;
    };
    const small = { attachments: [], packs: [Buffer.alloc(1000)], subtransactions: [{ updates: [{}] }] };
    housekeeping.noteRound({ id: 'repo', generation }, { ...small, ...batch });
    return noted;
  }

  test('follows every 16th small round', () => {
    expect(Array.from({ length: 40 }, (_, index) => index + 1).filter((at) => isNoted(at))).toEqual([16, 32]);
  });

  test.each([
    ['a staged pack', { attachments: [{}] }],
    ['many bytes', { packs: [Buffer.alloc(10_000), Buffer.alloc(10_000)] }],
    ['many refs', { subtransactions: [{ updates: Array(9).fill({}) }] }],
  ])('follows every round with %s', (_, batch) => {
    expect(isNoted(3, batch)).toBe(true);
  });
});
