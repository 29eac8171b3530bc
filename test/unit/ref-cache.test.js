import { hash } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import { RefCache } from '../../dist/coordinator/read/ref-cache.js';
import { checksumOf, RefTable } from '../../dist/protocol/ref-table.js';

const MAIN = 'refs/heads/main';
const ZERO = '0'.repeat(40);
const oid = (seed) => hash('sha1', `${seed}`);
const manyRefs = (count) => Array.from({ length: count }, (_, index) => [`refs/heads/b${index}`, oid(index)]);

/** A cache, and a model of one repository that the cache is told about. */
function setUp({ refs = [[MAIN, oid('first')]], refCacheBytes = 2 ** 26 } = {}) {
  const node = { healthy: true, status: { incarnation: 'first' } };
  const logger = { error: vi.fn() };
  const cache = new RefCache({ cluster: { node: () => node }, limits: { refCacheBytes }, logger });
  const repo = { refs: new Map(refs), record: { id: 'id', generation: 0, head: MAIN } };
  const snapshot = () => ({ ...repo.record, refs: [...repo.refs].sort(([a], [b]) => (a < b ? -1 : 1)) });
  /** Makes the next generation without telling the cache, as another coordinator would. */
  const decide = (changes = [], head = repo.record.head) => {
    const from = repo.record;
    for (const [ref, value] of changes) value === ZERO ? repo.refs.delete(ref) : repo.refs.set(ref, value);
    const generation = from.generation + 1;
    repo.record = { ...from, generation, head, round: crypto.randomUUID(), checksum: checksumOf(repo.refs, head) };
    return [from, repo.record, [{ updates: changes.map(([ref, value]) => ({ ref, new: value })) }]];
  };
  const write = (...args) => {
    cache.expect(...decide(...args));
    cache.conclude('id', repo.record.round, ['node']);
  };
  const fill = (page = snapshot(), refill = cache.refill(repo.record, {})) => {
    refill.add(page);
    refill.end(node);
    refill.release();
  };
  const list = async (query = {}, record = repo.record) =>
    (await cache.list(record, query))?.flatMap(({ refs }) => refs);
  decide();
  return { cache, node, logger, repo, snapshot, decide, write, fill, list };
}

test('follows many rounds, and answers every kind of query as a node does', async () => {
  const { repo, write, fill, list, logger } = setUp({ refs: manyRefs(300) });
  let draws = 0;
  const below = (count) => Number.parseInt(oid(`draw ${draws++}`).slice(0, 8), 16) % count;
  const name = () => `refs/${['heads', 'tags', 'h'][below(3)]}/b${below(400)}`;
  fill();
  for (let round = 0; round < 200; round++) {
    // The repository first grows, so that pages split, and then shrinks until none is left.
    const changes =
      round < 100
        ? Array.from({ length: 12 }, () => [name(), below(8) ? oid(draws) : ZERO])
        : [...repo.refs.keys()].slice(0, 15).map((ref) => [ref, ZERO]);
    write(changes, below(5) ? undefined : `refs/heads/b${below(400)}`);
    if (below(3) === 0) continue;
    const prefixes = Array.from({ length: below(3) + 1 }, () => name().slice(0, below(16)));
    const query = { prefixes, after: below(2) ? undefined : name(), limit: below(2) ? undefined : below(300) };
    const table = await new RefTable().with(repo.refs);
    expect(await list(query)).toEqual([...table.under(prefixes.toSorted(), query.after, query.limit)].filter(Boolean));
    const target = repo.refs.get(repo.record.head);
    expect(await list({ withHead: true })).toEqual([...(target ? [['HEAD', target]] : []), ...table.values]);
  }
  expect([await list(), logger.error.mock.calls]).toEqual([[], []]);
});

test('serves only the very state that the store has shown', async () => {
  const { repo, decide, write, fill, list } = setUp();
  const first = repo.record;
  fill();
  expect(await list({}, { ...first, round: 'of another history' })).toBeUndefined();
  write([[MAIN, oid('own')]]);
  expect(await list()).toEqual([[MAIN, oid('own')]]);
  expect(await list({}, first)).toBeUndefined();
  decide([[MAIN, oid('foreign')]]);
  expect(await list()).toBeUndefined();
  write([['refs/heads/other', oid('after the gap')]]);
  expect(await list()).toBeUndefined();
});

test('shows a round once a replica has committed it, and never shows an aborted round', async () => {
  const { cache, repo, decide, write, fill, list } = setUp();
  fill();
  const base = repo.record;
  cache.expect(...decide([[MAIN, oid('aborted')]]));
  cache.conclude('id', repo.record.round, []);
  repo.record = base;
  write([[MAIN, oid('second')]]);
  cache.expect(...decide([[MAIN, oid('third')]]));
  expect(await list()).toBeUndefined();
  const waiting = list();
  cache.conclude('id', repo.record.round, ['node']);
  expect(await waiting).toEqual([[MAIN, oid('third')]]);
});

test('catches up with the rounds that were decided while a node was listing', async () => {
  const { cache, repo, snapshot, write, fill, list } = setUp();
  const refill = cache.refill(repo.record, {});
  write([[MAIN, oid('listed')]]);
  const page = snapshot();
  write([['refs/heads/other', oid('later')]]);
  fill(page, refill);
  expect(await list()).toEqual(snapshot().refs);
});

test('drops a listing or a round that does not lead to the checksum', async () => {
  const { cache, repo, snapshot, decide, fill, list, logger } = setUp();
  fill({ ...snapshot(), refs: [[MAIN, oid('wrong')]] });
  expect(await list()).toBeUndefined();
  fill();
  const [from, to] = decide([[MAIN, oid('right')]]);
  cache.expect(from, to, [{ updates: [{ ref: MAIN, new: oid('wrong') }] }]);
  cache.conclude('id', repo.record.round, ['node']);
  expect(await list()).toBeUndefined();
  expect(logger.error).toHaveBeenCalledTimes(2);
});

test('needs a running replica that has had the state', async () => {
  const { node, fill, list } = setUp();
  fill();
  node.healthy = false;
  expect(await list()).toBeUndefined();
  node.healthy = true;
  expect(await list()).toHaveLength(1);
  node.status = { incarnation: 'restarted, perhaps on an empty disk' };
  expect(await list()).toBeUndefined();
});

test('slow listings collect one copy of a repository, and a quarter of the size in all', async () => {
  const { cache, node, repo, snapshot, fill, list } = setUp({ refs: manyRefs(1000), refCacheBytes: 2 ** 21 });
  const other = { ...repo.record, id: 'other' };
  const slow = cache.refill(repo.record, {});
  fill();
  slow.add(snapshot());
  fill(snapshot(), cache.refill(other, {}));
  expect([await list(), await list({}, other)]).toEqual([undefined, undefined]);
  slow.end(node);
  slow.release();
  fill(snapshot(), cache.refill(other, {}));
  expect([(await list()).length, (await list({}, other)).length]).toEqual([1000, 1000]);
});

test('stays within its size, and leaves a large repository or round to the nodes', async () => {
  const refCacheBytes = 2 ** 21;
  const { cache, repo, snapshot, write, fill, list } = setUp({ refs: manyRefs(1000), refCacheBytes });
  const other = (index) => ({ ...repo.record, id: `other-${index}` });
  for (let index = 0; index < 20; index++) fill(snapshot(), cache.refill(other(index), {}));
  expect(cache.bytes).toBeLessThanOrEqual(refCacheBytes);
  expect([await list({}, other(0)), (await list({}, other(19))).length]).toEqual([undefined, 1000]);
  fill();
  write(manyRefs(1000).map(([ref]) => [ref, oid('moved')]));
  expect(await list()).toBeUndefined();
  write(manyRefs(2000));
  fill();
  expect(await list()).toBeUndefined();
});
