import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Cluster } from '../../dist/coordinator/cluster/cluster.js';
import { balancingMove, isMisplaced, Loads, nextStep } from '../../dist/coordinator/placement/move-plans.js';

let seed;
const random = () => {
  seed = (seed * 48271) % 0x7fffffff;
  return seed / 0x7fffffff;
};
const below = (count) => Math.floor(random() * count);

beforeEach(() => {
  seed = 12345;
  vi.spyOn(Math, 'random').mockImplementation(random);
});
afterEach(() => vi.restoreAllMocks());

/** A cluster that has heard from these nodes, and never connects to them. */
function clusterOf(nodes) {
  const cluster = new Cluster({}, 'majority');
  const entries = Object.entries(nodes);
  cluster.update(entries.map(([name, { state = 'active' }]) => ({ name, state, address: { host: name, port: 1 } })));
  for (const [name, { zone, free = 1000, total = 1000, writeProblem, down }] of entries) {
    const node = cluster.node(name);
    node.status = { zone, writeProblem, disk: { freeBytes: free, totalBytes: total } };
    if (!down && node.isMember) node.problem = undefined;
  }
  return cluster;
}

const placements = (cluster, count, factor) => Array.from({ length: count }, () => cluster.place(factor));
const distinct = (cluster, factor) => [...new Set(placements(cluster, 200, factor).map((set) => set.join('')))].sort();

test('new repositories go to nodes in proportion to free space', () => {
  const chosen = placements(clusterOf({ a: { free: 100 }, b: { free: 300 }, c: { free: 600 } }), 5000, 1).flat();
  for (const [name, share] of Object.entries({ a: 0.1, b: 0.3, c: 0.6 })) {
    expect(Math.abs(chosen.filter((node) => node === name).length / chosen.length - share)).toBeLessThan(0.025);
  }
});

test('zones go before free space, and are shared only when there are too few', () => {
  const cluster = clusterOf({ a: { zone: 'x' }, b: { zone: 'x' }, c: { zone: 'x' }, d: { zone: 'y', free: 1 } });
  expect(distinct(cluster, 2)).toEqual(['ad', 'bd', 'cd']);
  expect(distinct(cluster, 3)).toEqual(['abd', 'acd', 'bcd']);
});

test('a node that cannot write is a last resort, and one that is leaving is never used', () => {
  const cluster = clusterOf({
    ...{ a: { zone: 'x' }, b: { zone: 'x' }, c: { zone: 'y', down: true }, d: { writeProblem: 'its disk is full' } },
    ...{ e: { state: 'draining' }, f: { state: 'removed' } },
  });
  expect(distinct(cluster, 2)).toEqual(['ab']);
  expect(distinct(cluster, 3)).toEqual(['abc', 'abd']);
  expect(() => cluster.place(5)).toThrow('a replication factor of 5 needs more than the 4 nodes there are');
});

/** Makes moves until there are none. Returns each node's number of replicas. */
function rebalance(cluster, records) {
  const loads = new Loads(cluster, records);
  for (let moved = true, passes = 0; moved; passes++) {
    expect(passes).toBeLessThan(20);
    moved = false;
    for (const record of records) {
      const move = balancingMove(loads, record);
      if (!move) continue;
      record.replicas = record.replicas.map((node) => (node === move.from ? move.to : node));
      loads.add(move.from, record, -1);
      loads.add(move.to, record);
      moved = true;
    }
  }
  return cluster.nodes.map(({ name }) => records.filter(({ replicas }) => replicas.includes(name)).length);
}

test('rebalancing fills disks by their size, and spares one that is nearly full', () => {
  const cluster = clusterOf({ a: {}, b: { total: 3000 }, c: { free: 49 } });
  const records = Array.from({ length: 40 }, () => ({ replicas: ['a'], copies: 1, gitBytes: 0 }));
  expect(rebalance(cluster, records)).toEqual([10, 30, 0]);
});

test('rebalancing weighs bytes, and moves nothing to a disk that it would fill', () => {
  const GIB = 2 ** 30;
  const disk = { total: 100 * GIB, free: 50 * GIB };
  const sized = (node, gitBytes, lfs) => ({ replicas: [node], copies: 1, gitBytes, lfs });
  const records = () => [sized('a', 4 * GIB, { bytes: 6 * GIB }), ...Array.from({ length: 10 }, () => sized('a', GIB))];
  expect(rebalance(clusterOf({ a: disk, b: disk }), records())).toEqual([10, 1]);
  expect(rebalance(clusterOf({ a: disk, b: { ...disk, free: 14 * GIB } }), records())).toEqual([1, 10]);
});

function randomCluster(stateOf = () => 'active') {
  const node = (_, index) => [`n${index}`, { zone: `z${below(4)}`, total: 1000 + below(3000), state: stateOf(index) }];
  const nodes = Object.fromEntries(Array.from({ length: 5 + below(4) }, node));
  const records = Array.from({ length: 30 }, () => {
    const [names, copies] = [Object.keys(nodes), 1 + below(3)];
    return {
      copies,
      gitBytes: below(100),
      replicas: Array.from({ length: copies }, () => names.splice(below(names.length), 1)[0]),
    };
  });
  return {
    cluster: clusterOf(nodes),
    records,
    zonesOf: (names) => new Set(names.map((name) => nodes[name].zone)).size,
  };
}

test('rebalancing ends, with every repository in as many zones as it can be', () => {
  for (let run = 0; run < 100; run++) {
    const { cluster, records, zonesOf } = randomCluster();
    rebalance(cluster, records);
    const zones = zonesOf(cluster.nodes.map(({ name }) => name));
    for (const { replicas, copies } of records) {
      expect([new Set(replicas).size, zonesOf(replicas)]).toEqual([copies, Math.min(copies, zones)]);
    }
  }
});

test('leaving nodes lose their replicas one at a time, each after its successor is added', () => {
  for (let run = 0; run < 100; run++) {
    const { cluster, records } = randomCluster((index) => ['draining', 'removed'][index] ?? 'active');
    const loads = new Loads(cluster, records);
    for (const record of records) {
      const leaving = record.replicas.filter((node) => ['n0', 'n1'].includes(node)).sort();
      for (const expected of leaving.toReversed()) {
        record.replicas.push(nextStep(loads, record).add);
        expect(new Set(record.replicas).size).toBe(record.copies + 1);
        expect(nextStep(loads, record)).toEqual({ remove: expected });
        record.replicas = record.replicas.filter((node) => node !== expected);
      }
      expect(isMisplaced(cluster, record)).toBe(false);
    }
  }
});
